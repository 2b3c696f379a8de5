"""Decodes images (Pillow) and videos (PyAV) to upright RGB pictures. Imports no JAX.

A file's content decides how it is read, never its name.
"""

import bisect
import io
import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps, UnidentifiedImageError

from jaxcap.clip import Clip
from jaxcap.vision.frames import MediaError

__all__ = ["MediaError", "decode", "duration", "probe"]

MAX_IMAGE_PIXELS = 150_000_000
MAX_VIDEO_PIXELS = 40_000_000  # 8K has 35 million

_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "AVIF")
# FFmpeg gets an open file, no protocol, and only containers that hold their own data, so a
# playlist cannot make it open anything else.
_FFMPEG_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,gif,mpegts,mpeg,flv,asf,ogg",
    "protocol_whitelist": "none",
}
_SLACK = 1e-3  # seconds; Matroska rounds times to this
_LATEST_START = 1e9  # seconds; a later one could overflow FFmpeg's clock
_THREADED_PIXELS = 500_000  # smaller frames decode faster in one thread
_COVER_ART = av.stream.Disposition.attached_pic
# By whether the axes swap, and whether the stored x and y then run backwards.
_TURNS = {
    (False, False, False): None,
    (False, True, False): Image.Transpose.FLIP_LEFT_RIGHT,
    (False, False, True): Image.Transpose.FLIP_TOP_BOTTOM,
    (False, True, True): Image.Transpose.ROTATE_180,
    (True, False, False): Image.Transpose.TRANSPOSE,
    (True, True, False): Image.Transpose.ROTATE_90,
    (True, False, True): Image.Transpose.ROTATE_270,
    (True, True, True): Image.Transpose.TRANSVERSE,
}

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
        start, end = _span(clip)
        timed = video.frames(start, end)
        if frames is not None:
            length = video.stated_duration() or duration(clip.path) or 0.0
            timed = _sampled(timed, start, max(start, min(end, length)), frames)
        for _, frame in timed:
            yield video.picture(frame)


def probe(clip: Clip) -> None:
    """Raises MediaError unless the clip is all there and its first frame decodes."""
    with _opened(clip.path) as media:
        if isinstance(media, Image.Image):
            media.draft(None, (1, 1))  # a JPEG decodes faster at a small scale
            media.load()
            return
        video = _Video(media)
        next(video.frames(*_span(clip)))
        if clip.end is None:
            video.read_to_end()


def duration(path: Path) -> float | None:
    """A video's length in seconds, or None for an image."""
    with _opened(path) as media:
        if isinstance(media, Image.Image):
            return None
        video = _Video(media)
        return video.stated_duration() or video.read_to_end()


def _span(clip: Clip) -> tuple[float, float]:
    start, end = clip.start or 0.0, math.inf if clip.end is None else clip.end
    if not 0 <= start < min(end, _LATEST_START):
        raise _Unusable(f"has no part from {start:g} to {end:g} s. Correct `start` and `end`.")
    return start, end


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


def _too_large(limit: int, doubt: str = "") -> _Unusable:
    return _Unusable(f"has a frame of more than {limit:,} pixels{doubt}. Save a smaller copy.")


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
    return av.open(file, "r", options={**_FFMPEG_OPTIONS, "max_pixels": str(MAX_VIDEO_PIXELS)})


