"""The cross-entropy of the reference captions, with logits for real tokens only."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcap.batch import PAD, START, Batch
from jaxcap.captioner import (
    Captioner,
    Hidden,
    Memory,
    Packed,
    PackedCaptioner,
    Words,
    WordSequence,
    rollout,
)
from jaxcap.layers.noise import categorical, fold, uniform
from jaxcap.layers.packing import Packing
from jaxcap.objectives.stage import Losses


def likelihood(model: Captioner, batch: Batch, *, smoothing: float = 0.0) -> Losses:
    """The mean cross-entropy of a token under teacher forcing."""
    memory = model.encode(batch.features, batch.key)
    return caption_loss(model, teacher_forced(model, memory, batch), batch, smoothing), {}


def previous_words(model: Captioner, targets: Int[Array, "items k time"]) -> WordSequence:
    return model.embed(jnp.pad(targets[..., :-1], ((0, 0), (0, 0), (1, 0)), constant_values=START))


def teacher_forced(model: Captioner, memory: Memory, batch: Batch) -> Packed:
    return model.unroll_packed(
        memory, previous_words(model, batch.targets), _real(batch), batch.key
    )


def _real(batch: Batch) -> Packing:
    return Packing(batch.targets.shape, batch.real)


def scheduled_sampling(
    model: Captioner, memory: Memory, batch: Batch, rate: Float[Array, ""]
) -> Packed:
    """Like teacher forcing, but with probability `rate` a step reads the model's own sample.

    The batch tosses one coin for each step. Every caption still sees independent tosses, so the
    expected gradient is the usual one, and most steps need no logits.
    """
    frozen = jax.lax.stop_gradient(model)
    sampled = uniform(fold(batch.shared_key, "coin"), batch.targets.shape[-1:]) < rate

    def choose(hidden: Hidden, t: Array) -> tuple[Words, Hidden]:
        def sample(hidden: Hidden) -> Int[Array, "items k"]:
            return categorical(fold(fold(batch.key, "sample"), t), frozen.logits(hidden))

        given = jnp.take(batch.targets, t, axis=-1, mode="clip")
        tokens = jax.lax.cond(sampled[t], sample, lambda _: given, jax.lax.stop_gradient(hidden))
        return model.embed(tokens), hidden

    packing = _real(batch)
    skipped = packing if isinstance(model, PackedCaptioner) else None
    return packing.pack(rollout(model, memory, choose, batch.targets.shape, batch.key, skipped))


def caption_loss(
    model: Captioner,
    hidden: Packed,
    batch: Batch,
    smoothing: float = 0.0,
    length_power: float | None = None,
) -> Float[Array, ""]:
    """The mean over tokens, or the mean of each caption's sum over `length ** length_power`."""
    real, pack = batch.targets != PAD, _real(batch).pack
    if length_power is None:
        weights = real / (batch.whole.targets != PAD).sum()
    else:
        lengths = jnp.maximum(real.sum(-1, keepdims=True), 1)
        weights = real / lengths**length_power / batch.whole.rows.sum()
    losses = cross_entropy(model.logits(hidden), pack(batch.targets), smoothing)
    return (losses * pack(weights)).sum()


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def cross_entropy(
    logits: Float[Array, "*rows vocabulary"], targets: Int[Array, "*rows"], smoothing: float
) -> Float[Array, "*rows"]:
    """Its gradient is one pass over the logits, where autodiff would scatter into a copy."""
    return _forward(logits, targets, smoothing)[0]


def _forward(logits: Array, targets: Array, smoothing: float) -> tuple[Array, tuple[Array, ...]]:
    normalizer = jax.nn.logsumexp(logits, axis=-1)
    expected = jnp.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    if smoothing:
        expected = (1 - smoothing) * expected + smoothing * logits.mean(-1)
    return normalizer - expected, (logits, targets, normalizer)


def _backward(smoothing: float, saved: tuple[Array, ...], g: Array) -> tuple[Array, None]:
    logits, targets, normalizer = saved
    size = logits.shape[-1]
    wanted = jax.nn.one_hot(targets, size) * (1 - smoothing) + smoothing / size
    return (jnp.exp(logits - normalizer[..., None]) - wanted) * g[..., None], None


cross_entropy.defvjp(_forward, _backward)
