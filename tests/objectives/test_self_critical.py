import jax
import numpy as np
import pytest

from jaxcap.batch import END, PAD, UNKNOWN
from jaxcap.config import TextConfig
from jaxcap.data.corpus import Captions
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.devices import Devices
from jaxcap.metrics.ngrams import NgramReferences
from jaxcap.objectives import self_critical
from jaxcap.objectives.reward import cider_reward, reward_tables
from jaxcap.training.step import Resident, Step, with_resident
from tests.toys import toy_batches, toy_features, toy_system
from tools.benchmarks.baselines.self_critical import HostReward


@pytest.mark.parametrize("seed", range(3))
def test_the_reward_is_the_scorers_cider_with_the_end_token_as_a_word(seed):
    rng = np.random.default_rng(seed)

    def sentence(least):
        return [f"w{n}" for n in rng.zipf(1.6, rng.integers(least, 9)) % 30]

    items = [[sentence(0) for _ in range(rng.integers(1, 6))] for _ in range(40)]
    vocabulary = Vocabulary.count((c for item in items for c in item), TextConfig(min_count=4))
    captions = Captions(items, vocabulary)
    assert (captions.tokens == UNKNOWN).any()
    candidates = np.full((len(items), 3, 10), PAD)
    for rows, item in zip(candidates, items, strict=True):
        for row, words, end in zip(
            rows, [item[0], sentence(1), sentence(1)], [1, 1, 0], strict=True
        ):
            tokens = [t for t in vocabulary.encode(words) if t != UNKNOWN] + [END] * end or [END]
            row[: len(tokens)] = tokens
    rewards = jax.jit(cider_reward)(reward_tables(captions), np.arange(len(items)), candidates)
    scorer = NgramReferences([[" ".join([*c, "<END>"]) for c in item] for item in items])
    host = HostReward(captions)
    for column in range(3):
        rows = candidates[:, column].tolist()
        texts = [" ".join(vocabulary.words[t] for t in row if t != PAD) for row in rows]
        expected = scorer.statistics(texts)[1]
        np.testing.assert_allclose(rewards[:, column], expected, rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose([*map(host, range(len(items)), rows)], expected, atol=1e-9)


@pytest.mark.parametrize(("model", "baseline"), [("transformer", "mean"), ("mrnet", "greedy")])
def test_the_stage_raises_the_reward_with_no_trip_to_the_host(model, baseline):
    own = f"{{epochs: 1, samples: 8, baseline: {baseline}, optimizer: {{learning_rate: 5e-3}}}}"
    system, weights, captions = toy_system(model, f"train.self_critical={own}")
    stage, devices = system.stages()[-1], Devices()
    step, batches = Step(system.skeleton, stage, 150, devices), toy_batches(system, captions, stage)
    state = step.initial(devices.replicate(jax.tree.map(np.array, weights)))
    resident = devices.replicate(Resident(toy_features(system), stage.tables(captions)))
    assert "callback" not in str(jax.make_jaxpr(step)(state, batches[0], resident))
    rewards = []
    for index in range(150):
        state, figures = step(state, batches[index], resident)
        rewards.append(figures["reward"])
    assert np.mean(rewards[-10:]) > 2 * np.mean(rewards[:10])


@pytest.mark.parametrize("end_bias", [3.0, -9.0], ids=["samples fit", "samples are too long"])
def test_skipping_the_samples_padding_changes_no_gradient(end_bias, monkeypatch):
    system, weights, captions = toy_system(
        "s2vt", "train.self_critical.epochs=1", "text.max_length=14"
    )
    stage = system.stages()[-1]
    weights = weights | {
        "output_bias": np.eye(len(weights["output_bias"]), dtype="f")[END] * end_bias
    }
    resident = jax.device_put(Resident(toy_features(system), stage.tables(captions)))
    batch = with_resident(toy_batches(system, captions, stage)[0], resident)

    def loss(weights):
        return stage.updates[0].objective(system.skeleton(weights), batch)[0]

    packed = jax.jit(jax.grad(loss))(weights)
    monkeypatch.setattr(self_critical, "_WORTHWHILE_SHARE", 0)
    padded = jax.jit(jax.grad(loss))(weights)
    assert np.abs(padded["table"]).max() > 1e-5
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-7), packed, padded)
