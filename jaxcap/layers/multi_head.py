"""The arithmetic of transformers that has no weights."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Float32

from jaxcap.layers.matmul import product

Heads = Float[Array, "*rows heads tokens depth"]


def heads_of(x: Float[Array, "*rows tokens width"], heads: int) -> Heads:
    return x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads).swapaxes(-2, -3)


def attend(
    query: Heads, keys: Heads, values: Heads, mask: Bool[Array | np.ndarray, "... queries tokens"]
) -> tuple[Float32[Array, "*rows queries width"], Float32[Array, "*rows heads queries tokens"]]:
    """The heads' contexts side by side, and their weights. Products are in the keys' type."""
    scores = product(query, keys.mT) * query.shape[-1] ** -0.5
    weights = jax.nn.softmax(jnp.where(mask, scores, -1e30))
    context = product(weights, values).swapaxes(-2, -3)
    return jax.lax.collapse(context, context.ndim - 2), weights


def sinusoids(angles: Float[np.ndarray, " positions"], width: int) -> Float32[np.ndarray, "p w"]:
    """Each position's sine and cosine, interleaved, at frequencies that fall from 1 to 1e-4."""
    phases = angles[:, None] * 1e-4 ** (np.arange(0, width, 2) / width)
    return np.stack([np.sin(phases), np.cos(phases)], -1).reshape(-1, width).astype(np.float32)
