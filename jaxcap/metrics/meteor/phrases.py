"""64-bit hashes of phrases, made so that NumPy computes millions at once.

A phrase's hash is the sum of `byte * BASE ** place` over its words, each followed by a space. So it
follows from its words' hashes, and the phrases of a sentence never have to be built as strings.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LONGEST_PHRASE = 7  # words, in METEOR's table
_BASE = np.uint64(0x9E3779B97F4A7C15)
_INVERSE = np.uint64(pow(int(_BASE), -1, 2**64))

Hashes = NDArray[np.uint64]
Indices = NDArray[np.integer]


class Spans(NamedTuple):
    """Runs of words in some sentences, one array element each."""

    sentence: Indices
    start: Indices
    length: Indices
    phrase: Hashes


@lru_cache(maxsize=2)
def _powers(bits: int) -> Hashes:
    return _BASE ** np.arange(1 << bits, dtype=np.uint64)


def hash_lines(text: bytes) -> tuple[Hashes, Hashes]:
    """For each line, which must end in a line feed: its hash, and its size in bytes."""
    bounds = np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1)
    codes = np.frombuffer(text.replace(b"\n", b" "), np.uint8)
    terms = codes * _powers(max(len(codes).bit_length(), 17))[: len(codes)]
    hashes = np.add.reduceat(terms, bounds[:-1]) * _INVERSE ** bounds[:-1].astype(np.uint64)
    return hashes, np.diff(bounds).astype(np.uint64)


def hash_words(words: Iterable[str]) -> tuple[Hashes, Hashes]:
    """For each word: its hash as a phrase, and its size in bytes."""
    return hash_lines("\n".join([*words, ""]).encode())


def find_spans(sentences: Sequence[Sequence[str]], wanted: Hashes | None = None) -> Spans:
    """Every run of up to LONGEST_PHRASE words, or those whose hash is in the sorted `wanted`.

    They are ordered by sentence, then start, then length.
    """
    sizes = np.array([len(words) for words in sentences])
    hashes, word_sizes = hash_words(chain.from_iterable(sentences))
    shifts = _BASE**word_sizes
    sentence = np.repeat(np.arange(len(sizes)), sizes)
    start = np.arange(len(hashes)) - (np.cumsum(sizes) - sizes)[sentence]
    # Runs grow to the left from their last word.
    places, phrases = np.arange(len(hashes)), hashes
    parts = []
    for length in range(1, LONGEST_PHRASE + 1):
        keep = slice(None) if wanted is None else locate(wanted, phrases)[1]
        parts.append((places[keep], np.full(len(places[keep]), length), phrases[keep]))
        grows = start[places] > 0
        places = places[grows] - 1
        phrases = hashes[places] + shifts[places] * phrases[grows]
    places, lengths, phrases = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(places, kind="stable")
    return Spans(sentence[places[order]], start[places[order]], lengths[order], phrases[order])


def locate(known: Hashes, phrases: Hashes) -> tuple[Indices, NDArray[np.bool_]]:
    """The place of each phrase in the sorted `known`, and whether it is there at all."""
    places = np.searchsorted(known, phrases)
    found = places < len(known)
    found[found] = known[places[found]] == phrases[found]
    return places, found
