"""Layers with no memory of time, and the kinds of weight that they hold."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxcap.layers.matmul import matmul


class Kernel(nnx.Param):
    """A matrix that is cast to the run's precision. Other parameters stay float32."""


class Statistic(nnx.Variable):
    """A value measured on the training split, which no optimiser changes."""


class Init:
    """Draws initial weights on the host, which needs no compilation.

    Without a seed it gives zeros, for a model whose weights are about to be loaded.
    """

    def __init__(self, seed: int | None) -> None:
        self.rng = None if seed is None else np.random.default_rng(seed)

    def __call__(self, shape: tuple[int, ...], deviation: float) -> Float[np.ndarray, "..."]:
        if self.rng is None:
            return np.zeros(shape, np.float32)
        return (self.rng.random(shape, np.float32) - 0.5) * np.float32(deviation * 12**0.5)


class Dense(nnx.Module):
    """`x W + b`. With `groups`, that many layers side by side, along `x`'s first axis."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        init: Init,
        *,
        bias: float | np.ndarray | None = 0.0,
        gain: float = 1.0,
        groups: tuple[int, ...] = (),
    ) -> None:
        self.kernel = Kernel(init((*groups, inputs, outputs), gain * inputs**-0.5))
        self.bias: Any = None if bias is None else nnx.Param(np.full(outputs, bias, np.float32))

    @property
    def dtype(self) -> jnp.dtype:
        """The type of this call's matrix operands."""
        return self.kernel.get_value().dtype

    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        y = matmul(x, self.kernel.get_value())
        return y if self.bias is None else y + self.bias.get_value()


class LayerNorm(nnx.Module):
    def __init__(self, width: int, gain: float = 1.0) -> None:
        self.scale = nnx.Param(np.full(width, gain, np.float32))
        self.bias = nnx.Param(np.zeros(width, np.float32))

    def __call__(self, x: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
        centred = x - x.mean(-1, keepdims=True)
        normal = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)
        return normal * self.scale.get_value() + self.bias.get_value()


class Standardize(nnx.Module):
    """Centres each feature and gives the stream as a whole unit variance.

    One scale serves all features, because a rarely active one would be blown up by its own.
    """

    def __init__(self, width: int) -> None:
        self.mean = Statistic(np.zeros(width, np.float32))
        self.scale = Statistic(np.ones((), np.float32))

    def fit(self, rows: Float[np.ndarray, "rows width"]) -> None:
        mean = rows.mean(0, dtype=np.float64).astype(np.float32)
        deviation = np.sqrt(np.square(rows - mean).mean(dtype=np.float64))
        self.mean.set_value(mean)
        self.scale.set_value(np.asarray(1 / deviation if deviation else 1, np.float32))

    def __call__(self, x: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
        return (x.astype(jnp.float32) - self.mean.get_value()) * self.scale.get_value()
