from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcap.batch import END, PAD, UNKNOWN
from jaxcap.config import TextConfig
from jaxcap.data.batches import Batches, Layout
from jaxcap.data.corpus import Captions
from jaxcap.data.vocabulary import SPECIALS, Vocabulary
from jaxcap.errors import UserError


def corpus(counts):
    """Each caption repeats a word of its own, 1 to 5 times."""
    items = [[[f"{i}.{c}"] * (1 + (i + c) % 5) for c in range(n)] for i, n in enumerate(counts)]
    vocabulary = Vocabulary.count((c for item in items for c in item), TextConfig())
    return Captions(items, vocabulary), vocabulary


COUNTS = st.lists(st.integers(1, 7), min_size=1, max_size=12)


@given(COUNTS, st.integers(1, 20), st.integers(1, 5), st.integers(1, 4))
def test_an_epoch_gives_every_caption_once_with_its_item(counts, size, k, shards):
    captions, vocabulary = corpus(counts)
    batches, seen = Batches(captions, Layout(size, k, 6, shards, one_pass=True)), Counter()
    for step in range(batches.steps(1)):
        batch = batches[step]
        for item, row in zip(batch.items, batch.targets, strict=True):
            words = vocabulary.decode(first for first in row[:, 0] if first != PAD)
            assert all(word.startswith(f"{item}.") for word in words)
            seen.update(words)
        for shard, places in zip(batch.targets.reshape(shards, -1), batch.real, strict=True):
            assert places[places < len(shard)].tolist() == np.flatnonzero(shard).tolist()
    assert seen == Counter(vocabulary.words[len(SPECIALS) :])


@given(COUNTS, st.integers(1, 20), st.integers(2, 4), st.integers(0, 500))
def test_a_batch_is_the_same_on_any_number_of_devices(counts, size, shards, step):
    captions, _ = corpus(counts)
    one, many = (Batches(captions, Layout(size, 2, 6, n))[step] for n in (1, shards))
    rows = len(one.items)
    for field in ("items", "targets", "key"):
        np.testing.assert_array_equal(getattr(many, field)[:rows], getattr(one, field))
    assert not many.targets[rows:].any()


def test_epochs_and_seeds_differ_and_k_falls_to_what_the_data_has():
    captions, _ = corpus([2] * 10)
    batches, other = (Batches(captions, Layout(20, 5, 6, seed=(seed,))) for seed in (0, 1))
    assert batches[0].targets.shape[:2] == (10, 2)
    assert batches[0].items.tolist() not in (batches[1].items.tolist(), other[0].items.tolist())
    assert [int(batch.epoch) for batch in batches.read(range(2, 4), None)] == [2, 3]


def test_a_cut_caption_gets_no_end_token_and_a_rare_word_is_unknown():
    vocabulary = Vocabulary.count([["a", "a", "b"]], TextConfig(min_count=2))
    captions = Captions([[["a"], ["a", "b"], ["a", "a", "a"]]], vocabulary)
    expected = [[4, END, PAD], [4, UNKNOWN, END], [4, 4, PAD], [PAD] * 3]
    assert captions.targets(np.array([0, 1, 2, -1]), 2).tolist() == expected


def test_a_vocabulary_with_no_words_is_refused():
    with pytest.raises(UserError, match="min_count"):
        Vocabulary.count([["a"]], TextConfig(min_count=2))
