"""The backbones' layers. Products take operands of the input's type and give float32."""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Float32

from jaxcap.layers.matmul import matmul
from jaxcap.vision.backbones import winograd

Maps = Float[Array, "n height width channels"]

_BUNDLE_CHANNELS = 32
_BAND_VALUES = 2**21
_FEW_CHANNELS = 16


def placeholder(*shape: int) -> nnx.Param:
    """A parameter that takes no memory until weights are loaded into it."""
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32))


class Dense(nnx.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        self.kernel = placeholder(inputs, outputs)
        self.bias = placeholder(outputs)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float32[Array, "*batch outputs"]:
        return matmul(x, self.kernel[...].astype(x.dtype)) + self.bias[...]


class Conv(nnx.Module):
    """A square convolution of odd size, padded by half its size as in PyTorch's ResNets."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
        *,
        few_cells: bool = False,
    ) -> None:
        """With `few_cells` in a map, reading Winograd's larger kernel costs more than it saves."""
        deep = inputs >= _FEW_CHANNELS
        self.suits_winograd = size == 3 and stride == 1 and deep and not few_cells
        self.kernel = placeholder(size, size, inputs // groups, outputs)
        self.bias = placeholder(outputs)
        self.size, self.stride, self.groups = size, stride, groups

    def __call__(self, x: Maps) -> Float32[Array, "n rows columns outputs"]:
        kernel = self.kernel[...].astype(x.dtype)
        # XLA's CPU convolution gains nothing from bfloat16 and is slower than its matrix product,
        # except on a few channels.
        shallow = x.shape[-1] < _FEW_CHANNELS and x.dtype == jnp.float32
        if len(kernel) != self.size:  # after `use_winograd`
            y = winograd.convolve(x, kernel)
        elif jax.default_backend() != "cpu" or shallow:
            y = self._native(x, kernel).astype(jnp.float32)
        elif self.groups > 1:
            y = self._bundled(x, kernel)
        else:
            y = self._banded(x, kernel.reshape(-1, kernel.shape[-1]))
        return y + self.bias[...]

    def use_winograd(self) -> None:
        """Replaces a kernel that gains from it by its transform, which is four times as large."""
        if self.suits_winograd:
            kernel = self.kernel[...]
            whole = kernel.reshape(1, 9, *kernel.shape[2:])
            bundles = self._bundles(kernel) if self.groups > 1 else whole
            self.kernel = nnx.Param(winograd.transformed(np.asarray(bundles, np.float32)))

    def _native(self, x: Maps, kernel: Array) -> Float[Array, "n rows columns outputs"]:
        return lax.conv_general_dilated(
            x,
            kernel,
            (self.stride,) * 2,
            [(self.size // 2,) * 2] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=self.groups,
            # Without HIGHEST, a GPU would round float32 operands to TensorFloat-32.
            precision=lax.Precision.HIGHEST if x.dtype == jnp.float32 else None,
        )

    def _banded(self, x: Maps, matrix: Array) -> Float32[Array, "n rows columns outputs"]:
        """Takes a large map a band of rows at a time, so that its patches stay in the cache."""
        (n, height, width, _), halo = x.shape, self.size - 1
        x = _padded(x, halo // 2)

        def convolve(part: Maps) -> Array:
            return matmul(_patches(part, self.size, self.stride), matrix)

        fitting = max(1, _BAND_VALUES // (width * len(matrix)))
        if self.stride > 1 or not halo or height <= fitting:
            return convolve(x)
        rows = next(rows for rows in range(fitting, 0, -1) if height % rows == 0)
        bands = jnp.stack([x[:, top : top + rows + halo] for top in range(0, height, rows)], axis=1)
        outputs = lax.map(convolve, bands.reshape(-1, 1, *bands.shape[2:]))
        return outputs.reshape(n, height, width, -1)

    def _bundles(self, kernel: Array) -> Float[Array, "bundles taps inputs outputs"]:
        """Joins narrow groups into block-diagonal matrices that fill the CPU's vectors."""
        taps, narrow = self.size**2, kernel.shape[2]
        joined = math.gcd(self.groups, max(1, _BUNDLE_CHANNELS // narrow))
        bundles = self.groups // joined
        blocks = kernel.reshape(taps, 1, narrow, bundles, joined, -1)
        diagonal = jnp.where(np.eye(joined, dtype=bool)[:, None, None, :, None], blocks, 0)
        return jnp.moveaxis(diagonal, 3, 0).reshape(bundles, taps, joined * narrow, -1)

    def _bundled(self, x: Maps, kernel: Array) -> Float32[Array, "n rows columns outputs"]:
        x, matrices = _padded(x, self.size // 2), jax.lax.collapse(self._bundles(kernel), 1, 3)
        (n, height, width, _), bundles = x.shape, len(matrices)
        apart = jnp.moveaxis(x.reshape(n, height, width, bundles, -1), 3, 0)
        patches = _patches(apart.reshape(bundles * n, height, width, -1), self.size, self.stride)
        y = matmul(patches.reshape(bundles, -1, patches.shape[-1]), matrices)
        return jnp.moveaxis(y, 0, 1).reshape(n, *patches.shape[1:3], -1)


def max_pool(x: Maps, size: int, stride: int, pad: int = 0) -> Float[Array, "n rows columns c"]:
    """Takes maxima of shifted slices, which a CPU does faster than `lax.reduce_window`."""
    x = _padded(x, pad, -math.inf)
    for axis in (1, 2):
        starts = x.shape[axis] - size + 1
        shifts = [lax.slice_in_dim(x, i, i + starts, stride, axis) for i in range(size)]
        x = reduce(jnp.maximum, shifts)
    return x


def _padded(x: Array, pad: int, value: float = 0) -> Array:
    return jnp.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0)), constant_values=value)


def _windows(x: Array, size: int, stride: int) -> Array:
    """Each whole window of `[n, height, width, channels]`, along the last axis."""
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    x = jnp.concatenate([x[:, :, j : j + width : stride] for j in range(size)], axis=-1)
    return jnp.concatenate([x[:, i : i + height : stride] for i in range(size)], axis=-1)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _patches(x: Array, size: int, stride: int) -> Array:
    """`_windows` on the raw bits, since XLA's CPU copies bfloat16 by way of float32."""
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"uint{8 * x.dtype.itemsize}"))
    return lax.bitcast_convert_type(_windows(bits, size, stride), x.dtype)


@_patches.defjvp
def _patches_jvp(
    size: int, stride: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    return _patches(*primals, size, stride), _windows(*tangents, size, stride)
