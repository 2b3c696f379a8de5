"""The transformer block of DETR and of vision transformers."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxcap.layers.matmul import matmul
from jaxcap.vision.backbones.layers import Dense

Tokens = Float[Array, "n tokens width"]
Memory = Float[Array, "n sources width"]
Positions = Float[Array | np.ndarray, "tokens width"] | float


class BlockShape(NamedTuple):
    width: int
    heads: int
    hidden: int  # of the feed-forward layer
    activation: Callable[[Array], Array]
    norm_first: bool  # normalise a sublayer's input, instead of the sum after it
    epsilon: float = 1e-5


def layer_norm(width: int, epsilon: float = 1e-5) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=epsilon, use_fast_variance=False, rngs=nnx.Rngs(0))


class Attention(nnx.Module):
    def __init__(self, shape: BlockShape) -> None:
        self.heads = shape.heads
        self.query, self.key, self.value, self.out = (
            Dense(shape.width, shape.width) for _ in range(4)
        )

    def __call__(self, queries: Tokens, keys: Memory, values: Memory, dtype: jnp.dtype) -> Tokens:
        q, k, v = (
            project(x.astype(dtype)).astype(dtype).reshape(*x.shape[:2], self.heads, -1)
            for project, x in ((self.query, queries), (self.key, keys), (self.value, values))
        )
        return self.out(_attend(q, k, v).reshape(queries.shape).astype(dtype))


def _attend(
    q: Float[Array, "n tokens heads depth"],
    k: Float[Array, "n sources heads depth"],
    v: Float[Array, "n sources heads depth"],
) -> Float[Array, "n tokens heads depth"]:
    if jax.default_backend() == "gpu" and q.dtype == jnp.bfloat16:
        return jax.nn.dot_product_attention(q, k, v, implementation="cudnn")
    # One head at a time, so that its scores stay in the cache.
    heads = [jnp.moveaxis(x, 2, 0) for x in (q, k, v)]
    return jnp.moveaxis(jax.lax.map(lambda head: _attend_head(*head), heads), 0, 2)


def _attend_head(q: Tokens, k: Memory, v: Memory) -> Tokens:
    scores = matmul(q, k.mT)
    weights = jnp.exp((scores - scores.max(-1, keepdims=True)) * q.shape[-1] ** -0.5)
    return matmul(weights, v) / weights.sum(-1, keepdims=True)


class Block(nnx.Module):
    """Self-attention, attention over a memory if `cross`, and a feed-forward layer.

    The residual stream stays float32; `dtype` is that of the products' operands. `positions` are
    added to queries and keys but not to values, as in DETR.
    """

    def __init__(self, shape: BlockShape, cross: bool = False) -> None:
        self.activation, self.norm_first = shape.activation, shape.norm_first
        self.attention = Attention(shape)
        self.attention_norm = layer_norm(shape.width, shape.epsilon)
        if cross:
            self.cross = Attention(shape)
            self.cross_norm = layer_norm(shape.width, shape.epsilon)
        self.up, self.down = Dense(shape.width, shape.hidden), Dense(shape.hidden, shape.width)
        self.feed_norm = layer_norm(shape.width, shape.epsilon)

    def __call__(
        self,
        x: Tokens,
        dtype: jnp.dtype,
        positions: Positions = 0.0,
        keys_and_values: tuple[Memory, Memory] | None = None,
    ) -> Tokens:
        def attend(x: Tokens) -> Tokens:
            return self.attention(x + positions, x + positions, x, dtype)

        def feed(x: Tokens) -> Tokens:
            return self.down(self.activation(self.up(x.astype(dtype))).astype(dtype))

        x = self._residual(x, attend, self.attention_norm)
        if keys_and_values is not None:
            keys, values = keys_and_values
            x = self._residual(
                x, lambda x: self.cross(x + positions, keys, values, dtype), self.cross_norm
            )
        return self._residual(x, feed, self.feed_norm)

    def _residual(
        self, x: Tokens, layer: Callable[[Tokens], Tokens], norm: nnx.LayerNorm
    ) -> Tokens:
        return x + layer(norm(x)) if self.norm_first else norm(x + layer(x))
