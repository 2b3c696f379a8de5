"""BLEU and CIDEr-D, which share one count of the references' n-grams."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import count, repeat

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.helpers import extract_all_word_ngrams

ORDERS = 4
CIDER_SIGMA = 6.0
# The toolkit's smoothing: added to each count of matches, and to each count of n-grams.
_TINY, _SMALL = 1e-15, 1e-9

Floats = NDArray[np.float64]


class _Counts:
    """One row for each distinct n-gram of each sentence."""

    def __init__(self, sentences: Sequence[str], ids: dict[tuple[str, ...], int], add: bool):
        """`ids` numbers the n-grams. Unless `add` is set, those that it lacks get -1."""
        grams, counts, orders = array("i"), array("i"), array("b")
        sizes, lengths = [], []
        for sentence in sentences:
            found, length = extract_all_word_ngrams(sentence, 1, ORDERS)
            grams.extend(map(ids.__getitem__, found) if add else map(ids.get, found, repeat(-1)))
            counts.extend(found.values())
            orders.extend(map(len, found))
            sizes.append(len(found))
            lengths.append(length)
        self.gram, self.count = np.asarray(grams), np.asarray(counts)
        self.length = np.array(lengths)
        self.sentence = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        self.cell = self.sentence * ORDERS + (np.asarray(orders) - 1)

    def total(self, values: NDArray, rows: NDArray | slice = slice(None)) -> Floats:
        """Sums the values of `rows` into [sentences, ORDERS]."""
        sums = np.bincount(self.cell[rows], values, len(self.length) * ORDERS)
        return sums.reshape(-1, ORDERS).astype(np.float64)


class NgramReferences:
    """The references of some items, counted once. Sentences are tokens joined by spaces."""

    def __init__(self, references: Sequence[Sequence[str]]):
        self._ids: dict[tuple[str, ...], int] = defaultdict(count().__next__)
        self._counts = _Counts([text for item in references for text in item], self._ids, add=True)
        self._sizes = np.array([len(item) for item in references])
        self._item = np.repeat(np.arange(len(references)), self._sizes)
        # A pair is an item and an n-gram of its references. A last one stands for all others.
        keys = self._item[self._counts.sentence] * len(self._ids) + self._counts.gram
        pairs, self._pair = np.unique(keys, return_inverse=True)
        self._pairs = np.append(pairs, np.iinfo(np.int64).max)
        self._most = np.zeros(len(self._pairs), np.int32)
        np.maximum.at(self._most, self._pair, self._counts.count)
        items_with = np.bincount(pairs % max(len(self._ids), 1), minlength=len(self._ids) + 1)
        self._idf = np.log(len(references)) - np.log(np.maximum(items_with, 1))
        self._norm = self._norms(self._counts)

    def _norms(self, counts: _Counts) -> Floats:
        return np.sqrt(counts.total((counts.count * self._idf[counts.gram]) ** 2))

    def statistics(self, predictions: Sequence[str]) -> tuple[Floats, Floats]:
        """For one prediction an item: BLEU's statistics [items, 10] and CIDEr-D [items]."""
        counts = _Counts(predictions, self._ids, add=False)
        keys = counts.sentence.astype(np.int64) * len(self._ids) + counts.gram
        pair = np.searchsorted(self._pairs, keys)
        pair[(self._pairs[pair] != keys) | (counts.gram < 0)] = -1
        return self._bleu(counts, pair), self._cider(counts, pair)

    def _bleu(self, counts: _Counts, pair: NDArray) -> Floats:
        correct = counts.total(np.minimum(counts.count, self._most[pair]))
        guessed = np.maximum(counts.length[:, None] - np.arange(ORDERS), 0)
        lengths = self._counts.length
        # The reference closest in length counts, and the shorter of two that are as close.
        order = np.lexsort((lengths, abs(lengths - counts.length[self._item]), self._item))
        closest = lengths[order[np.cumsum(self._sizes) - self._sizes]]
        return np.column_stack([correct, guessed, counts.length, closest])

    def _cider(self, counts: _Counts, pair: NDArray) -> Floats:
        references = self._counts
        predicted = np.zeros(len(self._pairs), np.int32)
        predicted[pair] = counts.count
        rows = np.flatnonzero(predicted[self._pair])
        clipped = np.minimum(predicted[self._pair[rows]], references.count[rows])
        weights = references.count[rows] * self._idf[references.gram[rows]] ** 2
        norms = self._norm * self._norms(counts)[self._item]
        cosine = references.total(clipped * weights, rows) / np.where(norms == 0, 1, norms)
        # The toolkit measures a length in bigrams.
        gap = np.maximum(references.length, 1) - np.maximum(counts.length, 1)[self._item]
        similarity = cosine.mean(axis=1) * np.exp(-(gap**2) / (2 * CIDER_SIGMA**2))
        return 10 * np.bincount(self._item, similarity) / self._sizes


def bleu(statistics: Floats) -> Floats:
    """BLEU-1 to 4 [..., 4] from the statistics [..., 10] of one item or the sum of many."""
    correct, guessed, length, wanted = np.split(statistics, [4, 8, 9], axis=-1)
    precisions = np.cumprod((correct + _TINY) / (guessed + _SMALL), axis=-1)
    brevity = np.exp(np.minimum(0, 1 - (wanted + _SMALL) / (length + _TINY)))
    return precisions ** (1 / np.arange(1, ORDERS + 1)) * brevity
