"""METEOR's paraphrase table, cached as arrays of 64-bit phrase hashes and mapped into memory."""

import gzip
import logging
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

LONGEST_PHRASE = 7  # words
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FORMAT = 1

Hashes = NDArray[np.uint64]
Indices = NDArray[np.integer]

logger = logging.getLogger(__name__)


def word_hash(word: str) -> int:
    """The hash of a phrase of one word."""
    return xxh3_64_intdigest(word.encode())


class Spans(NamedTuple):
    """Runs of words in some sentences, one array element each."""

    sentence: Indices
    start: Indices
    length: Indices
    phrase: Hashes


def find_spans(sentences: Sequence[Sequence[str]], wanted: Hashes | None = None) -> Spans:
    """Every run of up to LONGEST_PHRASE words, or those whose hash is in the sorted `wanted`.

    They are ordered by sentence, then start, then length.
    """
    sizes = np.array([len(words) for words in sentences])
    hashes = np.fromiter(map(word_hash, chain.from_iterable(sentences)), np.uint64)
    sentence = np.repeat(np.arange(len(sizes)), sizes)
    start = np.arange(len(hashes)) - (np.cumsum(sizes) - sizes)[sentence]
    room = sizes[sentence] - start
    places, phrases = np.arange(len(hashes)), np.zeros_like(hashes)
    parts = []
    for length in range(1, LONGEST_PHRASE + 1):
        fits = room[places] >= length
        places = places[fits]
        phrases = phrases[fits] * _MULTIPLIER + hashes[places + length - 1]
        keep = slice(None) if wanted is None else _locate(wanted, phrases)[1]
        parts.append((places[keep], np.full(len(places[keep]), length), phrases[keep]))
    places, lengths, phrases = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(places, kind="stable")
    return Spans(sentence[places[order]], start[places[order]], lengths[order], phrases[order])


def _locate(known: Hashes, phrases: Hashes) -> tuple[Indices, NDArray[np.bool_]]:
    """The place of each phrase in the sorted `known`, and whether it is there at all."""
    places = np.searchsorted(known, phrases)
    found = places < len(known)
    found[found] = known[places[found]] == phrases[found]
    return places, found


class Paraphrases(NamedTuple):
    """Each line of the table is entered under both of its phrases."""

    phrases: Hashes  # sorted
    offsets: Indices  # where each phrase's entries start
    partners: Indices  # the other phrase of an entry
    ranks: Indices  # 2 * the line's number, plus 1 under the phrase that is the line's source

    def lookup(self, phrases: Hashes) -> tuple[Hashes, Hashes, Indices]:
        """All the entries of `phrases`, as (phrase, partner, rank)."""
        places, found = _locate(self.phrases, phrases)
        starts = self.offsets[places[found]]
        sizes = self.offsets[places[found] + 1] - starts
        rows = np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        return np.repeat(phrases[found], sizes), self.phrases[self.partners[rows]], self.ranks[rows]


def load_paraphrases(source: Path, cache: Path) -> Paraphrases:
    """Maps the cached form of the table `source`, building it first if `cache` lacks it."""
    path = cache / "meteor" / f"paraphrases-{_FORMAT}-{source.stat().st_size}.npy"
    if (table := _map(path)) is not None:
        return table
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if (table := _map(path)) is None:
            logger.info("Indexing METEOR's paraphrase table, once, in %s", path.parent)
            table = _build(source)
            partial = path.with_suffix(".partial")
            with partial.open("wb") as file:
                sizes = np.array([len(table.phrases), len(table.partners)], np.int32)
                np.save(file, np.concatenate([part.view(np.int32) for part in (sizes, *table)]))
            partial.replace(path)
    return table


def _map(path: Path) -> Paraphrases | None:
    """The cached table, or None if the file is missing or cut short."""
    try:
        data = np.asarray(np.load(path, mmap_mode="r"))
    except (FileNotFoundError, EOFError, ValueError):
        return None
    phrases, entries = data[:2]
    hashes, *rest = np.split(data[2:], np.cumsum([2 * phrases, phrases + 1, entries]))
    return Paraphrases(hashes.view(np.uint64), *rest)


def _blocks(source: Path) -> Iterator[list[bytes]]:
    """The file's lines in whole records of three: a probability, a phrase and its paraphrase."""
    rest = b""
    with gzip.open(source) as file:
        while block := file.read(1 << 20):
            lines = (rest + block).split(b"\n")
            whole = (len(lines) - 1) // 3 * 3
            rest = b"\n".join(lines[whole:])
            yield lines[:whole]


def _phrase_hashes(phrases: Sequence[bytes]) -> Hashes:
    """The hashes that `find_spans` gives to these phrases."""
    sizes = np.array([phrase.count(b" ") + 1 for phrase in phrases])
    words = np.fromiter(map(xxh3_64_intdigest, b" ".join(phrases).split(b" ")), np.uint64)
    ends = np.cumsum(sizes)
    following = np.repeat(ends, sizes) - np.arange(len(words)) - 1
    return np.add.reduceat(words * _MULTIPLIER ** following.astype(np.uint64), ends - sizes)


def _read(source: Path) -> tuple[Hashes, Indices]:
    """The distinct phrases' hashes, and each line's source and target in turn as their indices."""
    ids: dict[bytes, int] = defaultdict(count().__next__)
    sides = array("i")
    for lines in _blocks(source):
        del lines[::3]
        sides.extend(map(ids.__getitem__, lines))
    texts = iter(ids)
    batches = iter(lambda: list(islice(texts, 1 << 16)), [])
    return np.concatenate([_phrase_hashes(batch) for batch in batches]), np.asarray(sides)


def _build(source: Path) -> Paraphrases:
    hashes, sides = _read(source)
    phrases, renumbered = np.unique(hashes, return_inverse=True)
    sides = renumbered.astype(np.int32)[sides]
    # Flipping the last bit of a place in `sides` gives the other side of the same line.
    ranks = np.argsort(sides).astype(np.int32) ^ 1
    offsets = np.append(0, np.cumsum(np.bincount(sides))).astype(np.int32)
    return Paraphrases(phrases, offsets, sides[ranks], ranks)
