"""A run's captions and scores on a split: those it has stored if they are current, or new ones."""

import json
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from jaxcap.config import Config, DecodeConfig
from jaxcap.data.corpus import Part
from jaxcap.data.dataset import Dataset
from jaxcap.inference.evaluation import evaluate, result_folder, splits_of
from jaxcap.metrics.result import LABELS, Result
from jaxcap.metrics.scorer import Scorer
from jaxcap.preparation import feature_sources, prepare
from jaxcap.reporting.content import Scores
from jaxcap.run import Run
from jaxcap.system import System
from jaxcap.weights import Weights

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    system: System
    weights: Weights
    unfinished: int | None  # the checkpoint's number, if training has not finished
    part: Part
    captions: dict[str, str]  # by item key, in the order of `part`
    cider: dict[str, float]
    scores: Scores


def find_outcome(run: Run, dataset: Dataset, split: str, overrides: Sequence[str]) -> Outcome:
    config, splits = run.config(overrides), splits_of(split)
    run.check_sources(feature_sources(config))
    weights, unfinished = run.best_weights()
    part = prepare(config, dataset, splits).part(*splits)
    folder = result_folder(run, config, dataset, split)
    found = _stored(folder, config, part) if unfinished is None else None
    if found is None:
        logger.info("Evaluating %s on the %s split", run.folder, split)
        new = evaluate(run, split, overrides)
        captions = dict(zip([item.key for item in new.items], new.captions, strict=True))
        found = captions, new.result, _scores(new.result.to_json())
    captions, result, scores = found
    cider = {key: own["cider"] for key, own in result.per_item().items()}
    return Outcome(run.system(config), weights, unfinished, part, captions, cider, scores)


def _stored(
    folder: Path, config: Config, part: Part
) -> tuple[dict[str, str], Result, Scores] | None:
    """The folder's result, if it is whole, came from this search, and its two files agree."""
    try:
        rows = json.loads((folder / "predictions.json").read_bytes())
        captions = {str(row["image_id"]): str(row["caption"]) for row in rows}
        record = json.loads((folder / "scores.json").read_bytes())
        decode, scores = msgspec.convert(record["decode"], DecodeConfig), _scores(record)
        cider = scores.values[LABELS["cider"]]
    except (FileNotFoundError, ValueError, TypeError, KeyError, msgspec.ValidationError):
        return None
    references = {item.key: item.captions for item in part.items}
    same_search = replace(decode, batch_size=config.decode.batch_size) == config.decode
    if not same_search or list(captions) != list(references):
        return None
    result = Scorer(references, ["cider"]).score(captions)
    agree = result.signature == scores.signature and math.isclose(result["cider"], cider)
    return (captions, result, scores) if agree else None


def _scores(record: dict[str, Any]) -> Scores:
    labels = {key: label for key, label in LABELS.items() if key in record}
    values = {label: record[key] for key, label in labels.items()}
    intervals = {label: record["intervals"][key] for key, label in labels.items()}
    return msgspec.convert(record | {"values": values, "intervals": intervals}, Scores)
