"""The PyTorch baselines compute what jaxcap does, which also checks its own backward passes."""

from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import pytest

from jaxcap.batch import END
from jaxcap.devices import Devices
from jaxcap.inference.search import Search
from jaxcap.training.step import Resident, with_resident

torch = pytest.importorskip("torch")

from tools.benchmarks import torch_side  # noqa: E402
from tools.benchmarks.workloads import SETUPS, workload  # noqa: E402

pytestmark = pytest.mark.usefixtures("one_torch_thread")
EXACT = "model.dropout=0", "train.precision=float32", "decode.length_penalty=1"
# These programs run once or twice, so compiling them is all of their cost.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


@cache
def noisy(name):
    """No weight keeps a neutral value such as a zero bias, and captions end at various lengths."""
    own = ["model.feature_dropout=0"] * (name == "transformer")
    work, rng = workload(name, tiny=True, overrides=[*EXACT, *own]), np.random.default_rng(1)
    work.weights["output_bias"][END] = 3.0 if name == "transformer" else 0.5
    noise = {key: rng.normal(0, 0.1, x.shape) for key, x in work.weights.items()}
    weights = {key: np.asarray(x + noise[key], np.float32) for key, x in work.weights.items()}
    return replace(work, weights=weights)


@cache
def our_gradient(name):
    work = noisy(name)

    def loss(weights, batch):
        batch = with_resident(batch, Resident(jax.device_put(work.features)))
        return work.stage.updates[0].objective(work.system.skeleton(weights), batch)[0]

    return quick_jit(jax.value_and_grad(loss))


def assert_same_training(work, batch, shared, prepare=lambda model: None):
    loss, gradients = jax.device_get(our_gradient(work.name)(work.weights, batch))
    model = torch_side.build(work, work.weights)
    prepare(model)
    features = torch_side.features_of(work, "cpu", torch.float32)
    theirs = model.loss(features, torch_side.convert(work, batch, "cpu", shared))
    theirs.backward()
    assert theirs.item() == pytest.approx(loss, rel=1e-5)
    # Building only rearranges weights, so a model built from gradients holds them in its layout.
    expected = dict(torch_side.build(work, gradients).named_parameters())
    trained = {name: x for name, x in model.named_parameters() if x.requires_grad}
    for name, weight in trained.items():
        np.testing.assert_allclose(weight.grad, expected[name].detach(), 1e-3, 1e-5, err_msg=name)
    ours = filter(work.stage.updates[0].trains, work.system.skeleton.parameters)
    assert sum(x.numel() for x in trained.values()) == sum(work.weights[n].size for n in ours)


def first_batch(work, epoch=0):
    return work.batches(5, 1)[0]._replace(epoch=np.asarray(epoch, np.int32))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("name", SETUPS)
def test_loss_and_gradients_match(name, shared):
    assert_same_training(noisy(name), first_batch(noisy(name)), shared)


def test_the_single_pass_that_s2vt_takes_on_a_gpu_matches():
    def prepare(model):
        model.unroll = lambda features, batch, k: model.unroll_in_one_pass(features, batch)

    assert_same_training(noisy("s2vt"), first_batch(noisy("s2vt")), False, prepare)


def test_scheduled_sampling_matches_when_one_word_is_certain():
    work = noisy("mrnet")
    bias = work.weights["output_bias"].copy()
    bias[9] = 30
    work, batch = replace(work, weights=work.weights | {"output_bias": bias}), first_batch(work, 60)
    assert set(torch_side.convert(work, batch, "cpu").sampled[1:]) == {False, True}
    assert_same_training(work, batch, True)


@pytest.mark.parametrize("name", SETUPS)
def test_search_finds_the_same_captions(name):
    work = noisy(name)
    ours = quick_jit(Search(work.system, work.decode, Devices()).hypotheses)
    items = [np.arange(len(work.captions.counts))]
    baseline = torch_side.Searching(work, items, "cpu", torch_side.Variant("float32"))
    expected, found = ours(work.weights, work.features), baseline.search(baseline.batches[0])
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-4)
    filled = np.isfinite(expected.scores)
    np.testing.assert_array_equal(found.tokens.numpy()[filled], np.asarray(expected.tokens)[filled])
    assert len(set(np.argmax(np.asarray(expected.tokens)[filled] == END, axis=-1))) > 1
