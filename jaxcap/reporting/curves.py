"""A run's training figures, thinned to what a chart can show."""

import json
import logging
import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from jaxcap.reporting.content import Curve

MOST_POINTS = 250
logger = logging.getLogger(__name__)


def read_curves(path: Path) -> list[Curve]:
    """A curve for each figure of each stage in a `metrics.jsonl`, which may still be growing."""
    if not path.is_file():
        logger.warning("%s is missing, so the report has no curves for that run.", path)
        return []
    points: dict[tuple[str, str], list[tuple[int, float]]] = defaultdict(list)
    # What follows the last line break is still being written, or was cut short by a kill.
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
        try:
            record = dict(json.loads(line))
            stage, step = str(record.pop("stage")), int(record.pop("step"))
        except (ValueError, TypeError, KeyError):
            logger.warning("Line %d of %s is damaged, and is left out.", number, path)
            continue
        for figure, value in record.items():
            if isinstance(value, int | float) and math.isfinite(value):
                points[stage, figure].append((step, value))
    return [_thinned(*key, series) for key, series in points.items()]


def _thinned(stage: str, figure: str, points: list[tuple[int, float]]) -> Curve:
    """Each block of neighbouring points becomes its mean, at its last step."""
    blocks = np.array_split(np.array(points, np.float64), min(len(points), MOST_POINTS))
    values = [float(f"{block[:, 1].mean():.5g}") for block in blocks]
    return Curve(stage, figure, [int(block[-1, 0]) for block in blocks], values)
