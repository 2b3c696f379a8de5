import jax
import numpy as np
import pytest

from jaxcap.devices import Devices
from jaxcap.inference.search import Search
from tests.toys import toy_batches, toy_features, toy_system

VARIANTS = [
    ("eolm_an", "model.gates=false", "/gate/"),
    ("eolm_an", "model.attention_network=false", "widen/"),
    ("lstm_gan", "model.attention=false", "attention/"),
    ("global_local_gru", "model.features=global", "attention/"),
    ("global_local_gru", "model.features=local", "whole/"),
    ("global_local_gru", "model.bidirectional=false", "backward/"),
    ("mrnet", "model.tagger.depth=1", "tagger/layers/1/"),
]


@pytest.mark.parametrize(("model", "setting", "part"), VARIANTS)
def test_a_variant_drops_its_part_and_still_trains_and_searches(model, setting, part):
    assert any(part in name for name in toy_system(model)[1])
    system, weights, captions = toy_system(model, setting)
    assert not any(part in name for name in weights)
    features, objective = toy_features(system), system.stages()[-1].updates[0].objective
    batch = toy_batches(system, captions)[0]._replace(features=features)
    gradients = jax.eval_shape(jax.grad(lambda w: objective(system.skeleton(w), batch)[0]), weights)
    assert jax.tree.map(np.shape, gradients) == jax.tree.map(np.shape, weights)
    search = Search(system, system.config.decode, Devices())
    assert jax.eval_shape(search.hypotheses, weights, features).tokens.shape[::2] == (8, 7)
