"""METEOR's paraphrase table, cached as arrays of phrase hashes and mapped into memory."""

import gzip
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from jaxcap.files import replacing
from jaxcap.metrics.meteor.phrases import Hashes, Indices, hash_lines, locate

_FORMAT = 2  # changes with the file's layout or the hash

logger = logging.getLogger(__name__)


class Paraphrases(NamedTuple):
    """Each pair of the table is entered under both of its phrases."""

    phrases: Hashes  # sorted
    offsets: Indices  # where each phrase's entries start
    partners: Indices  # the other phrase of an entry
    ranks: Indices  # 2 * the pair's number, plus 1 under the phrase that the table lists first

    def lookup(self, phrases: Hashes) -> tuple[Hashes, Hashes, Indices]:
        """All the entries of `phrases`, as (phrase, partner, rank)."""
        places, found = locate(self.phrases, phrases)
        starts = self.offsets[places[found]]
        sizes = self.offsets[places[found] + 1] - starts
        rows = np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        return np.repeat(phrases[found], sizes), self.phrases[self.partners[rows]], self.ranks[rows]


def load_paraphrases(source: Path, cache: Path) -> Paraphrases:
    """The table in the file `source`. Of several jobs that find no cached form, one builds it."""
    path = cache / "meteor" / f"paraphrases-{_FORMAT}-{source.stat().st_size}.npy"
    if table := _map(path):
        return table
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not (table := _map(path)):
                logger.info("Indexing METEOR's paraphrase table, once, in %s", path.parent)
                table = _build(source)
                _save(table, path)
    except OSError as error:
        logger.warning("METEOR's index is not kept (%s). Set JAXCAP_CACHE to keep it.", error)
    return table or _build(source)


def _save(table: Paraphrases, path: Path) -> None:
    sizes = np.array([len(table.phrases), len(table.partners)], np.int32)
    with replacing(path) as file:
        np.save(file, np.concatenate([part.view(np.int32) for part in (sizes, *table)]))


def _map(path: Path) -> Paraphrases | None:
    """The cached table, or None if the file is missing or cut short."""
    try:
        data = np.asarray(np.load(path, mmap_mode="r"))
    except (OSError, EOFError, ValueError):
        return None
    phrases, entries = data[:2]
    hashes, *rest = np.split(data[2:], np.cumsum([2 * phrases, phrases + 1, entries]))
    return Paraphrases(hashes.view(np.uint64), *rest)


def _read(source: Path) -> Hashes:
    """The two phrases of each pair in turn. In the file, a line with a probability leads them."""
    with gzip.open(source) as file:
        blocks = iter(lambda: file.read(100_000) + file.readline(), b"")
        lines = np.concatenate([hash_lines(block)[0] for block in blocks])
    return lines.reshape(-1, 3)[:, 1:].flatten()


def _build(source: Path) -> Paraphrases:
    sides = _read(source)
    order = np.argsort(sides).astype(np.int32)
    sides = sides[order]
    first = np.append(True, sides[1:] != sides[:-1])
    numbers = np.empty_like(order)
    numbers[order] = np.cumsum(first, dtype=np.int32) - 1
    offsets = np.append(np.flatnonzero(first), len(sides)).astype(np.int32)
    # Flipping the last bit of a side's place gives the other side of the same pair.
    return Paraphrases(sides[first], offsets, numbers[order ^ 1], order ^ 1)
