"""Scores predictions against references exactly as the COCO caption toolkit does."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from unicodedata import is_normalized

import numpy as np
from xxhash import xxh3_64

from jaxcap.cache import cache_root
from jaxcap.errors import UserError, listing
from jaxcap.metrics.meteor.lexicon import data_folder
from jaxcap.metrics.meteor.scoring import MeteorReferences
from jaxcap.metrics.ngrams import Floats, NgramReferences
from jaxcap.metrics.result import Result, paired_test
from jaxcap.metrics.rouge import rouge_l
from jaxcap.metrics.tokenizer import has_cjk, tokenize

__all__ = ["ALL", "Result", "Scorer", "paired_test"]

ALL = ("bleu", "meteor", "rouge_l", "cider")
# METEOR's search grows with the product of two captions' lengths.
MOST_CHARACTERS = 5000
MOST_TOKENS = 1000


def _tokenized(key: str, caption: str, role: str) -> str:
    """A caption's tokens, joined by spaces."""
    if len(caption) <= MOST_CHARACTERS and len(tokens := tokenize(caption)) <= MOST_TOKENS:
        return " ".join(tokens)
    raise UserError(
        f"The {role} for id {key} is too long to score: the limits are {MOST_TOKENS:,} tokens and "
        f"{MOST_CHARACTERS:,} characters. Shorten it."
    )


class _Items:
    """The references of the items that are scored. CIDEr's weights come from these alone."""

    def __init__(self, keys: tuple[str, ...], references: Mapping[str, Sequence[str]]):
        self.keys = keys
        self.sentences = [
            [_tokenized(key, caption, "reference") for caption in references[key]] for key in keys
        ]
        self.cjk = sum(has_cjk(text) for item in self.sentences for text in item)
        self.count = sum(map(len, self.sentences))

    @cached_property
    def ngrams(self) -> NgramReferences:
        return NgramReferences(self.sentences)

    @cached_property
    def digest(self) -> str:
        """Depends on the tokens and their grouping into items, not on ids or order."""
        items = sorted("\t".join(sorted(item)) for item in self.sentences)
        return xxh3_64("\n".join(items).encode()).hexdigest()[:8]


class Scorer:
    """Holds references by item key, prepared once for as long as the same items are scored.

    `metrics` are names from ALL. METEOR is left out, with a note, unless `language` is English.
    """

    def __init__(
        self,
        references: Mapping[str, Sequence[str]],
        metrics: Sequence[str] = ALL,
        cache_dir: str | Path | None = None,
        language: str = "en",
    ):
        if not metrics or not set(metrics) <= set(ALL):
            raise UserError(
                f"Choose metrics from {listing(ALL)}; got {listing(metrics) or 'none'}."
            )
        self._references = {key: captions for key, captions in references.items() if captions}
        self._metrics = [metric for metric in ALL if metric in metrics]
        self._cache_dir = cache_dir
        self._language = language
        self._items: _Items | None = None

    def score(self, predictions: Mapping[str, str]) -> Result:
        """Scores one caption for each of some or all of the items."""
        items = self._prepare(predictions)
        sentences = [_tokenized(key, predictions[key], "prediction") for key in items.keys]
        notes = self._notes(items, sentences)
        statistics: dict[str, Floats] = {}
        if "bleu" in self._metrics or "cider" in self._metrics:
            statistics["bleu"], cider = items.ngrams.statistics(sentences)
            statistics["cider"] = cider[:, None]
        if "rouge_l" in self._metrics:
            statistics["rouge_l"] = np.array([*map(rouge_l, sentences, items.sentences)])[:, None]
        if "meteor" in self._metrics:
            try:
                statistics["meteor"] = self._meteor(items).statistics(sentences)
            except _NoMeteor as reason:
                notes.append(f"METEOR is left out: {reason}")
        tokenizer = "ptb+cjk-characters" if items.cjk else "ptb"
        return Result(
            ids=items.keys,
            statistics={name: statistics[name] for name in self._metrics if name in statistics},
            items_total=len(self._references),
            signature=f"toolkit:pycocoevalcap-1.2|tokens:{tokenizer}|items:{len(items.keys)}"
            f"|references:{items.count}|digest:{items.digest}",
            captions=_facts(sentences),
            notes=tuple(notes),
        )

    def _prepare(self, predictions: Mapping[str, str]) -> _Items:
        if not predictions:
            raise UserError("There are no predictions to score.")
        if unknown := [key for key in predictions if key not in self._references]:
            raise UserError(
                f"No reference for the predicted ids {listing(unknown)}. The references' ids look "
                f"like {listing(list(self._references)[:3]) or 'nothing: there are none'}. "
                "Give the references of the same split, or remove these predictions."
            )
        keys = tuple(sorted(predictions))
        if self._items is None or self._items.keys != keys:
            self._items = _Items(keys, self._references)
        return self._items

    def _meteor(self, items: _Items) -> MeteorReferences:
        english = self._language.lower().replace("_", "-").split("-")[0] in ("en", "eng", "english")
        if not english or 2 * items.cjk > items.count:
            raise _NoMeteor("it is for English, and these references are not.")
        if (folder := data_folder()) is None:
            raise _NoMeteor(
                "its word lists come from the pycocoevalcap package, which is not installed. "
                "Run `pip install pycocoevalcap`; Java is not needed."
            )
        references = dict(zip(items.keys, items.sentences, strict=True))
        return MeteorReferences(references, folder, cache_root(self._cache_dir))

    def _notes(self, items: _Items, sentences: list[str]) -> list[str]:
        notes = []
        if len(items.keys) < len(self._references):
            notes.append(
                f"Only {len(items.keys):,} of {len(self._references):,} items have a prediction. "
                "As in the COCO toolkit, the others are ignored, also in CIDEr's word weights."
            )
        if len(items.keys) == 1 and "cider" in self._metrics:
            notes.append(
                "CIDEr is always 0 for a single item: it weighs a phrase by how rare it is among "
                "the items scored, and with one item no phrase is rare."
            )
        if empty := [key for key, text in zip(items.keys, sentences, strict=True) if not text]:
            notes.append(f"Predictions with no words are scored as empty: {listing(empty)}.")
        pairs = zip(items.keys, items.sentences, strict=True)
        if blank := [key for key, texts in pairs if not all(texts)]:
            notes.append(f"References with no words count as references: {listing(blank)}.")
        if split := [
            key
            for key, text, texts in zip(items.keys, sentences, items.sentences, strict=True)
            if not is_normalized("NFC", " ".join([text, *texts]))
        ]:
            notes.append(
                f"Captions of {listing(split)} write accents as separate characters. As in the "
                "COCO toolkit, these never match composed ones: convert both files to Unicode NFC."
            )
        return notes


class _NoMeteor(Exception):
    """Why METEOR cannot be computed. The other metrics still can."""


def _facts(sentences: list[str]) -> dict[str, float]:
    words = [word for sentence in sentences if sentence for word in sentence.split(" ")]
    return {
        "mean_length": len(words) / len(sentences),
        "distinct_share": len(set(sentences)) / len(sentences),
        "vocabulary": len(set(words)),
    }
