"""The weights that a run starts from."""

import logging
from pathlib import Path

import numpy as np

from jaxcap.data.corpus import Part
from jaxcap.data.word_vectors import read_word_vectors
from jaxcap.errors import UserError, listing
from jaxcap.inference.trained import Trained
from jaxcap.system import System
from jaxcap.weights import Weights, weights_of

STATISTICS_ITEMS = 1000  # evenly spaced over the training split
STATISTICS_VALUES = 2**26
WORD_AXES = {"table": 0, "output/kernel": 1, "output_bias": 0}
logger = logging.getLogger(__name__)


def initial_weights(system: System, train: Part, start: Trained | None) -> Weights:
    """Random weights, the training split's statistics, then any word vectors or earlier model."""
    config, model = system.config, system.build(system.config.seed)
    for name, norm in model.norms.items():
        size = config.streams[name].length * system.shapes[name][0]
        count = min(len(train), STATISTICS_ITEMS, STATISTICS_VALUES // size + 1)
        values, mask = train.streams[name].gather(np.arange(count) * len(train) // count)
        norm.fit(values[mask].astype(np.float32))
    weights = {name: np.array(value) for name, value in weights_of(model).items()}
    if config.text.word_vectors:
        table, tokens = weights["table"], system.vocabulary.tokens
        vectors = read_word_vectors(Path(config.text.word_vectors), tokens, table.shape[1])
        table[list(vectors)] = list(vectors.values())
        logger.info("Found vectors for %d of %d words", len(vectors), len(table))
    return weights if start is None else _carry_over(system, weights, start.system, start.weights)


def _carry_over(system: System, weights: Weights, source: System, earlier: Weights) -> Weights:
    """Copies what fits. Words are matched by their text, and new words keep their fresh weights."""
    ours, theirs = system.config.model["name"], source.config.model["name"]
    if ours != theirs or system.shapes != source.shapes:
        raise UserError(
            f"train.init_from is {theirs} on features {source.shapes}, but this run is {ours} on "
            f"{system.shapes}. Use the same model and streams."
        )
    shared = [word for word in system.vocabulary.words if word in source.vocabulary.tokens]
    rows, old_rows = system.vocabulary.encode(shared), source.vocabulary.encode(shared)
    misfits = []
    for name, new in weights.items():
        old, axis = earlier.get(name), WORD_AXES.get(name)
        if old is not None and axis is not None:
            new, old = np.moveaxis(new, axis, 0), np.moveaxis(old, axis, 0)[old_rows]
        place = ... if axis is None else rows
        if old is not None and old.shape == new[place].shape:
            new[place] = old
        else:
            misfits.append(name)
    if "table" in misfits or len(misfits) > len(weights) / 2:
        raise UserError(
            f"the weights of train.init_from do not fit: {listing(misfits)}. Use its `model` sizes."
        )
    logger.info(
        "Starting from %s, which knows %d of %d words", theirs, len(shared), len(weights["table"])
    )
    if misfits:
        logger.warning(
            "These weights have other shapes there, and start fresh: %s", listing(misfits)
        )
    return weights
