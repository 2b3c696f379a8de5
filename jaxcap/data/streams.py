"""Reduces a clip's stored rows to the fixed number of tokens that a model reads."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxcap.batch import Masked
from jaxcap.config import Stream
from jaxcap.errors import UserError


class Rows(Protocol):
    """Stored or outside features, by item."""

    def __getitem__(self, index: int, /) -> Shaped[np.ndarray, "rows ..."]: ...


def reduce_rows(
    rows: Shaped[np.ndarray, "rows ..."], stream: Stream
) -> Shaped[np.ndarray, "tokens ..."]:
    """At most `stream.length` tokens: one for each block of rows.

    The last block may be short. With too many blocks, `length` even ones cover the whole clip.
    """
    if stream.output != "pixels":
        if stream.grid_side and rows.ndim == 3:
            rows = _cell_means(rows.shape[1], stream.grid_side) @ rows.astype(np.float32)
        rows = rows.reshape(-1, rows.shape[-1])  # each cell of a grid is a row
    starts = np.arange(0, len(rows), stream.block)
    if stream.pooling == "head":
        starts = starts[: stream.length]
    elif len(starts) > stream.length:
        starts = np.arange(stream.length) * len(rows) // stream.length
    if len(starts) == len(rows):
        tokens = rows
    elif stream.pooling in ("sample", "head") or stream.output == "pixels":
        tokens = rows[starts]
    else:
        blocks = np.split(rows.astype(np.float32), starts[1:])
        tokens = np.stack([b.max(0) if stream.pooling == "max" else b.mean(0) for b in blocks])
    if stream.difference:
        tokens = np.diff(tokens.astype(np.float32), axis=0, append=tokens[-1:])
    return tokens


@cache
def _cell_means(cells: int, side: int) -> Float[np.ndarray, "side*side cells"]:
    """Averages a square grid down to `side` cells on a side, by the areas that overlap."""
    old = math.isqrt(cells)
    if old**2 != cells or side > old:
        raise UserError(
            f"grid_side cannot be {side} for {cells} cells. Lower it, or set it to null."
        )
    line = np.eye(old, dtype=np.float32).repeat(side, axis=0).reshape(side, old, old).mean(1)
    return np.kron(line, line)


def stack_clips(clips: Sequence[Shaped[np.ndarray, "rows ..."]], stream: Stream) -> Masked:
    """Reduces and pads several clips. Half-precision features stay so, and others are float32."""
    reduced = [reduce_rows(rows, stream) for rows in clips]
    compact = clips[0].dtype == np.float16 or stream.output == "pixels"
    shape = len(clips), stream.length, *reduced[0].shape[1:]
    values = np.zeros(shape, clips[0].dtype if compact else np.float32)
    for row, tokens in zip(values, reduced, strict=True):
        row[: len(tokens)] = tokens
    return Masked(values, np.arange(stream.length) < np.array([[len(t)] for t in reduced]))


class StreamTable:
    """One stream of one split, read from its source on demand."""

    def __init__(self, source: Rows, indices: Sequence[int], stream: Stream) -> None:
        self.source, self.indices, self.stream = source, indices, stream

    def gather(self, items: Int[np.ndarray, " items"]) -> Masked:
        return stack_clips([self.source[self.indices[item]] for item in items], self.stream)
