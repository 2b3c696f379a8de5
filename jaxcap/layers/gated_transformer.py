"""Transformer layers whose attention output passes through a GRU-like gate."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxcap.layers.linear import Dense, Init, LayerNorm
from jaxcap.layers.multi_head import attend, heads_of
from jaxcap.layers.noise import Key, dropout

Tokens = Float[Array, "items tokens width"]


class MultiHeadAttention(nnx.Module):
    def __init__(self, width: int, heads: int, init: Init) -> None:
        self.heads = heads
        self.query = Dense(width, width, init)
        self.key_value = Dense(width, 2 * width, init)
        self.out = Dense(width, width, init)

    def __call__(
        self, x: Tokens, source: Float[Array, "items n width"], mask: Bool[Array, "items n"]
    ) -> Tokens:
        key, value = jnp.split(self.key_value(source).astype(self.out.dtype), 2, axis=-1)
        query, key, value = (heads_of(y, self.heads) for y in (self.query(x), key, value))
        return self.out(attend(query, key, value, mask[:, None, None])[0])


class Gate(nnx.Module):
    """`(1 - z) * x + z * g`. The bias of `z` starts at -2, so the gate starts by passing `x`."""

    def __init__(self, width: int, init: Init) -> None:
        self.from_x = Dense(width, 2 * width, init, bias=np.repeat([0.0, -2.0], width))
        self.from_y = Dense(width, 3 * width, init, bias=None)
        self.from_reset = Dense(width, width, init, bias=None)

    def __call__(self, x: Tokens, y: Tokens) -> Tokens:
        r_x, z_x = jnp.split(self.from_x(x), 2, axis=-1)
        r_y, z_y, g_y = jnp.split(self.from_y(y), 3, axis=-1)
        r, z = jax.nn.sigmoid(r_x + r_y), jax.nn.sigmoid(z_x + z_y)
        return (1 - z) * x + z * jnp.tanh(g_y + self.from_reset(r * x))


class GatedLayer(nnx.Module):
    """`H = Attention(LN(O))`, `H' = Gate(LN(O), H) + H`, `O' = FeedForward(LN(H')) + H'`.

    Without the gate, `H' = O + H`: a plain residual layer.
    """

    def __init__(
        self, width: int, heads: int, feed_forward: int, rate: float, gated: bool, init: Init
    ) -> None:
        self.rate = rate
        self.attention_norm = LayerNorm(width)
        self.attention = MultiHeadAttention(width, heads, init)
        self.gate = Gate(width, init) if gated else None
        self.feed_forward_norm = LayerNorm(width)
        self.expand = Dense(width, feed_forward, init)
        self.contract = Dense(feed_forward, width, init)

    def __call__(
        self,
        tokens: Tokens,
        source: Float[Array, "items n width"] | None,
        mask: Bool[Array, "items n"],
        key: Key,
    ) -> Tokens:
        """Attends over `source`, or over `tokens` themselves when it is None."""
        x = self.attention_norm(tokens)
        h = self.attention(x, x if source is None else source, mask)
        h = dropout(h, self.rate, key, "attention")
        h = h + (tokens if self.gate is None else self.gate(x, h))
        y = self.contract(jax.nn.relu(self.expand(self.feed_forward_norm(h))))
        return h + dropout(y, self.rate, key, "feed_forward")
