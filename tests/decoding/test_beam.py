"""Search on random Markov chains, whose next word depends on the last two."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcap.batch import END, PAD, START, UNKNOWN
from jaxcap.decoding.beam import beam_search

SIZE, LENGTH, ITEMS = 7, 3, 40
WORDS = range(UNKNOWN + 1, SIZE)


def chains(seed):
    logits = 2 * np.random.default_rng(seed).normal(size=(ITEMS, SIZE, SIZE, SIZE))
    return (logits - np.log(np.exp(logits).sum(-1, keepdims=True))).astype(np.float32)


@partial(jax.jit, static_argnums=(1, 2))
def search(tables, beams, penalty):
    def step(before, last):
        return tables[jnp.arange(len(tables))[:, None], before, last], last

    state = jnp.full((len(tables), beams), PAD)
    return beam_search(step, state, max_length=LENGTH, length_penalty=penalty)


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
