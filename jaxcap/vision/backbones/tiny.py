"""A small convolutional network that is useful with random weights, for simple scenes."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

from jaxcap.config import Extraction
from jaxcap.vision.backbones.base import Backbone, Pixels
from jaxcap.vision.backbones.layers import Conv

_CHANNELS = 128
_REGIONS = 4  # on each side
_REGION_CHANNELS = 8
_REGION_GAIN = 3.0  # makes the means vary about as much as the maxima


class Tiny(Backbone):
    """Three strided convolutions.

    The pooled vector joins each channel's maximum over the frame, which tells what is there, with
    the means of a few channels over 4x4 regions, which tell where.
    """

    random_gain = 2.0

    def __init__(self, extraction: Extraction) -> None:
        self.convs = nnx.List([Conv(3, 24, 5, 2), Conv(24, 64, 3, 2), Conv(64, _CHANNELS, 3, 2)])
        where = 0 if extraction.output == "grid" else _REGIONS**2 * _REGION_CHANNELS
        super().__init__(extraction, _CHANNELS + where, math.ceil(extraction.size / 8) ** 2)

    def __call__(self, pixels: Pixels) -> Float32[Array, "inputs *output"]:
        x = jnp.asarray(pixels, jnp.float32) / 255
        for conv in self.convs:
            x = jax.nn.relu(conv(x.astype(self.dtype)))
        if self.grid:
            return x.reshape(x.shape[0], -1, _CHANNELS)
        regions = (x.shape[0], _REGIONS, _REGIONS, _REGION_CHANNELS)
        where = _REGION_GAIN * jax.image.resize(x[..., :_REGION_CHANNELS], regions, "linear")
        return jnp.concatenate([x.max(axis=(1, 2)), where.reshape(x.shape[0], -1)], axis=-1)