def _rgb(image: Image.Image) -> Image.Image:
    """Eight-bit RGB, with white behind whatever is transparent."""
    if image.mode[0] in "IF":  # Pillow would clip 16-bit and float grey instead of scaling it
        grey = np.nan_to_num(np.asarray(image, np.float32)) * (
            255 if image.mode == "F" else 1 / 257
        )
        image = Image.fromarray(grey.clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _sampled(timed: Iterator[Timed], start: float, end: float, count: int) -> Iterator[Timed]:
    """The frames on screen at the middles of `count` equal parts of a span, each once."""
    moments = [start + (end - start) * (part + 0.5) / count for part in range(count)]
    shown, served = next(timed), 0
    for following in timed:
        passed = bisect.bisect_left(moments, following[0] - _SLACK)
        if passed > served:
            yield shown
            served = passed
        shown = following
    if served < count:
        yield shown


class _Video:
    """The first video stream of an open file. Times are seconds from the stream's start."""

    def __init__(self, container: InputContainer) -> None:
        if container.metadata.get("major_brand") in ("heic", "heix", "mif1"):
            raise _Unusable("is a HEIC image, which cannot be read. Convert it to JPEG.")
        streams = [s for s in container.streams.video if not s.disposition & _COVER_ART]
        if not streams or streams[0].codec_context is None:
            raise _Unusable("has no video that can be decoded. Remove it, or convert it to MP4.")
        self.container, self.stream = container, streams[0]
        decoder = self.stream.codec_context
        if not 0 < decoder.width * decoder.height <= MAX_VIDEO_PIXELS:
            # Some decoders report no size at all when it is past the limit.
            raise _too_large(MAX_VIDEO_PIXELS, "" if decoder.width else " or of unknown size")
        decoder.options = {"max_pixels": str(MAX_VIDEO_PIXELS)}  # frames can change their size
        large = decoder.width * decoder.height > _THREADED_PIXELS
        decoder.thread_type, decoder.thread_count = "AUTO", 4 if large else 1
        self.tick = float(self.stream.time_base or 0)
        self.origin = (self.stream.start_time or 0) * self.tick
        self.reached = 0.0  # where the packets read so far end, on the file's own clock
        self.reformatter = VideoReformatter()
        self.turn: Image.Transpose | None = None

    def stated_duration(self) -> float:
        """Zero if the header gives none, as in a browser's recording."""
        if self.stream.duration:
            return self.stream.duration * self.tick
        return (self.container.duration or 0) / av.time_base

    def read_to_end(self) -> float:
        """Goes through the remaining packets without decoding them, and returns the duration."""
        for _ in self._packets():
            pass
        return self.reached - self.origin

    def frames(self, start: float, end: float) -> Iterator[Timed]:
        """Every frame that is on screen at some time from `start` to `end`; at least one."""
        timed = self._from(start)
        shown = next(timed, None)
        if shown is None:
            raise _Unusable("has no frame that can be decoded. Replace it.")
        self.turn = _upright_turn(shown[1])
        for following in timed:
            if following[0] > start + _SLACK or not start:
                yield shown
                if following[0] >= end - _SLACK:
                    return
            shown = following
        length = max(self.stated_duration(), self.reached - self.origin)
        if start and start >= length:
            raise _Unusable(f"ends at {length:g} s, before `start` ({start:g} s). Correct that.")
        yield shown

    def picture(self, frame: av.VideoFrame) -> Image.Image:
        layout = frame.format
        clear = layout.has_palette or any(part.is_alpha for part in layout.components)
        converted = self.reformatter.reformat(frame, format="rgba" if clear else "rgb24")
        picture = _rgb(Image.fromarray(converted.to_ndarray()))
        if (aspect := self.stream.sample_aspect_ratio or 1) != 1:
            # Shrinking one side, not stretching the other, keeps the frame within the limit.
            width, height = picture.width * min(aspect, 1), picture.height / max(aspect, 1)
            picture = picture.resize((math.ceil(width), math.ceil(height)))
        return picture if self.turn is None else picture.transpose(self.turn)

    def _from(self, start: float) -> Iterator[Timed]:
        """The frames from a key frame at or before `start`."""
        if not start:
            return self._decoded(self._packets())
        # A file without an index can land past the last key frame, so go further back each time.
        margin = 0.0
        while True:
            target = round((self.origin + start - margin) / self.tick)
            with suppress(av.FFmpegError):  # some formats refuse a time outside the video
                self.container.seek(target, stream=self.stream)
            timed = self._decoded(dropwhile(lambda p: not p.is_keyframe, self._packets()))
            first = list(islice(timed, 1))
            if margin > start or (first and first[0][0] <= start + _SLACK):
                return chain(first, timed)
            margin = 4 * margin + 1

    def _decoded(self, packets: Iterator[av.Packet]) -> Iterator[Timed]:
        time = None
        for packet in packets:
            for frame in self.stream.decode(packet):
                if frame.best_effort_timestamp is not None:
                    time = frame.best_effort_timestamp * self.tick - self.origin
                else:
                    time = 0.0 if time is None else time + 1 / float(self.stream.guessed_rate or 25)
                yield time, frame

    def _packets(self) -> Iterator[av.Packet]:
        """The video's remaining packets. FFmpeg ends a truncated file quietly, so this checks."""
        name = self.container.format.name
        for packet in self.container.demux():
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None and packet.time_base:
                end = float((stamp + (packet.duration or 0)) * packet.time_base)
                self.reached = max(self.reached, end)
            if packet.stream is self.stream:
                # Transport streams flag every splice, and are made to be played through them.
                if packet.is_corrupt and not name.startswith("mpeg"):
                    raise _Unusable("is cut short or damaged. Copy or download it again.")
                yield packet
        # FFmpeg fits an AVI's duration to the bytes that it finds, and may guess that of others.
        exact = name.startswith(("mov", "matroska"))
        stated = self.stream.frames * self.tick if name == "avi" else exact * self.stated_duration()
        if stated - self.reached > max(0.5, 0.02 * stated):
            raise _Unusable(
                f"is cut short: it ends after {self.reached:.1f} of its {stated:.1f} seconds. "
                "Copy or download it again."
            )


def _upright_turn(frame: av.VideoFrame) -> Image.Transpose | None:
    """The turn or mirroring that a frame's display matrix asks for, to the nearest right angle."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    sideways = abs(b) > abs(a)
    return _TURNS[(True, b < 0, c < 0) if sideways else (False, a < 0, d < 0)]
