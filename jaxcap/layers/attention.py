"""Attention of a decoder's K queries over one item's tokens, which are never tiled."""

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


# Recomputing the tanh in the backward pass is cheaper than storing it for every step.
@jax.checkpoint
def _additive_scores(keys: Array, query: Array, score: Array) -> Float[Array, "items k tokens"]:
    return (jnp.tanh(keys[:, None] + query[:, :, None]) * score).sum(-1)
