"""The backbones' layers. Products take operands of the input's type and give float32."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Float32

from jaxcap.layers.matmul import matmul

Maps = Float[Array, "n height width channels"]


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
        self, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
    ) -> None:
        self.kernel = placeholder(size, size, inputs // groups, outputs)
        self.bias = placeholder(outputs)
        self.size, self.stride, self.groups = size, stride, groups

    def __call__(self, x: Maps) -> Float32[Array, "n rows columns outputs"]:
        kernel = self.kernel[...].astype(x.dtype)
        # XLA's CPU convolution gains nothing from bfloat16 and is slower than its matrix product.
        if jax.default_backend() == "cpu" and self.groups == 1:
            y = matmul(_patches(x, self.size, self.stride), kernel.reshape(-1, kernel.shape[-1]))
        else:
            y = lax.conv_general_dilated(
                x,
                kernel,
                (self.stride,) * 2,
                [(self.size // 2,) * 2] * 2,
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
                feature_group_count=self.groups,
                # Without HIGHEST, a GPU would round float32 operands to TensorFloat-32.
                precision=lax.Precision.HIGHEST if x.dtype == jnp.float32 else None,
            )
        return y.astype(jnp.float32) + self.bias[...]


def max_pool(x: Maps, size: int, stride: int, pad: int = 0) -> Float[Array, "n rows columns c"]:
    return nnx.max_pool(x, (size, size), (stride, stride), [(pad, pad)] * 2)


def _windows(x: Array, size: int, stride: int) -> Array:
    """Each output position's window of `[n, height, width, channels]`, along the last axis."""
    pad, (_, height, width, _) = size // 2, x.shape
    x = jnp.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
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
