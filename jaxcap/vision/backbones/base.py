"""What every backbone offers."""

from abc import abstractmethod
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Float32, UInt8

from jaxcap.config import Extraction

Pixels = UInt8[Array | np.ndarray, "inputs *frames size size 3"]
Tensors = dict[str, np.ndarray]

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


class Backbone(nnx.Module):
    """A network for one resolved Extraction. It is built with shapes in place of weights."""

    frames_per_input: ClassVar[int] = 1
    random_gain: ClassVar[float] = 1.0  # a random kernel's variance, times its fan-in

    def __init__(self, extraction: Extraction, width: int, cells: int | None = None) -> None:
        self.name = extraction.backbone
        self.dtype = jnp.dtype(extraction.precision)  # of the operands of matrix products
        self.width = width
        self.grid = extraction.output == "grid"
        self.row_shape = (cells, width) if self.grid and cells else (width,)

    @abstractmethod
    def __call__(self, pixels: Pixels) -> Float32[Array, "inputs *output"]:
        """The output for each frame, or for each segment of `frames_per_input` frames."""

    def adopt(self, published: Tensors) -> Tensors:
        """Renames and reshapes a published checkpoint's tensors to this module's parameters."""
        return published

    def keep(self, output: Float[np.ndarray, "*output"]) -> Float[np.ndarray, "rows *row"]:
        """The part of one input's output that its clip may need."""
        return output[None]

    def finish(self, kept: Float[np.ndarray, "kept *row"]) -> Float[np.ndarray, "rows *final"]:
        """A clip's rows, from all that was kept."""
        return kept


def imagenet_normalized(pixels: Pixels) -> Float32[Array, "inputs *frames size size 3"]:
    return (jnp.asarray(pixels, jnp.float32) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
