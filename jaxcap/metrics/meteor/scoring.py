"""METEOR's statistics for each item's best reference, and the score that they give."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxcap.errors import UserError
from jaxcap.metrics.meteor.alignment import EXACT, PARAPHRASE, SYNONYM, Match, align
from jaxcap.metrics.meteor.lexicon import load_lexicon
from jaxcap.metrics.meteor.matching import Matcher, Partners, Span, candidates
from jaxcap.metrics.meteor.normalize import meteor_words
from jaxcap.metrics.meteor.paraphrases import load_paraphrases

# METEOR 1.5's parameters for English, tuned for ranking.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
STAGE_WEIGHTS = (1.0, 0.6, 0.8, 0.6)
# The search takes time for each way to match a phrase: n * n ways for one word said n times.
MOST_MATCHES = 50_000
_BLOCK = 500  # items matched together; bounds the memory


class Statistics(NamedTuple):
    """What adds up over items. The first four weigh each word by its class and its stage."""

    matched: float
    length: float
    reference_matched: float
    reference_length: float
    matched_words: float  # the mean of the two sides
    chunks: float  # 0 when all the words match in one chunk

    def score(self) -> float:
        if not self.matched:
            return 0.0
        precision = self.matched / self.length
        recall = self.reference_matched / self.reference_length
        penalty = GAMMA * (self.chunks / self.matched_words) ** BETA
        return (1 - penalty) / ((1 - ALPHA) / precision + ALPHA / recall)


def meteor(statistics: NDArray[np.float64]) -> NDArray[np.float64]:
    """METEOR [rows] from the statistics [rows, 6] of single items or of sums over items."""
    return np.array([Statistics(*row).score() for row in statistics.tolist()])


class _Sentence:
    """Words, with a bit mask of the function words among them."""

    __slots__ = ("function", "length", "words")

    def __init__(self, words: list[str], function_words: frozenset[str]):
        self.words = words
        self.function = sum([1 << i for i, word in enumerate(words) if word in function_words])
        self.length = self.weigh((1 << len(words)) - 1)

    def weigh(self, mask: int) -> float:
        """The weight of the words in `mask`: DELTA for a content word, the rest for the others."""
        return DELTA * mask.bit_count() + (1 - 2 * DELTA) * (mask & self.function).bit_count()


class MeteorReferences:
    """The references of some items, by key. Sentences are tokens joined by spaces."""

    def __init__(self, references: Mapping[str, Sequence[str]], folder: Path, cache: Path):
        self._lexicon = load_lexicon(folder)
        self._paraphrases = load_paraphrases(folder / "data" / "paraphrase-en.gz", cache)
        self._references = references

    def _sentence(self, text: str) -> _Sentence:
        words = meteor_words(text, self._lexicon.abbreviations)
        return _Sentence(words, self._lexicon.function_words)

    def statistics(self, predictions: Sequence[str]) -> NDArray[np.float64]:
        """The statistics [items, 6] of one prediction an item."""
        rows: list[Statistics] = []
        keys = list(self._references)
        for start in range(0, len(predictions), _BLOCK):
            block = slice(start, start + _BLOCK)
            rows += self._block(keys[block], predictions[block])
        return np.array(rows, np.float64)

    def _block(self, keys: Sequence[str], texts: Sequence[str]) -> Iterator[Statistics]:
        predictions = [self._sentence(text) for text in texts]
        distinct = (dict.fromkeys(self._references[key]) for key in keys)
        items = [[self._sentence(text) for text in item] for item in distinct]
        matcher = Matcher(
            [prediction.words for prediction in predictions],
            [reference.words for item in items for reference in item],
            self._lexicon,
            self._paraphrases,
        )
        for key, prediction, references in zip(keys, predictions, items, strict=True):
            spans = list(islice(matcher.reference_spans, len(references)))
            partners = matcher.partners(next(matcher.prediction_spans), spans)
            _check_size(key, spans, partners)
            yield _best(prediction, references, spans, partners)


def _check_size(key: str, spans: list[list[Span]], partners: Partners) -> None:
    if max(map(len, partners.values()), default=0) * max(map(len, spans)) <= MOST_MATCHES:
        return
    ways = max(sum(len(partners.get(span[2], ())) for span in each) for each in spans)
    if ways > MOST_MATCHES:
        raise UserError(
            f"The captions of id {key} repeat too much for METEOR: their words match in {ways:,} "
            f"ways, and the limit is {MOST_MATCHES:,}. Shorten them, or leave METEOR out with "
            "--metrics bleu rouge_l cider."
        )


def _best(
    prediction: _Sentence, references: list[_Sentence], spans: list[list[Span]], partners: Partners
) -> Statistics:
    """The statistics of the first reference with the highest score.

    Aligning is the costly part, so a reference whose ceiling is below the best score is skipped.
    """
    reach = {phrase: _reach(matches) for phrase, matches in partners.items()}
    ceilings = [_ceiling(prediction, *pair, reach) for pair in zip(references, spans, strict=True)]
    tried = []
    highest = 0.0
    for index in sorted(range(len(references)), key=ceilings.__getitem__, reverse=True):
        if ceilings[index] < highest - 1e-9:
            break
        reference = references[index]
        last = EXACT if reference.words == prediction.words else PARAPHRASE
        matches, chunks = align(candidates(spans[index], len(reference.words), partners, last))
        statistics = _statistics(prediction, reference, matches, chunks)
        score = statistics.score()
        highest = max(highest, score)
        tried.append((-round(score, 12), index, statistics))
    return min(tried)[2]


def _reach(matches: list[tuple[int, int, int, int]]) -> tuple[int, int]:
    """Masks of the prediction's words that a phrase matches exactly, and at any stage."""
    exact = covered = 0
    for stage, _, start, length in matches:
        covered |= ((1 << length) - 1) << start
        if stage == EXACT:
            exact |= 1 << start
    return exact, covered


def _ceiling(
    prediction: _Sentence,
    reference: _Sentence,
    spans: list[Span],
    reach: dict[int, tuple[int, int]],
) -> float:
    """A score that no alignment beats: each word that can match does, in the fewest chunks."""
    exact = covered = reference_exact = reference_covered = 0
    for start, length, phrase in spans:
        if phrase in reach:
            exactly, somehow = reach[phrase]
            covered |= somehow
            reference_covered |= ((1 << length) - 1) << start
            if exactly:
                exact |= exactly
                reference_exact |= 1 << start
    words = covered.bit_count() + reference_covered.bit_count()
    inexact = STAGE_WEIGHTS[SYNONYM]
    return Statistics(
        inexact * prediction.weigh(covered) + (1 - inexact) * prediction.weigh(exact),
        prediction.length,
        inexact * reference.weigh(reference_covered)
        + (1 - inexact) * reference.weigh(reference_exact),
        reference.length,
        words / 2,
        words < len(prediction.words) + len(reference.words),
    ).score()


def _statistics(
    prediction: _Sentence, reference: _Sentence, matches: list[Match], chunks: int
) -> Statistics:
    matched = reference_matched = 0.0
    words = 0
    for match in matches:
        matched += STAGE_WEIGHTS[match.stage] * prediction.weigh(match.mask)
        reference_matched += STAGE_WEIGHTS[match.stage] * reference.weigh(match.reference_mask)
        words += match.length + match.reference_length
    if chunks == 1 and words == len(prediction.words) + len(reference.words):
        chunks = 0
    return Statistics(
        matched, prediction.length, reference_matched, reference.length, words / 2, chunks
    )
