"""A piece of media to caption."""

from pathlib import Path
from typing import NamedTuple


class Clip(NamedTuple):
    """An image, a video, or the part of a video from `start` to `end` seconds.

    `digest` is a hash of the file's bytes. The feature store needs it; decoding does not.
    """

    path: Path
    start: float | None = None
    end: float | None = None
    digest: str = ""
