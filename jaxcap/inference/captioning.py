"""The `caption` command's job: from paths to printed and saved captions."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from itertools import pairwise
from pathlib import Path

from tqdm import tqdm

from jaxcap.clip import Clip
from jaxcap.data.matching import MEDIA_SUFFIXES, list_files
from jaxcap.errors import UserError
from jaxcap.inference.formats import Fields, caption_fields, format_of, printable, text_line
from jaxcap.inference.model import Model, load_model
from jaxcap.inference.output_file import Stamp, beside, claim_output
from jaxcap.inference.sharding import UNDIVIDED, Division
from jaxcap.preparation import digest

SUBTITLE_WINDOW = 5.0  # seconds
SHORTEST_WINDOW = 0.1
# A phone's HEIC photos cannot be read, and leaving them out silently would hide that.
_SUFFIXES = MEDIA_SUFFIXES | {".heic", ".heif"}

logger = logging.getLogger(__name__)


def caption_files(
    models: Sequence[Path],
    paths: Sequence[Path],
    overrides: Sequence[str] = (),
    output: Path | None = None,
    window: float | None = None,
    line: Callable[[Clip, Fields], str] = text_line,
    division: Division = UNDIVIDED,
) -> int:
    """Prints a line for each caption that it makes. Returns how many failures it named."""
    if window is not None and not window >= SHORTEST_WINDOW:
        raise UserError(f"--window must be at least {SHORTEST_WINDOW} seconds.")
    if division.merge_only and not output:
        raise UserError("--merge needs the --output that the shards were given.")
    format = format_of(output, window is not None) if output else None
    stamps, failures = find_media(paths)
    if format and format.subtitles:
        window = window or SUBTITLE_WINDOW
        if len(stamps) > 1:
            raise UserError(
                f"{output} holds one video's subtitles. Name one, or use .csv or .jsonl."
            )
    clips = _clips(map(Path, stamps), window, failures)
    for failure in failures:
        logger.error(printable(failure))
    failed = len(failures)
    if not clips:
        return failed
    model = load_model(models, overrides)
    model.require_backbones()
    job = f"{model.trained.fingerprint()} {window}"
    results = partial(_results, model, count=len(clips))
    if divided := division.shard.total > 1:
        if output is None:  # the shard prints its own lines
            clips = division.shard.of(clips)
        else:
            key = digest([job, ascii(stamps)])
            folder = beside(output.expanduser().resolve(), "shards")
            rows = division.results(folder, key, lambda s: list(results(s.of(clips))), Fields | str)
            if rows is None:
                return failed
            results = partial(map, dict(zip(clips, rows, strict=True)).__getitem__)  # type: ignore[assignment]
    with claim_output(output, format, wait=divided) if output and format else nullcontext() as file:
        left = file.resume(job, clips, stamps) if file else clips
        if len(left) < len(clips):
            logger.info(
                "%s already has %d of %d captions.", output, len(clips) - len(left), len(clips)
            )
        for result, clip in zip(results(left), left, strict=True):
            if isinstance(result, str):
                failed += 1
                place = "" if clip.start is None else f"At {clip.start:g} s: "
                logger.error(printable(f"{place}{result}"))
                continue
            if file:
                file.add(clip, result)
            print(line(clip, result), end="", flush=True)
    return failed


def _results(model: Model, clips: list[Clip], count: int) -> Iterator[Fields | str]:
    """Each clip's caption, or why it has none."""
    ranked = model.trained.system.config.decode.n_best > 1
    hidden = sys.stdout.isatty() or None  # on a terminal, the lines themselves show the progress
    with closing(model.rankings(clips, count)) as found:
        for x in tqdm(found, "captioning", len(clips), unit="clip", delay=2, disable=hidden):
            yield str(x) if isinstance(x, UserError) else caption_fields(x, ranked)


def find_media(paths: Sequence[Path]) -> tuple[dict[str, Stamp], list[str]]:
    """Each file once, with its stamp, and a message for each path that gave none.

    Paths keep their order and their spelling, and a folder's files are sorted by path.
    """
    stamps: dict[str, Stamp] = {}
    failures = []
    for path in paths:
        files = [path]
        if path.is_dir():
            root = path.absolute()
            files = [
                path / Path(f).relative_to(root) for f in list_files([root], _SUFFIXES, "PATH")
            ]
        if not files:
            failures.append(f"{path} holds no videos or images. Check the path.")
        for file in files:
            try:
                status = file.stat()
                stamps[str(file)] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            except OSError as error:
                failures.append(f"{file}: {error.strerror}. Check the path.")
    if not stamps:
        raise UserError(printable(" ".join(failures[:3])) or "name a video, an image or a folder.")
    return stamps, failures


def windows(path: Path, length: float, window: float) -> list[Clip]:
    """Cuts `length` seconds into windows. A rest of under half a window joins the last."""
    starts = [index * window for index in range(1, round(length / window))]
    edges = [round(time, 3) for time in [0.0, *starts, max(length, 0.001)]]
    return [Clip(path, start, end) for start, end in pairwise(edges)]


def _clips(files: Iterable[Path], window: float | None, failures: list[str]) -> list[Clip]:
    """Each file whole, or each video's windows. Adds to `failures` those with no known length."""
    if window is None:
        return [Clip(path) for path in files]
    from jaxcap.vision.media import MediaError, duration

    clips = []
    for path in files:
        try:
            if (length := duration(path)) is None:
                raise MediaError(f"{path} is an image, and has no windows. Caption it on its own.")
            clips += windows(path, length, window)
        except MediaError as error:
            failures.append(str(error))
    return clips
