"""Decodes images (Pillow) and videos (PyAV) to upright RGB pictures. Imports no JAX.

A file's content decides how it is read, never its name.
"""

import bisect
import io
import math
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps, UnidentifiedImageError

from jaxcap.clip import Clip
from jaxcap.vision.frames import MediaError

__all__ = ["MEDIA_SUFFIXES", "MediaError", "decode", "duration", "probe"]

MAX_IMAGE_PIXELS = 150_000_000
MAX_VIDEO_PIXELS = 40_000_000  # 8K has 35 million

_IMAGE_SUFFIXES = ".avif .bmp .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp"
_VIDEO_SUFFIXES = (
    ".3gp .avi .flv .gif .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv"
)
MEDIA_SUFFIXES = frozenset(f"{_IMAGE_SUFFIXES} {_VIDEO_SUFFIXES}".split())

_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "AVIF")
# FFmpeg gets an open file, no protocol, and only containers that hold their own data, so a
# playlist cannot make it open anything else.
_FFMPEG_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,gif,mpegts,mpeg,flv,asf,ogg",
    "protocol_whitelist": "none",
    "max_pixels": str(MAX_VIDEO_PIXELS),
}
_TICK = 1e-6  # seconds; absorbs rounding when a frame's time is compared with a user's

Timed = tuple[float, av.VideoFrame]


def decode(clip: Clip, frames: int | None = None) -> Generator[Image.Image, None, None]:
    """Yields every frame of a clip, or those on screen at `frames` evenly spaced times, each once.

    Yields at least one picture or raises MediaError, which may come after some pictures.
    """
    with _opened(clip.path) as media:
        if isinstance(media, Image.Image):
            yield _rgb(ImageOps.exif_transpose(media))
            return
        video = _Video(media)
        start, end = video.span(clip)
        timed = video.frames(start, end)
        if frames is not None:
            timed = _sampled(timed, start, min(end, video.duration()), frames)
        for _, frame in timed:
            yield video.picture(frame)


def probe(clip: Clip) -> None:
    """Raises MediaError unless the clip's first frame decodes. Later damage shows in `decode`."""
    with closing(decode(clip)) as pictures:
        next(pictures)


def duration(path: Path) -> float | None:
    """A video's length in seconds, or None for an image."""
    with _opened(path) as media:
        return None if isinstance(media, Image.Image) else _Video(media).duration()


class _Unusable(Exception):
    """A reason to refuse the open file; `_opened` adds the file's name."""


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image | InputContainer]:
    """Opens a file by its content, and turns any failure to read it into a MediaError."""
    try:
        if not path.is_file():
            raise _Unusable("is not a file. Check the path.")
        with io.FileIO(path) as raw:
            raw.name = "media"  # FFmpeg would take hints from the real name
            file = io.BufferedReader(raw)
            with _open_image(file) or _open_video(file) as media:
                yield media
    except _Unusable as error:
        raise MediaError(f"{_printable(path)} {error}") from None
    except Image.DecompressionBombError:
        raise MediaError(f"{_printable(path)} {_too_large(MAX_IMAGE_PIXELS)}") from None
    except (av.FFmpegError, OSError, ValueError, SyntaxError, EOFError) as error:
        reason = getattr(error, "strerror", None) or error
        raise MediaError(
            f"{_printable(path)} cannot be read as a video or an image ({reason}). "
            "Replace it, or convert it to MP4 or JPEG."
        ) from error


def _printable(path: Path) -> str:
    return str(path).encode(errors="backslashreplace").decode()


def _too_large(limit: int) -> _Unusable:
    return _Unusable(f"has a frame of more than {limit:,} pixels. Scale it down.")


def _open_image(file: BinaryIO) -> Image.Image | None:
    try:
        image = Image.open(file, formats=_IMAGE_FORMATS)
    except UnidentifiedImageError:
        return None
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise _too_large(MAX_IMAGE_PIXELS)
    return image


def _open_video(file: BinaryIO) -> InputContainer:
    file.seek(0)
    return av.open(file, "r", options=dict(_FFMPEG_OPTIONS))


def _rgb(image: Image.Image) -> Image.Image:
    """Eight-bit RGB, with white behind whatever is transparent."""
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _sampled(timed: Iterator[Timed], start: float, end: float, count: int) -> Iterator[Timed]:
    """The frames on screen at the middles of `count` equal parts of a span, each once."""
    moments = [start + (end - start) * (part + 0.5) / count for part in range(count)]
    shown, served = next(timed), 0
    for following in timed:
        passed = bisect.bisect_left(moments, following[0] - _TICK)
        if passed > served:
            yield shown
            served = passed
        shown = following
    if served < count:
        yield shown


class _Video:
    """The main video stream of an open file. Times are seconds from its first frame."""

    def __init__(self, container: InputContainer) -> None:
        self.container = container
        if not container.streams.video:
            raise _Unusable("has no video in it. Remove it.")
        self.stream = container.streams.video[0]
        self.time_base = self.stream.time_base or Fraction(1, av.time_base)
        self.origin = self.stream.start_time or 0
        self.reformatter = VideoReformatter()

    def duration(self) -> float:
        if self.stream.duration:
            return float(self.stream.duration * self.time_base)
        return (self.container.duration or 0) / av.time_base

    def span(self, clip: Clip) -> tuple[float, float]:
        return clip.start or 0.0, math.inf if clip.end is None else clip.end

    def frames(self, start: float, end: float) -> Iterator[Timed]:
        for frame in self.container.decode(self.stream):
            time = float(((frame.pts or 0) - self.origin) * self.time_base)
            if start - _TICK <= time < end - _TICK:
                yield time, frame

    def picture(self, frame: av.VideoFrame) -> Image.Image:
        return Image.fromarray(self.reformatter.reformat(frame, format="rgb24").to_ndarray())
