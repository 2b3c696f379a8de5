"""Small copies of images and clips."""

import io
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from PIL import Image
from tqdm import tqdm

from jaxcap.clip import Clip
from jaxcap.reporting.content import Picture
from jaxcap.vision.frames import MediaError

FRAMES = 8
IMAGE_SIZE = 288  # pixels on the longer side
FRAME_SIZE = 160
_QUALITY = 55
logger = logging.getLogger(__name__)


def make_pictures(clips: Sequence[Clip]) -> list[Picture | None]:
    """Each clip's picture, or None and a warning if it no longer decodes."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16), "jaxcap-pictures") as pool:
        made = pool.map(_picture, clips)
        return list(tqdm(made, "pictures", len(clips), unit="item", disable=None))


def _picture(clip: Clip) -> Picture | None:
    from jaxcap.vision.media import decode  # outside features need no PyAV

    try:
        frames = [_shrunk(frame, IMAGE_SIZE) for frame in decode(clip, FRAMES)]
    except MediaError as error:
        logger.warning("No picture: %s", error)
        return None
    width, height = _shrunk(frames[0], FRAME_SIZE if frames[1:] else IMAGE_SIZE).size
    strip = Image.new("RGB", (width * len(frames), height))  # new, so it has no metadata
    for index, frame in enumerate(frames):
        strip.paste(frame.resize((width, height)), (index * width, 0))
    file = io.BytesIO()
    strip.save(file, "WEBP", quality=_QUALITY, method=2)
    return Picture(file.getvalue(), len(frames), width, height)


def _shrunk(picture: Image.Image, size: int) -> Image.Image:
    scale = min(1, size / max(picture.size))
    width, height = (max(1, round(scale * length)) for length in picture.size)
    return picture.resize((width, height), reducing_gap=2.0)
