import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcap.layers.matmul import matmul, scan


def loss(operands, product, loop, dtype):
    """A recurrence that uses one weight twice and another in groups."""
    shared, grouped, first, inputs = operands
    shared, grouped = shared.astype(dtype), grouped.astype(dtype)

    def step(hidden, x):
        hidden = jnp.tanh(product(product(hidden, shared) + x, grouped) + product(x, shared))
        return hidden, hidden

    return jnp.square(product(loop(step, first, inputs)[1], shared)).sum()


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 3e-2)])
def test_gradients_equal_those_of_a_plain_scan(dtype, tolerance):
    rng = np.random.default_rng(0)
    shapes = [(6, 6), (2, 6, 6), (2, 3, 6), (5, 2, 3, 6)]
    operands = [jnp.asarray(rng.normal(size=shape) / 3, jnp.float32) for shape in shapes]
    gradient = jax.jit(jax.grad(loss), static_argnums=(1, 2, 3))
    with jax.default_matmul_precision("highest"):
        expected = gradient(operands, jnp.matmul, jax.lax.scan, jnp.float32)
    for ours, plain in zip(gradient(operands, matmul, scan, dtype), expected, strict=True):
        assert np.linalg.norm(ours - plain) < tolerance * np.linalg.norm(plain)
