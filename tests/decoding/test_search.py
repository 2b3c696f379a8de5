"""Search on random Markov chains, whose next word depends on the last two."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcap.batch import END, PAD, START, UNKNOWN
from jaxcap.config import DecodeConfig
from jaxcap.decoding.beam import beam_search
from jaxcap.decoding.consensus import by_consensus
from jaxcap.decoding.rules import Hypotheses, likeliest_words
from jaxcap.decoding.sampling import sample

SIZE, LENGTH, ITEMS = 7, 3, 40
WORDS = range(UNKNOWN + 1, SIZE)


def chains(seed):
    logits = 2 * np.random.default_rng(seed).normal(size=(ITEMS, SIZE, SIZE, SIZE))
    return (logits - np.log(np.exp(logits).sum(-1, keepdims=True))).astype(np.float32)


def chain_step(tables, before, last):
    return tables[jnp.arange(len(tables))[:, None], before, last], last


@partial(jax.jit, static_argnums=(1, 2))
def search(tables, beams, penalty):
    state = jnp.full((len(tables), beams), PAD)
    decode = DecodeConfig(beam_size=beams, max_length=LENGTH, length_penalty=penalty)
    return beam_search(partial(chain_step, tables), state, len(tables), decode)


def score(table, words, penalty):
    path = [PAD, START, *words, END]
    total = sum(table[tuple(path[i : i + 3])] for i in range(len(words) + 1))
    return total / (len(words) + 1) ** penalty


def words_of(tokens):
    tokens = tokens.tolist()
    assert set(tokens[tokens.index(END) + 1 :]) <= {PAD}
    return tuple(tokens[: tokens.index(END)])


@pytest.mark.parametrize("penalty", [0.0, 0.7, 2.0])
def test_a_wide_beam_equals_exhaustive_search(penalty):
    tables = chains(0)
    every = [w for n in range(1, LENGTH + 1) for w in itertools.product(WORDS, repeat=n)]
    tokens, scores = search(tables, len(WORDS) ** LENGTH + 1, penalty)
    for table, found, found_score in zip(tables, tokens[:, 0], scores[:, 0], strict=True):
        best = max(every, key=lambda words, table=table: score(table, words, penalty))
        assert words_of(found) == best
        assert found_score == pytest.approx(score(table, best, penalty), abs=1e-4)


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_one_beam_is_greedy(penalty):
    tables = chains(1)
    for table, found in zip(tables, search(tables, 1, penalty).tokens[:, 0], strict=True):
        path = [PAD, START]
        while len(path) < LENGTH + 2:
            allowed = [*WORDS, END] if path[2:] else WORDS
            word = max(allowed, key=table[path[-2], path[-1]].__getitem__)
            if word == END:
                break
            path.append(word)
        assert words_of(found) == tuple(path[2:])


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_result_does_not_depend_on_its_batch(penalty):
    tables = chains(2)
    together = search(tables, 3, penalty)
    for item in range(ITEMS):
        alone = search(tables[item : item + 1], 3, penalty)
        np.testing.assert_array_equal(alone.tokens[0], together.tokens[item])
        np.testing.assert_allclose(alone.scores[0], together.scores[item], rtol=1e-5)


@pytest.mark.parametrize("favourite", [PAD, START, END, UNKNOWN])
def test_a_caption_is_one_or_more_real_words_whatever_the_model_prefers(favourite):
    tables = chains(3)
    tables[..., favourite] += 30
    tokens, scores = map(np.asarray, search(tables, 3, 0.0))
    assert np.isfinite(scores[:, 0]).all()
    assert (scores[:, :-1] >= scores[:, 1:]).all()
    for found in tokens[np.isfinite(scores)]:
        assert words_of(found)
        assert set(words_of(found)) <= set(WORDS)


def ranked(table, penalty=0.0, allowed=lambda words: True):
    every = (w for n in range(1, LENGTH + 1) for w in itertools.product(WORDS, repeat=n))
    return sorted(filter(allowed, every), key=lambda words: -score(table, words, penalty))


def decoded(tables, **settings):
    decode = DecodeConfig(max_length=LENGTH, **settings)
    state = jnp.full((len(tables), decode.beam_size), PAD)
    step = partial(chain_step, jnp.asarray(tables))
    if decode.method == "beam":
        return jax.device_get(beam_search(step, state, len(tables), decode))
    return jax.device_get(sample(step, state, np.arange(len(tables), dtype=np.uint32), decode))


def no_repeats(size):
    def allowed(words):
        grams = [words[i : i + size] for i in range(len(words) - size + 1)]
        return len(set(grams)) == len(grams)

    return allowed


RULES = [
    ({}, lambda words: True),
    ({"min_length": 2}, lambda words: len(words) >= 2),
    ({"no_repeat_ngram": 1}, no_repeats(1)),
    ({"no_repeat_ngram": 2}, no_repeats(2)),
]


@pytest.mark.parametrize(("settings", "allowed"), RULES)
def test_an_n_best_list_is_the_top_of_all_allowed_captions(settings, allowed):
    tables = chains(4)
    found = decoded(tables, beam_size=40, n_best=4, length_penalty=0.7, **settings)
    for table, tokens in zip(tables, found.tokens, strict=True):
        assert [words_of(row) for row in tokens[:4]] == ranked(table, 0.7, allowed)[:4]


def test_diverse_groups_start_differently_and_keep_true_scores():
    tables = chains(5)
    tokens, scores = decoded(tables, beam_size=3, groups=3, n_best=3, diversity=100.0)
    greedy = decoded(tables, beam_size=1).tokens[:, 0]
    for table, rows, own, first in zip(tables, tokens, scores, greedy, strict=True):
        assert len(set(rows[:, 0])) == 3
        assert words_of(first) in map(words_of, rows)
        assert own == pytest.approx([score(table, words_of(row), 0) for row in rows], abs=1e-4)
    alike = decoded(tables, beam_size=3, groups=3, n_best=3, diversity=0.0)
    assert (np.isfinite(alike.scores).sum(1) == 1).all()


@pytest.mark.parametrize(("settings", "allowed"), RULES[1:])
def test_samples_keep_the_rules_and_have_true_scores(settings, allowed):
    tables = chains(6)
    found = decoded(tables, method="sample", beam_size=6, length_penalty=1.0, **settings)
    for table, rows, own in zip(tables, *found, strict=True):
        assert all(allowed(words_of(row)) and set(words_of(row)) <= set(WORDS) for row in rows)
        assert own == pytest.approx([score(table, words_of(row), 1) for row in rows], abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "odds"),
    [
        ({}, [5, 3, 2]),
        ({"temperature": 0.5}, [25, 9, 4]),
        ({"top_k": 2}, [5, 3, 0]),
        ({"top_p": 0.6}, [5, 3, 0]),
        ({"top_p": 0.4}, [1, 0, 0]),
    ],
)
def test_words_are_drawn_as_often_as_the_settings_say(settings, odds):
    tables = chains(7)
    tables[:, PAD, START, WORDS[0] :] = np.log([0.5, 0.3, 0.2])
    first = decoded(tables, method="sample", beam_size=200, **settings).tokens[..., 0]
    shares = np.bincount(first.ravel(), minlength=SIZE)[WORDS[0] :] / first.size
    assert shares == pytest.approx(np.divide(odds, sum(odds)), abs=0.02)
    assert (shares == 0).tolist() == [x == 0 for x in odds]


def test_consensus_prefers_the_caption_that_the_others_agree_with():
    rows = [[20, 21, 22], [10, 11, 12], [10, 11, 13], [14, 11, 12], [10, 11, 12], [20, 21, 22]]
    tokens = jnp.array([[[*row, END] for row in rows]])
    found = by_consensus(Hypotheses(tokens, jnp.array([[-1, -2, -3, -4, -5, -np.inf]])))
    assert words_of(found.tokens[0, 0]) == (10, 11, 12)
    assert np.isfinite(found.scores).sum() == 4


@pytest.mark.parametrize(("size", "count"), [(7, 2), (64 * 12, 5), (1000, 1), (1000, 7)])
def test_ranking_by_blocks_finds_the_likeliest_words_and_breaks_ties_alike(size, count):
    rng = np.random.default_rng(size)
    logits = rng.normal(size=(60, size)).astype(np.float32)
    logits[:20, : UNKNOWN + 1] += 9
    logits[10:30] = logits[10:30].round() + 0.0  # ties, with no negative zero
    logits[40:, -3:] += 3
    best, words = jax.jit(likeliest_words, static_argnums=1)(logits, count)
    expected = UNKNOWN + 1 + np.argsort(-logits[:, UNKNOWN + 1 :], kind="stable")[:, :count]
    np.testing.assert_array_equal(words, expected)
    np.testing.assert_array_equal(best, np.take_along_axis(logits, expected, 1))
