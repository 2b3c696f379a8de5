"""A file of captions that can be resumed, and that is never mistaken for someone else's.

A hidden journal beside the file gets each row's text before the file does. So whenever the command
stops, the file is a prefix of the journal's text; if it is not, someone else has written to it.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import filelock
import msgspec

from jaxcap.clip import Clip
from jaxcap.errors import UserError, listing
from jaxcap.files import write_text
from jaxcap.inference.formats import Fields, Format, printable

Stamp = tuple[int, ...]  # changes whenever a media file does
logger = logging.getLogger(__name__)


class _Head(msgspec.Struct, frozen=True):
    """The journal's first line."""

    job: str  # a digest of the model and the settings
    text: str


class _Row(msgspec.Struct, frozen=True):
    path: str
    start: float | None
    stamp: Stamp
    text: str


class OutputFile:
    """Call `resume` once, then `add` for each new caption."""

    def __init__(self, path: Path, format: Format) -> None:
        self._path, self._format = path, format
        self._journal = beside(path, "journal")
        self._head, self._rows = self._read()
        self._stamps: Mapping[str, Stamp] = {}
        self._count = 0

    def resume(self, job: str, clips: list[Clip], stamps: Mapping[str, Stamp]) -> list[Clip]:
        """Drops the rows that are out of date, and returns the clips that have none.

        `stamps` has every file that the command names. The rows of other files stay.
        """
        rows, others = self._rows, sorted({row.path for row in self._rows} - set(stamps))
        if others and (self._head.job != job or self._format.subtitles):
            raise UserError(
                f"{self._path} would lose its captions of {printable(listing(others, 3))}, which "
                "this command does not make again. Choose another --output, or delete it."
            )
        if rows and self._head.job != job:
            logger.info("The model or its settings have changed: redoing %s.", self._path)
            rows = []
        current = {(r.path, r.start): r for r in rows if stamps.get(r.path, r.stamp) == r.stamp}
        if self._format.subtitles:  # cues are in order, so all that follow a gap are redone
            keys = takewhile(current.__contains__, map(_key, clips))
            current = {key: current[key] for key in keys}
        self._rewrite([_Head(job, self._format.header), *current.values()])
        self._stamps, self._count, self._rows = stamps, len(current), []
        return [clip for clip in clips if _key(clip) not in current]

    def add(self, clip: Clip, found: Fields) -> None:
        self._count += 1
        text = self._format.render(clip, found, self._count)
        _append(self._journal, _line(_Row(*_key(clip), self._stamps[str(clip.path)], text)))
        _append(self._path, text)

    def _read(self) -> tuple[_Head, list[_Row]]:
        if not self._path.exists():
            return _Head("", ""), []
        try:
            # What follows the last line break was cut short by a kill.
            first, *rest = map(json.loads, self._journal.read_bytes().split(b"\n")[:-1])
            head, rows = msgspec.convert(first, _Head), msgspec.convert(rest, list[_Row])
            reason = "has been edited since jaxcap wrote it"
        except (FileNotFoundError, ValueError, msgspec.ValidationError):
            head, rows = _Head("", ""), []
            reason = f"exists, and there is no {self._journal.name} to show that jaxcap wrote it"
        written = (head.text + "".join(row.text for row in rows)).encode()
        with self._path.open("rb") as file:
            if not written.startswith(file.read(len(written) + 1)):
                raise UserError(f"{self._path} {reason}. Choose another --output, or delete it.")
        return head, rows

    def _rewrite(self, entries: list[_Head | _Row]) -> None:
        """Keeps the file a prefix of the journal throughout, and leaves a current file alone."""
        text = "".join(entry.text for entry in entries).encode()
        with self._path.open("a+b") as file:
            file.seek(0)
            if not text.startswith(present := file.read()):
                file.truncate(0)
                present = b""
            write_text(self._journal, "".join(map(_line, entries)))
            file.write(text[len(present) :])


@contextmanager
def claim_output(path: Path, format: Format, *, wait: bool = False) -> Iterator[OutputFile]:
    """Holds the file against other commands. Refuses one that jaxcap did not leave as it is."""
    path = path.expanduser().resolve()
    try:
        held = filelock.FileLock(beside(path, "lock")).acquire(blocking=wait)
    except filelock.Timeout:
        raise UserError(f"another command is writing {path}. Wait, or change --output.") from None
    with held:
        yield OutputFile(path, format)


def beside(path: Path, kind: str) -> Path:
    return path.with_name(f".{path.name}.jaxcap-{kind}")


def _key(clip: Clip) -> tuple[str, float | None]:
    return str(clip.path), clip.start


def _line(entry: _Head | _Row) -> str:
    # Unlike msgspec, `json` can write a name that is not UTF-8.
    return json.dumps(msgspec.structs.asdict(entry)) + "\n"


def _append(path: Path, text: str) -> None:
    with path.open("ab") as file:
        file.write(text.encode())
