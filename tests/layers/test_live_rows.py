"""Skipping ended captions changes no loss and no gradient."""

import jax
import numpy as np
import pytest

from jaxcap.batch import PAD
from jaxcap.data.batches import Batches, Layout
from jaxcap.data.corpus import Captions
from jaxcap.layers import matmul
from jaxcap.training.step import Resident, with_resident
from tests.toys import toy_features, toy_system

ITEMS = 24


@pytest.mark.parametrize(
    ("name", "k", "precision"),
    [
        ("s2vt", 1, "float32"),
        ("s2vt", 3, "float32"),
        ("mrnet", 3, "float32"),
        ("lstm_gan", 1, "float32"),
        ("lstm_gan", 3, "bfloat16"),
        ("eolm_an", 3, "float32"),
        ("global_local_gru", 1, "float32"),
    ],
)
def test_a_model_learns_the_same_as_with_every_row_multiplied(name, k, precision, monkeypatch):
    system, weights, _ = toy_system(name, f"train.precision={precision}")
    rng, words = np.random.default_rng(0), system.vocabulary.words[4:]
    texts = [
        [rng.choice(words, rng.integers(1, 8)).tolist() for _ in range(2 + item % 2)]
        for item in range(ITEMS)
    ]
    batch = Batches(Captions(texts, system.vocabulary), Layout(ITEMS, k, 6))[0]
    batch = batch._replace(epoch=np.int32(60))  # MRNet samples at some steps
    live = (batch.targets != PAD).sum((0, 1))
    assert live.min() <= 8 and live.max() > 16
    stage = next(stage for stage in system.stages() if stage.assessment is None)

    def loss(weights):
        whole = with_resident(batch, Resident(jax.device_put(toy_features(system, ITEMS))))
        return stage.updates[0].objective(system.skeleton(weights), whole)[0]

    plain = jax.jit(jax.value_and_grad(loss))(weights)
    monkeypatch.setattr(matmul, "_LARGE_MATRIX", 1)
    skipping = jax.jit(jax.value_and_grad(loss))(weights)
    tolerances = (1e-3, 1e-5) if precision == "float32" else (2e-2, 1e-4)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, *tolerances), skipping, plain)
