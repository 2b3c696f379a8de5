"""What every model must do. A model joins by existing and having a shipped config."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcap.batch import END, PAD, START, UNKNOWN, Masked
from jaxcap.config import DecodeConfig, OptimizerConfig
from jaxcap.devices import Devices
from jaxcap.inference.search import Search
from jaxcap.objectives.likelihood import likelihood
from jaxcap.objectives.stage import Stage, Update
from jaxcap.training.step import Resident, Step
from tests.toys import MODELS, SCENES, sentences, toy_batches, toy_features, toy_system


class Subject:
    def __init__(self, name, *overrides):
        self.system, self.weights, self.captions = toy_system(name, *overrides)
        self.features = toy_features(self.system)
        size = len(self.system.vocabulary.words)
        self.tokens = np.random.default_rng(0).integers(UNKNOWN, size, (len(SCENES), 3, 7))
        self.forced = jax.jit(self._forced)

    def _forced(self, features, tokens):
        model = self.system.skeleton(self.weights)
        hidden = model.unroll(model.encode(features, None), model.embed(tokens), None)
        return jax.nn.log_softmax(model.logits(hidden))


@pytest.fixture(scope="module", params=MODELS)
def subject(request):
    return Subject(request.param)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5)


def test_unroll_equals_repeated_steps(subject):
    @jax.jit
    def stepped(features, tokens):
        model = subject.system.skeleton(subject.weights)
        memory = model.encode(features, None)

        def step(state, column):
            hidden, state, _ = model.step(memory, state, model.embed(column), None)
            return state, jax.nn.log_softmax(model.logits(hidden))

        columns = jnp.moveaxis(tokens, 2, 0)
        return jnp.moveaxis(jax.lax.scan(step, model.start(memory, 3, 7), columns)[1], 0, 2)

    close(
        stepped(subject.features, subject.tokens), subject.forced(subject.features, subject.tokens)
    )


def test_no_step_sees_the_word_it_predicts_or_any_later_one(subject):
    before = subject.forced(subject.features, subject.tokens)
    for position in range(1, 7):
        tokens = subject.tokens.copy()
        tokens[..., position:] = END
        after = subject.forced(subject.features, tokens)
        close(after[:, :, :position], before[:, :, :position])
        assert np.abs(after[:, :, position] - before[:, :, position]).max() > 1e-3


def test_masked_tokens_change_nothing_and_real_ones_do(subject):
    before = subject.forced(subject.features, subject.tokens)
    other = toy_features(subject.system, seed=1)
    padding_changed = {}
    for name, (values, mask) in subject.features.items():
        padding_changed[name] = Masked(other[name].values.copy(), mask)
        padding_changed[name].values[mask] = values[mask]
        after = subject.forced(subject.features | {name: other[name]}, subject.tokens)
        assert np.abs(after - before).max() > 1e-4
    close(subject.forced(padding_changed, subject.tokens), before)


def test_a_caption_depends_on_no_other_item_or_caption(subject):
    before = subject.forced(subject.features, subject.tokens)
    other, tokens = toy_features(subject.system, seed=1), subject.tokens[::-1, ::-1].copy()
    for name in other:
        other[name].values[1] = subject.features[name].values[1]
    tokens[1, 2] = subject.tokens[1, 2]
    close(subject.forced(other, tokens)[1, 2], before[1, 2])


def test_a_beam_scores_what_teacher_forcing_gives_it(subject):
    search = Search(subject.system, DecodeConfig(beam_size=3), Devices())
    tokens, scores = jax.device_get(search.compiled(subject.weights, subject.features))
    previous = np.concatenate([np.full((*tokens.shape[:2], 1), START), tokens[..., :-1]], -1)
    chosen = np.take_along_axis(subject.forced(subject.features, previous), tokens[..., None], -1)
    found = np.isfinite(scores)
    assert found[:, 0].all()
    close(scores[found], np.where(tokens == PAD, 0, chosen[..., 0]).sum(-1)[found])


@pytest.mark.parametrize("model", MODELS)
def test_it_overfits_a_tiny_set(model):
    subject = Subject(model, "model.dropout=0")
    system, devices = subject.system, Devices()
    update = Update(likelihood, OptimizerConfig(learning_rate=0.01, schedule="cosine"))
    step = Step(system.skeleton, Stage("fit", (update,), 1, 1), 400, devices)
    batches, resident = (
        toy_batches(system, subject.captions),
        Resident(devices.replicate(subject.features)),
    )
    state = step.initial(devices.replicate(jax.tree.map(np.array, subject.weights)))
    for index in range(400):
        state, _ = step(state, batches[index], resident)
    search = Search(system, DecodeConfig(beam_size=3), devices)
    (found,) = search.rankings(state.weights, [subject.features], len(SCENES))
    captions = [ranking[0].caption for ranking in found]
    assert all(c in sentences(*scene) for c, scene in zip(captions, SCENES, strict=True)), captions
