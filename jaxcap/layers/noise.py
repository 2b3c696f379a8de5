"""Random bits for dropout and sampling, as a hash of an item's key and an element's index.

An element's bits do not depend on the array's shape, so padding, sharding and the order of the
batch change nothing. The hash also fuses into the arithmetic around it, which threefry does not.
"""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

Key = UInt32[Array, "*items"] | None  # None outside training: no dropout
_BLOCK = 128


def _hash(key: UInt32[Array, "..."], counter: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """MurmurHash3's 32-bit finaliser over a golden-ratio sequence, as in SplitMix."""
    x = key + (counter + np.uint32(1)) * np.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def fold(key: Key, salt: str | int | jax.Array) -> Key:
    """An independent key for each name or number."""
    if key is None:
        return None
    number = np.uint32(zlib.crc32(salt.encode())) if isinstance(salt, str) else salt
    return _hash(key, jnp.asarray(number).astype(jnp.uint32))


def spread(key: UInt32[Array, "*items"], shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    """An independent key for each element. `shape` starts with the key's shape."""
    for size in shape[key.ndim :]:
        key = _hash(key[..., None], jnp.arange(size, dtype=jnp.uint32))
    return key


def uniform(key: Key, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Numbers strictly between 0 and 1. `shape` starts with the key's shape."""
    assert key is not None, "sampling needs a key"
    return ((spread(key, shape) >> 9).astype(jnp.float32) + 0.5) * 2.0**-23


def categorical(key: Key, logits: Float[Array, "*rows classes"]) -> jax.Array:
    """One draw from each row's softmax: first a block of classes, then a class in it.

    That needs far fewer random numbers and logarithms than a draw among all the classes.
    """
    *rows, classes = logits.shape
    padding = [(0, 0)] * len(rows) + [(0, -classes % _BLOCK)]
    blocks = jnp.pad(logits, padding, constant_values=-jnp.inf)
    blocks = blocks.reshape(*rows, blocks.shape[-1] // _BLOCK, _BLOCK)
    block = _gumbel_max(fold(key, "block"), jax.nn.logsumexp(blocks, axis=-1))
    inside = jnp.take_along_axis(blocks, block[..., None, None], axis=-2)[..., 0, :]
    return block * _BLOCK + _gumbel_max(key, inside)


def _gumbel_max(key: Key, logits: Float[Array, "*rows classes"]) -> jax.Array:
    return jnp.argmax(logits - jnp.log(-jnp.log(uniform(key, logits.shape))), axis=-1)


def dropout(
    x: Float[Array, "items *rest"], rate: float, key: Key, name: str
) -> Float[Array, "items *rest"]:
    """Inverted dropout. Each use of one key needs its own `name`."""
    key = fold(key, name)
    if key is None or rate == 0:
        return x
    keep = spread(key, x.shape) >= np.uint32(rate * 2**32)
    return jnp.where(keep, x * (1 / (1 - rate)), 0)
