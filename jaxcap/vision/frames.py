"""Pictures as a backbone wants them, and the error for media that gives none."""

from typing import Literal

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxcap.errors import UserError

Fit = Literal["crop", "squash"]


class MediaError(UserError):
    """One clip cannot be used. The message names its file."""


def to_square(picture: Image.Image, size: int, fit: Fit) -> UInt8[np.ndarray, "size size 3"]:
    """Resizes the largest central square (`crop`) or the whole of an RGB picture (`squash`)."""
    if fit == "crop":
        side = min(picture.size)
        left, top = (picture.width - side) // 2, (picture.height - side) // 2
        picture = picture.crop((left, top, left + side, top + side))
    return np.asarray(picture.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3.0))


def array_pictures(array: np.ndarray, frames: int | None) -> list[np.ndarray]:
    """At most `frames` evenly spaced frames of `[frames, h, w, 3]` or `[h, w, 3]` bytes."""
    if (
        array.dtype != np.uint8
        or array.ndim not in (3, 4)
        or array.shape[-1] != 3
        or not array.size
    ):
        raise MediaError(
            f"An array of {array.dtype} with shape {array.shape} is not a clip. Pass RGB uint8, "
            "shaped [frames, height, width, 3] or [height, width, 3]."
        )
    video = array[None] if array.ndim == 3 else array
    count = min(frames or len(video), len(video))
    return [video[(2 * i + 1) * len(video) // (2 * count)] for i in range(count)]
