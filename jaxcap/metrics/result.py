"""Scores, their intervals and paired tests, all derived from each item's statistics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from tabulate import tabulate

from jaxcap.errors import UserError, listing
from jaxcap.metrics.meteor.scoring import meteor
from jaxcap.metrics.ngrams import Floats, bleu

RESAMPLES = 1000
LABELS = {
    **{f"bleu_{order}": f"BLEU-{order}" for order in (1, 2, 3, 4)},
    **{"meteor": "METEOR", "rouge_l": "ROUGE-L", "cider": "CIDEr"},
}
_BATCH = 50  # resamples drawn together; bounds the memory


def _reduce(sums: Mapping[str, Floats], items: int) -> dict[str, Floats]:
    """Each score [rows], from rows that each hold the summed statistics of `items` items."""
    scores: dict[str, Floats] = {}
    for metric, rows in sums.items():
        if metric == "bleu":
            scores |= {f"bleu_{n}": column for n, column in enumerate(bleu(rows).T, 1)}
        else:
            scores[metric] = meteor(rows) if metric == "meteor" else rows[:, 0] / items
    return scores


def _weighted(result: "Result", weights: Floats) -> dict[str, Floats]:
    """The statistics summed with each row of `weights` [rows, items]."""
    return {metric: weights @ rows for metric, rows in result.statistics.items()}


def _bootstrap(result: "Result") -> dict[str, Floats]:
    """Each score [RESAMPLES] on items drawn with replacement. Equal sizes get equal draws."""
    items, generator = len(result.ids), np.random.default_rng(0)
    batches = []
    for _ in range(RESAMPLES // _BATCH):
        draws = generator.integers(items, size=(_BATCH, items))
        weights = np.array([np.bincount(row, minlength=items) for row in draws], np.float64)
        batches.append(_reduce(_weighted(result, weights), items))
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def _interval(samples: Floats) -> tuple[float, float]:
    low, high = np.percentile(samples, [2.5, 97.5])
    return float(low), float(high)


@dataclass(frozen=True, eq=False, repr=False)
class Result(Mapping[str, float]):
    """The scores of one set of predictions by key, on the COCO toolkit's scale."""

    ids: tuple[str, ...]  # the items scored, sorted
    statistics: Mapping[str, Floats]  # metric -> [items, columns]
    items_total: int
    signature: str
    captions: Mapping[str, float]  # mean_length, distinct_share, vocabulary
    notes: tuple[str, ...]

    @cached_property
    def scores(self) -> dict[str, float]:
        """The corpus scores."""
        sums = _weighted(self, np.ones((1, len(self.ids))))
        return {key: float(value[0]) for key, value in _reduce(sums, len(self.ids)).items()}

    def __getitem__(self, key: str) -> float:
        return self.scores[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"Result({self.scores})"

    def per_item(self) -> dict[str, dict[str, float]]:
        """Item -> score key -> that item's own score."""
        columns = {key: value.tolist() for key, value in _reduce(self.statistics, 1).items()}
        rows = zip(self.ids, *columns.values(), strict=True)
        return {item: dict(zip(columns, values, strict=True)) for item, *values in rows}

    @cached_property
    def _samples(self) -> dict[str, Floats]:
        return _bootstrap(self)

    def intervals(self) -> dict[str, tuple[float, float]]:
        """95% percentile bootstrap intervals over items. The same input gives the same ones."""
        return {key: _interval(samples) for key, samples in self._samples.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            **self.scores,
            "items_scored": len(self.ids),
            "items_total": self.items_total,
            "signature": self.signature,
            "intervals": {key: list(pair) for key, pair in self.intervals().items()},
            "captions": dict(self.captions),
            "notes": list(self.notes),
        }

    def table(self) -> str:
        """The scores times 100, with the facts about the captions, the signature and the notes."""
        rows = [
            (LABELS[key], f"{100 * self.scores[key]:.1f}", f"{100 * low:.1f} to {100 * high:.1f}")
            for key, (low, high) in self.intervals().items()
        ]
        facts = self.captions
        lines = [
            _tabulate(rows, ("Metric", "Score", "95% interval")),
            "",
            f"Scored {len(self.ids):,} of {self.items_total:,} items.",
            f"Captions: mean length {facts['mean_length']:.1f}, "
            f"{facts['distinct_share']:.1%} distinct, vocabulary {facts['vocabulary']:,}.",
            f"Signature: {self.signature}",
        ]
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])


def _tabulate(rows: list[Any], headers: tuple[str, ...]) -> str:
    align = ("left", *["right"] * (len(headers) - 1))
    return tabulate(rows, headers, disable_numparse=True, colalign=align)


@dataclass(frozen=True)
class Difference:
    """One score of a system beside a baseline's."""

    score: float
    baseline: float
    difference: float
    interval: tuple[float, float]  # of the difference, 95%
    p_value: float  # two-sided


def _swapped(result: Result, baseline: Result) -> Iterator[dict[str, Floats]]:
    """Batches of score differences after swapping the two systems' captions on random items."""
    items, generator = len(result.ids), np.random.default_rng(0)
    for _ in range(RESAMPLES // _BATCH):
        swap = generator.integers(2, size=(_BATCH, items)).astype(np.float64)
        sides = []
        for weights in (swap, 1 - swap):
            ours, theirs = _weighted(result, weights), _weighted(baseline, 1 - weights)
            sides.append(_reduce({name: ours[name] + theirs[name] for name in ours}, items))
        yield {key: sides[0][key] - sides[1][key] for key in sides[0]}


def paired_test(result: Result, baseline: Result) -> dict[str, Difference]:
    """Compares two systems on the same items and references.

    The interval is a paired bootstrap, and the p-value comes from approximate randomisation.
    """
    if unpaired := sorted(set(result.ids) ^ set(baseline.ids)):
        raise UserError(
            f"A paired test needs predictions for the same items, but only one side has "
            f"{listing(unpaired)}. Add the missing predictions, or remove these."
        )
    if result.signature != baseline.signature or result.keys() != baseline.keys():
        raise UserError(
            "A paired test needs both sides scored with the same references and metrics, but the "
            f"signatures are {result.signature} and {baseline.signature}."
        )
    batches = list(_swapped(result, baseline))
    differences = {}
    for key, score in result.scores.items():
        observed = score - baseline[key]
        as_large = sum(int((abs(batch[key]) >= abs(observed) - 1e-12).sum()) for batch in batches)
        interval = _interval(result._samples[key] - baseline._samples[key])
        p_value = (as_large + 1) / (RESAMPLES + 1)
        differences[key] = Difference(score, baseline[key], observed, interval, p_value)
    return differences


def difference_table(differences: Mapping[str, Difference]) -> str:
    """The outcome of `paired_test`, with scores times 100."""
    rows = [
        (
            LABELS[key],
            f"{100 * row.score:.1f}",
            f"{100 * row.baseline:.1f}",
            f"{100 * row.difference:+.1f}",
            f"{100 * row.interval[0]:+.1f} to {100 * row.interval[1]:+.1f}",
            f"{row.p_value:.3f}",
        )
        for key, row in differences.items()
    ]
    return _tabulate(rows, ("Metric", "Score", "Baseline", "Difference", "95% interval", "p"))
