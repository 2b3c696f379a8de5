import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcap.layers.attention import AdditiveAttention
from jaxcap.layers.linear import Init


@pytest.mark.parametrize("scale", [1.0, 6.0])
def test_additive_attention_and_its_gradients_are_those_of_tanh(scale):
    layer, rng = AdditiveAttention(8, 16, Init(0)), np.random.default_rng(0)
    inputs = [scale * rng.standard_normal(s, np.float32) for s in [(3, 5, 8), (3, 2, 16)]]

    def ours(values, query):
        return layer(layer.source(values, np.ones((3, 5), bool)), query)[1] @ np.arange(5.0)

    def plain(values, query):
        pairs = jnp.tanh(layer.keys(values)[:, None] + query[:, :, None])
        return jax.nn.softmax((pairs * layer.score[...]).sum(-1)) @ np.arange(5.0)

    def results(f, inputs):
        return jax.jit(jax.value_and_grad(lambda x: jnp.square(f(*x)).sum()))(inputs)

    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-4),
        results(ours, inputs),
        results(plain, inputs),
    )
    np.testing.assert_allclose(ours(*inputs), plain(*inputs), 1e-5)
    assert np.isfinite(ours(*(1e4 * x for x in inputs))).all()
