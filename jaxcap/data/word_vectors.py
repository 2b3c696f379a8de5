"""Reads GloVe's text format: a word and its numbers on each line."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxcap.errors import UserError


def read_word_vectors(
    path: Path, tokens: Mapping[str, int], width: int
) -> dict[int, Float[np.ndarray, " width"]]:
    """The vector of each token whose word is in the file. The first of equal words counts."""
    vectors: dict[int, np.ndarray] = {}
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                word, *rest = line.split(maxsplit=1) or [""]
                if word in tokens and tokens[word] not in vectors:
                    vector = _parse("".join(rest).split(), width, f"{path}, line {number}")
                    if vector is not None:
                        vectors[tokens[word]] = vector
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: give GloVe's .txt file.") from error
    if not vectors:
        raise UserError(f"{path} has a vector for none of the vocabulary's words.")
    return vectors


def _parse(fields: list[str], width: int, place: str) -> np.ndarray | None:
    try:
        vector = np.array(fields, np.float32)
    except ValueError as error:
        if len(fields) > width:  # glove.840B has a few entries of several words
            return None
        raise UserError(f"{place}: expected a word and {width} numbers.") from error
    if len(vector) != width:
        raise UserError(
            f"{place}: the vector has {len(vector)} numbers, but model.word_width is {width}."
        )
    if not np.isfinite(vector).all():
        raise UserError(f"{place}: the vector is not finite.")
    return vector
