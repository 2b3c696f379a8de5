"""Carries attention from a stream's tokens back to the frames and regions that they came from."""

import math
from functools import lru_cache

import numpy as np
from jaxtyping import Float
from msgspec.structs import replace

from jaxcap.config import Stream
from jaxcap.data.streams import reduce_rows
from jaxcap.reporting.content import Attention
from jaxcap.vision.backbones.catalog import BACKBONES

# The most cells on a side, which bound the page's size. A clip's frames are shown smaller.
IMAGE_SIDE = 16
FRAME_SIDE = 7


def on_frames(
    name: str,
    weights: Float[np.ndarray, "words tokens"],
    stream: Stream,
    stored: tuple[int, ...],
    frames: int,
) -> Attention:
    """Attention on `frames` evenly spaced pictures. `stored` is the shape of the item's rows."""
    cells = (stream.grid_side or math.isqrt(stored[1])) if stream.output == "grid" else 1
    side = min(cells, IMAGE_SIDE if frames == 1 else FRAME_SIDE)
    heat = weights @ _shares(stream, stored[0], cells, frames, side)
    return Attention(name, "frames", BACKBONES[stream.backbone].fit, side, _bytes(heat))


def on_tokens(name: str, weights: Float[np.ndarray, "words tokens"]) -> Attention:
    """Attention on tokens whose place is unknown: outside features and detected objects."""
    return Attention(name, "tokens", "squash", 1, _bytes(weights))


@lru_cache(maxsize=256)
def _shares(
    stream: Stream, rows: int, cells: int, frames: int, side: int
) -> Float[np.ndarray, "tokens places"]:
    """How each token divides among the shown cells of the shown frames.

    Rows that say when and where they are go through the same reduction as the features.
    """
    line = _overlap(cells, side)
    when = np.broadcast_to(_overlap(rows, frames)[:, None], (rows, cells**2, frames))
    where = np.broadcast_to(np.kron(line, line), (rows, cells**2, side**2))
    labels = np.concatenate([when, where], axis=-1)
    pooling = "mean" if stream.pooling == "max" else stream.pooling
    plain = replace(stream, pooling=pooling, grid_side=None, difference=False)
    tokens = reduce_rows(labels if stream.output == "grid" else labels[:, 0], plain)
    return (tokens[:, :frames, None] * tokens[:, None, frames:]).reshape(len(tokens), -1)


def _overlap(parts: int, bins: int) -> Float[np.ndarray, "parts bins"]:
    """The share of each of a line's equal parts that lies in each of its equal bins."""
    edges = np.arange(bins + 1) * parts / bins - np.arange(parts)[:, None]
    return np.diff(edges.clip(0, 1)).astype(np.float32)


def _bytes(heat: Float[np.ndarray, "words places"]) -> bytes:
    peaks = heat.max(axis=1, keepdims=True).clip(np.finfo(np.float32).tiny)
    return (heat / peaks * 255).round().astype(np.uint8).tobytes()
