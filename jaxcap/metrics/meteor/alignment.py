"""METEOR's beam search for one alignment among the possible matches of two sentences.

The search is not optimal, and published scores depend on where it falls short. So its order of
candidates, its rounding and its tie-breaking are all kept.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

BEAM_SIZE = 40
EXACT, STEM, SYNONYM, PARAPHRASE = range(4)

# A path's cost is one integer that orders by most words matched, fewest chunks, least distance.
_CHUNK = 1 << 40
_WORD = 1 << 60
_CLOSED = -1
_cost = itemgetter(0)

# (cost, next free reference word, end of the open chunk in the prediction, bit mask of the
# prediction's used words, the chosen matches as a linked list)
_Path = tuple[int, int, int, int, Any]


class Match(NamedTuple):
    """Words of the reference and of the prediction that a stage pairs. Masks have a bit a word."""

    stage: int
    reference_start: int
    reference_length: int
    reference_mask: int
    start: int
    length: int
    mask: int


def align(candidates: Sequence[Sequence[Match]]) -> tuple[list[Match], int]:
    """Chooses from the matches that start at each reference word. Returns them and their chunks."""
    contested, reference_contested = _contested(candidates)
    paths: list[_Path] = [(0, 0, _CLOSED, 0, None)]
    for position, matches in enumerate(candidates):
        certain = (
            len(matches) == 1
            and not matches[0].mask & contested
            and not matches[0].reference_mask & reference_contested
        )
        paths = _advance(paths, position, matches, certain)
    cost, chain = min(((p[0] + _CHUNK * (p[2] != _CLOSED), p[4]) for p in paths), key=_cost)
    chosen = []
    while chain:
        match, chain = chain
        chosen.append(match)
    return chosen, cost % _WORD // _CHUNK


def _contested(candidates: Sequence[Sequence[Match]]) -> tuple[int, int]:
    """Masks of the prediction's and the reference's words that are in more than one match."""
    seen = twice = reference_seen = reference_twice = 0
    for matches in candidates:
        for match in matches:
            twice |= seen & match.mask
            seen |= match.mask
            reference_twice |= reference_seen & match.reference_mask
            reference_seen |= match.reference_mask
    return twice, reference_twice


def _advance(
    paths: list[_Path], position: int, matches: Sequence[Match], certain: bool
) -> list[_Path]:
    """Extends each path by each match that it can take and, unless that is certain, by none."""
    options = [
        (m.mask, m.start, m.start + m.length, position + m.reference_length, _gain(m), m)
        for m in matches
    ]
    extended: list[_Path] = []
    cutoff = _WORD  # a full beam of paths costs no more than this
    for path in paths:
        if len(extended) > 2 * BEAM_SIZE:
            cutoff = _prune(extended)[-1][0]
        cost, free, end, used, chain = path
        if position < free:
            extended.append(path)
            continue
        for mask, start, stop, after, gain, match in options:
            if used & mask:
                continue
            total = cost - gain if end in (start, _CLOSED) else cost - gain + _CHUNK
            if total < cutoff:
                extended.append((total, after, stop, used | mask, (match, chain)))
            # METEOR charges a match's distance to the options after it, not to the match itself.
            cost += abs(position - start)
        if not certain:
            extended.append((cost if end == _CLOSED else cost + _CHUNK, 0, _CLOSED, used, chain))
    return _prune(extended)


def _prune(paths: list[_Path]) -> list[_Path]:
    """Keeps the beam's cheapest paths, in place. The earlier of two that cost the same leads."""
    paths.sort(key=_cost)
    del paths[BEAM_SIZE:]
    return paths


def _gain(match: Match) -> int:
    """An inexact match counts half its words on each side, rounded down."""
    if match.stage == EXACT:
        return 2 * _WORD
    return (match.length // 2 + match.reference_length // 2) * _WORD
