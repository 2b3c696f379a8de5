"""A split's items with their features, and its captions as tokens."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count, pairwise

import numpy as np
from jaxtyping import Int

from jaxcap.batch import END, PAD, UNKNOWN, Features
from jaxcap.data.captions import Item
from jaxcap.data.streams import StreamTable
from jaxcap.data.vocabulary import Vocabulary


@dataclass(frozen=True)
class Part:
    """The usable items of a split."""

    items: list[Item]
    streams: dict[str, StreamTable]

    def __len__(self) -> int:
        return len(self.items)

    def features(self, items: Int[np.ndarray, " items"]) -> Features:
        return {name: table.gather(items) for name, table in self.streams.items()}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one token of each stream."""
        return {name: s.values.shape[2:] for name, s in self.features(np.arange(1)).items()}


class Captions:
    """Every caption's tokens end to end, in the order of the items."""

    def __init__(self, items: Sequence[Sequence[Sequence[str]]], vocabulary: Vocabulary) -> None:
        """`items` holds the words of each caption of each item."""
        captions = list(chain.from_iterable(items))
        self.counts = np.array([len(item) for item in items])
        self.lengths = np.array([len(caption) for caption in captions])
        self.starts = np.concatenate([[0], self.lengths.cumsum()])
        # Each word outside the vocabulary gets a number of its own, past the vocabulary's.
        numbers = defaultdict(count(len(vocabulary.words)).__next__, vocabulary.tokens)
        self.spelled = np.fromiter(
            map(numbers.__getitem__, chain.from_iterable(captions)), np.int32
        )
        known = np.where(self.spelled < len(vocabulary.words), self.spelled, UNKNOWN)
        self.tokens = np.append(known, np.int32(PAD)).astype(np.int32)

    def by_item(self) -> list[Int[np.ndarray, " _"]]:
        edges = self.starts[np.concatenate([[0], self.counts.cumsum()])]
        return [self.tokens[start:end] for start, end in pairwise(edges)]

    def targets(
        self, captions: Int[np.ndarray, "*rows"], max_length: int
    ) -> Int[np.ndarray, "*rows max_length+1"]:
        """Words and `END`. A cut caption gets no `END`, and the index -1 gives filler."""
        lengths = np.where(captions >= 0, self.lengths[captions], -1)[..., None]
        time = np.arange(max_length + 1)
        words = self.tokens.take(self.starts[captions][..., None] + time, mode="clip")
        after = np.where(time == lengths, END, PAD)
        return np.where(time < np.minimum(lengths, max_length), words, after).astype(np.int32)
