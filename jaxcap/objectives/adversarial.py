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
    adversarial = jnp.mean(jax.nn.softplus(-verdict), where=batch.targets[:, :1, 0] != PAD)
    fit = caption_loss(model, teacher_forced(model, memory, batch), batch, smoothing)
    loss = adversarial_weight * adversarial + likelihood_weight * fit
    return loss, {"generator_loss": adversarial, "likelihood_loss": fit}


def margins(
    model: Players, batch: Batch, sharpness: float
) -> dict[str, tuple[Float[Array, "items k"], Bool[Array, "items k"]]]:
    """For each kind of pair, the discriminator's logit for the right answer, and which are real."""
    memory = model.encode(batch.features, None)
    video = model.video_vector(memory)
    generated = soft_captions(model, memory, batch, sharpness, fold(batch.key, "generated"))
    mask = batch.targets != PAD
    reading = model.discriminator.read(Text(model.embed(batch.targets), mask))
    judge, real = model.discriminator.judge, mask[..., 0]
    # Each row's captions are also paired with the clip of the row before. The first row is left
    # out, because the last may be filler.
    other = (jnp.roll(batch.items, 1) != batch.items).at[0].set(False)
    return {
        "real": (judge(reading, video), real),
        "generated": (-judge(model.discriminator.read(generated), video), real[:, :1]),
        "mismatched": (-judge(reading, jnp.roll(video, 1, axis=0)), real & other[:, None]),
    }


def discriminator_loss(model: Players, batch: Batch, *, sharpness: float) -> Losses:
    pairs = margins(model, batch, sharpness)

    def balanced(figure: Any) -> Float[Array, ""]:
        means = (
            SHARES[kind] * (figure(margin) * real).sum() / jnp.maximum(real.sum(), 1)
            for kind, (margin, real) in pairs.items()
        )
        return sum(means, jnp.zeros(()))

    loss = balanced(lambda margin: jax.nn.softplus(-margin))
    accuracy = balanced(lambda margin: margin > 0)
    return loss, {"discriminator_loss": loss, "discriminator_accuracy": accuracy}


def discriminator_outputs(model: Players, batch: Batch, *, sharpness: float) -> dict[str, Array]:
    pairs = margins(model, batch, sharpness)
    return {kind: jnp.where(real, margin, jnp.nan) for kind, (margin, real) in pairs.items()}


def discriminator_scores(outputs: dict[str, np.ndarray]) -> dict[str, float]:
    """The share of right verdicts on each kind of pair, and their balanced mean."""
    right = {
        kind: float((margin > 0).sum() / max((~np.isnan(margin)).sum(), 1))
        for kind, margin in outputs.items()
    }
    scores = {f"accuracy_on_{kind}": share for kind, share in right.items()}
    return scores | {"discriminator_accuracy": sum(SHARES[kind] * right[kind] for kind in right)}
