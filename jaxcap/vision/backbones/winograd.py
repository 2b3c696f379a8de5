"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): a quarter of the products.

Each transform is one small matrix product. They amplify rounding errors, so this is for float32.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32

from jaxcap.layers.matmul import product

_TILE, _WINDOW = 4, 6
_POINTS = np.array([0, 1, -1, 2, -0.5])  # and infinity


def _evaluation(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _both_axes(transform: np.ndarray) -> Float32[np.ndarray, "outputs inputs"]:
    return np.kron(transform, transform).astype(np.float32)


_KERNEL = _both_axes(_evaluation(3))
_INPUT = _both_axes(np.linalg.inv(_evaluation(_WINDOW)).T)
_OUTPUT = _both_axes(_evaluation(_TILE).T)


def transformed(
    kernel: Float32[np.ndarray, "groups 9 inputs outputs"],
) -> Float32[np.ndarray, "36 groups inputs outputs"]:
    return np.tensordot(_KERNEL, kernel, (1, 1))


def convolve(
    x: Float32[Array, "n height width groups*inputs"],
    kernel: Float32[Array, "36 groups inputs outputs"],
) -> Float32[Array, "n height width groups*outputs"]:
    """Padded with one row and column of zeros on each side."""
    (n, height, width, _), (points, groups, inputs, outputs) = x.shape, kernel.shape
    tiles = -(-height // _TILE), -(-width // _TILE)
    image, i, j, group, row, column = np.indices((n, _WINDOW, _WINDOW, groups, *tiles), sparse=True)
    down, across = _TILE * row + i - 1, _TILE * column + j - 1
    inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
    places = (((image * height + down) * width + across) * groups + group) * inside
    inside = np.broadcast_to(inside, places.shape).reshape(-1, 1)
    windows = jnp.where(inside, _gathered(x, inputs, places), 0)
    spectra = _for_each_image(_INPUT, windows, n).reshape(n, points, groups, -1, inputs)
    products = jnp.moveaxis(product(jnp.moveaxis(spectra, 0, 2), kernel), 2, 0)
    mixed = _for_each_image(_OUTPUT, products, n)
    # Fused into the next layer's gather, a gather is several times faster than a transposition.
    rows = np.arange(mixed.size // outputs).reshape(n, _TILE, _TILE, groups, *tiles)
    rows = rows.transpose(0, 4, 1, 5, 2, 3).reshape(n, -1, _TILE * tiles[-1], groups)
    return _gathered(mixed, outputs, rows[:, :height, :width]).reshape(n, height, width, -1)


def _for_each_image(transform: np.ndarray, x: Array, n: int) -> Float32[Array, "n outputs rest"]:
    """In one product for all images, an image's rounding would depend on its place in the batch."""
    return product(jnp.tile(transform, (n, 1, 1)), x.reshape(n, transform.shape[1], -1))


def _gathered(x: Array, width: int, rows: np.ndarray) -> Float32[Array, "rows width"]:
    return x.reshape(-1, width).at[rows.ravel()].get(mode="promise_in_bounds")
