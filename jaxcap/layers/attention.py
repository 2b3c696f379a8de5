"""Attention of a decoder's K queries over one item's tokens, which are never tiled."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxcap.layers.linear import Dense, Init
from jaxcap.layers.matmul import matmul

Attended = tuple[Float[Array, "items *queries width"], Float[Array, "items *queries tokens"]]


class Source(NamedTuple):
    """Tokens ready to be attended to, projected and cast once for all steps."""

    keys: Float[Array, "items _ _"]
    values: Float[Array, "items tokens width"]
    mask: Bool[Array, "items tokens"]

    def read(self, scores: Float[Array, "items *queries tokens"]) -> Attended:
        """The context and the attention weights."""
        mask = jnp.expand_dims(self.mask, range(1, scores.ndim - 1))
        weights = jax.nn.softmax(jnp.where(mask, scores, -1e30))
        return matmul(weights, self.values), weights


class DotAttention(nnx.Module):
    """Weights `softmax_i(scale * q · U v_i)`."""

    def __init__(self, width: int, query_width: int, init: Init, *, gain: float = 1.0) -> None:
        self.keys = Dense(width, query_width, init, bias=None, gain=gain)

    def source(
        self, values: Float[Array, "items tokens width"], mask: Bool[Array, "items tokens"]
    ) -> Source:
        dtype = self.keys.dtype
        return Source(self.keys(values).mT.astype(dtype), values.astype(dtype), mask)

    def __call__(self, source: Source, query: Float[Array, "items *queries query"]) -> Attended:
        return source.read(matmul(query, source.keys))


class AdditiveAttention(nnx.Module):
    """Weights `softmax_i(wᵀ tanh(q + U v_i + b))`, for a query that is already projected."""

    def __init__(self, width: int, query_width: int, init: Init) -> None:
        self.keys = Dense(width, query_width, init)
        self.score = nnx.Param(init((query_width,), query_width**-0.5))

    def source(
        self, values: Float[Array, "items tokens width"], mask: Bool[Array, "items tokens"]
    ) -> Source:
        return Source(self.keys(values), values.astype(self.keys.dtype), mask)

    def __call__(self, source: Source, query: Float[Array, "items k query"]) -> Attended:
        return source.read(_additive_scores(source.keys, query, self.score.get_value()))


@jax.custom_jvp
def _additive_scores(keys: Array, query: Array, score: Array) -> Float[Array, "items k tokens"]:
    """`tanh(a + b)` is `1 - 2 / (1 + e^2a e^2b)`, so each query-token pair costs a division.

    To keep that finite, `a` and `b` are each clipped at ±30; tanh is flat from ±9.
    """
    keys, query = (jnp.exp(2 * jnp.clip(x, -30, 30)) for x in (keys, query))
    return score.sum() - 2 * (score / (1 + keys[:, None] * query[:, :, None])).sum(-1)


# The division's gradient is 3 to 15 times slower on a CPU than the tanh's. Recomputing the tanh in
# the backward pass is cheaper than storing it for every step.
@jax.checkpoint
def _tanh_scores(keys: Array, query: Array, score: Array) -> Float[Array, "items k tokens"]:
    return (jnp.tanh(keys[:, None] + query[:, :, None]) * score).sum(-1)


_additive_scores.defjvp(partial(jax.jvp, _tanh_scores))
