import jax
import numpy as np
import optax
import pytest

from jaxcap.batch import PAD
from jaxcap.layers.packing import Packing
from jaxcap.objectives.likelihood import (
    caption_loss,
    cross_entropy,
    scheduled_sampling,
    teacher_forced,
)
from tests.toys import toy_batches, toy_features, toy_system


@pytest.fixture(scope="module")
def toy():
    system, weights, captions = toy_system("s2vt", "model.dropout=0")
    batch = toy_batches(system, captions)[0]._replace(features=toy_features(system))
    return system.skeleton(weights), batch


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy_and_its_gradient_equal_optax(smoothing):
    rng = np.random.default_rng(0)
    logits, targets = rng.normal(size=(4, 9)).astype(np.float32), rng.integers(9, size=4)
    labels = optax.smooth_labels(jax.nn.one_hot(targets, 9), smoothing)
    ours = jax.value_and_grad(lambda x: cross_entropy(x, targets, smoothing) @ np.arange(4.0))
    theirs = jax.value_and_grad(lambda x: optax.softmax_cross_entropy(x, labels) @ np.arange(4.0))
    for a, b in zip(jax.jit(ours)(logits), jax.jit(theirs)(logits), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


@pytest.mark.parametrize("power", [None, 0.7])
def test_skipping_the_padding_gives_the_masked_loss(toy, power):
    model, batch = toy
    hidden = np.random.default_rng(0).normal(size=(*batch.targets.shape, 16)).astype(np.float32)
    real = batch.targets != PAD
    each = optax.softmax_cross_entropy_with_integer_labels(model.logits(hidden), batch.targets)
    sums = (each * real).sum(-1)
    expected = sums.sum() / real.sum() if power is None else (sums / real.sum(-1) ** power).mean()
    packed = Packing(real.shape, batch.real).pack(hidden)
    np.testing.assert_allclose(caption_loss(model, packed, batch, 0.0, power), expected, rtol=1e-5)


def test_scheduled_sampling_is_teacher_forcing_at_rate_zero_and_ignores_the_captions_at_one(toy):
    model, batch = toy

    @jax.jit
    def hidden(batch, rate):
        memory = model.encode(batch.features, None)
        return scheduled_sampling(model, memory, batch, rate), teacher_forced(model, memory, batch)

    np.testing.assert_allclose(*hidden(batch, 0.0), atol=1e-5)
    sampled, forced = hidden(batch, 1.0)
    assert np.abs(sampled - forced).max() > 0.01
    other = batch._replace(targets=batch.targets[::-1])
    np.testing.assert_array_equal(hidden(other, 1.0)[0], sampled)
