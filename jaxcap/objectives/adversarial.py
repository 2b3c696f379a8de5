"""The two players' losses, for a generator whose words reach the discriminator by soft-argmax."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxcap.batch import END, PAD, Batch
from jaxcap.captioner import Captioner, Hidden, Memory, Words, WordSequence, rollout
from jaxcap.layers.noise import Key, fold
from jaxcap.objectives.likelihood import caption_loss, teacher_forced
from jaxcap.objectives.stage import Losses

# A Captioner with `discriminator.read(text)`, `discriminator.judge(reading, video)` and
# `video_vector(memory)`.
Players = Any
# Half of the discriminator's attention goes to real pairs, and half to the two kinds of false one.
SHARES = {"real": 0.5, "generated": 0.25, "mismatched": 0.25}


class Text(NamedTuple):
    """Word vectors, real up to and including the end token."""

    words: WordSequence
    mask: Bool[Array, "items k time"]


def soft_captions(
    model: Captioner, memory: Memory, batch: Batch, sharpness: float, key: Key
) -> Text:
    """One caption for each item, each word being `softmax(sharpness * logits)ᵀ W_e`."""
    frozen = jax.lax.stop_gradient(model)  # so that only the weights carry gradient, not W_e

    def choose(hidden: Hidden, t: Array) -> tuple[Words, tuple[Words, Array]]:
        logits = model.logits(hidden)
        words = frozen.embed_soft(jax.nn.softmax(sharpness * logits))
        return words, (words, logits.argmax(-1) == END)

    items, _, length = batch.targets.shape
    words, ends = rollout(model, memory, choose, (items, 1, length), key)
    return Text(words, jnp.cumsum(ends, axis=-1) - ends == 0)


def generator_loss(
    model: Players,
    batch: Batch,
    *,
    sharpness: float,
    adversarial_weight: float,
    likelihood_weight: float,
    smoothing: float = 0.0,
) -> Losses:
    """`-log D(generated)` plus the likelihood term, each with its weight."""
    memory = model.encode(batch.features, batch.key)
    text = soft_captions(model, memory, batch, sharpness, fold(batch.key, "generated"))
    video = jax.lax.stop_gradient(model.video_vector(memory))
    verdict = model.discriminator.judge(model.discriminator.read(text), video)
    adversarial = _mean(jax.nn.softplus(-verdict), batch, "generated")
    fit = caption_loss(model, teacher_forced(model, memory, batch), batch, smoothing)
    loss = adversarial_weight * adversarial + likelihood_weight * fit
    return loss, {"generator_loss": adversarial, "likelihood_loss": fit}


def margins(model: Players, batch: Batch, sharpness: float) -> dict[str, Float[Array, "items k"]]:
    """For each kind of pair, the discriminator's logit for the right answer."""
    memory = model.encode(batch.features, None)
    video, judge = model.video_vector(memory), model.discriminator.judge
    generated = soft_captions(model, memory, batch, sharpness, fold(batch.key, "generated"))
    reading = model.discriminator.read(Text(model.embed(batch.targets), batch.targets != PAD))
    return {
        "real": judge(reading, video),
        "generated": -judge(model.discriminator.read(generated), video),
        "mismatched": -judge(reading, _partners(video)),
    }


def _partners(x: Array) -> Array:
    """Swaps the rows of each pair, so that captions meet the other row's clip."""
    return x.reshape(-1, 2, *x.shape[1:])[:, ::-1].reshape(x.shape)


def _counted(batch: Batch, kind: str) -> Bool[Array, "items k"]:
    """The pairs of this kind that involve no filler, and no clip mismatched with itself."""
    if kind == "mismatched":
        other = _partners(batch.rows[:, 0]) & (_partners(batch.items) != batch.items)
        return batch.rows & other[:, None]
    return batch.rows[:, :1] if kind == "generated" else batch.rows


def _mean(values: Float[Array, "items k"], batch: Batch, kind: str) -> Float[Array, ""]:
    total = (values * _counted(batch, kind)).sum()
    return total / jnp.maximum(_counted(batch.whole, kind).sum(), 1)


def discriminator_loss(model: Players, batch: Batch, *, sharpness: float) -> Losses:
    pairs = margins(model, batch, sharpness)

    def balanced(figure: Any) -> Float[Array, ""]:
        means = (SHARES[kind] * _mean(figure(pairs[kind]), batch, kind) for kind in pairs)
        return sum(means, jnp.zeros(()))

    loss = balanced(lambda margin: jax.nn.softplus(-margin))
    accuracy = balanced(lambda margin: margin > 0)
    return loss, {"discriminator_loss": loss, "discriminator_accuracy": accuracy}


def discriminator_outputs(model: Players, batch: Batch, *, sharpness: float) -> dict[str, Array]:
    pairs = margins(model, batch, sharpness)
    return {kind: jnp.where(_counted(batch, kind), pairs[kind], jnp.nan) for kind in pairs}


def discriminator_scores(outputs: dict[str, np.ndarray]) -> dict[str, float]:
    """The share of right verdicts on each kind of pair, and their balanced mean."""
    right = {
        kind: float((margin > 0).sum() / max((~np.isnan(margin)).sum(), 1))
        for kind, margin in outputs.items()
    }
    scores = {f"accuracy_on_{kind}": share for kind, share in right.items()}
    return scores | {"discriminator_accuracy": sum(SHARES[kind] * right[kind] for kind in right)}
