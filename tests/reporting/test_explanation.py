import jax
import numpy as np

from jaxcap.batch import START
from jaxcap.reporting.explanation import explain
from tests.toys import toy_features, toy_system

CAPTIONS = [["a", "red"], [], ["the", "red", "moves"]]


class ToyPart:
    def __init__(self, system):
        self.all = toy_features(system)

    def features(self, items):
        return jax.tree.map(lambda x: x[items], self.all)


def test_a_words_attention_is_that_of_the_step_that_predicted_it():
    system, weights, _ = toy_system("lstm_gan", "decode.batch_size=2")
    part = ToyPart(system)
    found = list(explain(system, weights, part, [1, 0, 2], CAPTIONS))
    assert [each.attention["appearance"].shape for each in found] == [(2, 2), (0, 1), (3, 3)]

    @jax.jit
    def by_hand(features, tokens):
        model, steps = system.skeleton(weights), []
        memory = model.encode(features, None)
        state = model.start(memory, 1, 3)
        for token in tokens:
            _, state, attention = model.step(memory, state, model.embed(token[None, None]), None)
            steps.append(attention["appearance"][0, 0])
        return steps

    tokens = np.array([START, *system.vocabulary.encode(["the", "red"])])
    expected = by_hand(part.features(np.array([2])), tokens)
    np.testing.assert_allclose(found[2].attention["appearance"], expected, atol=1e-6)


def test_eolm_ans_objects_are_attended_to_by_frame():
    system, weights, _ = toy_system("eolm_an")
    part = ToyPart(system)
    part.all["objects"].mask[:, 1:] = False
    [found] = explain(system, weights, part, [2], CAPTIONS[:1])
    assert {name: w.shape for name, w in found.attention.items()} == dict.fromkeys(part.all, (2, 3))


def test_mrnet_gives_its_likeliest_tags():
    system, weights, _ = toy_system("mrnet", "model.tagger.words=[red, moves, blue]")
    last = max(name for name in weights if name.startswith("tagger/") and name.endswith("bias"))
    weights[last] = np.array([0, -50, 50], np.float32)
    [found] = explain(system, weights, ToyPart(system), [0], CAPTIONS[:1])
    assert [tag for tag, _ in found.tags] == ["blue", "red", "moves"]
    assert (found.tags[0][1], found.tags[2][1], found.attention) == (1, 0, {})
