"""A caption as a line of text, JSON or CSV, or as a subtitle."""

import csv
import html
import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jaxcap.clip import Clip
from jaxcap.errors import UserError, listing

# Controls and line separators, and the surrogates that stand for a name's bytes that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_FORMULA = re.compile("\\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
# SRT has no escapes, so what players take for markup becomes a similar character.
_SRT_LOOKALIKES = str.maketrans("<>{}\\", "\u2039\u203a()\u2216")


class Candidate(NamedTuple):
    caption: str
    score: float


Ranking = list[Candidate]  # best first
Fields = dict[str, Any]  # `caption`, and for an n-best list `candidates`


def caption_fields(ranking: Ranking, ranked: bool) -> Fields:
    more = {"candidates": [candidate._asdict() for candidate in ranking]} if ranked else {}
    return {"caption": ranking[0].caption, **more}


class Format(NamedTuple):
    render: Callable[[Clip, Fields, int], str]  # from a clip, its caption and its number, from 1
    header: str = ""
    subtitles: bool = False  # holds the windows of one video, in order


def printable(text: str) -> str:
    """One line of valid Unicode, with Python's escapes for anything else."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def inert(text: str, guard: str = "'") -> str:
    """A cell that no spreadsheet takes for a formula."""
    return guard + text if _FORMULA.match(text) else text


def text_line(clip: Clip, found: Fields, _: int = 0) -> str:
    """An n-best list gives each caption and then its score."""
    ranked = [x for c in found.get("candidates", ()) for x in (c["caption"], f"{c['score']:.3f}")]
    cells = [*_place(clip).values(), *(ranked or [found["caption"]])]
    return "\t".join(printable(str(value)) for value in cells) + "\n"


def json_line(clip: Clip, found: Fields, _: int = 0) -> str:
    text = json.dumps(_place(clip) | found, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def format_of(path: Path, windows: bool) -> Format:
    """The format that a file's suffix asks for."""
    formats = {
        ".jsonl": Format(json_line),
        ".csv": Format(_csv_row, "path,start,end,caption\n" if windows else "path,caption\n"),
        ".vtt": Format(_vtt_cue, "WEBVTT\n\n", subtitles=True),
        ".srt": Format(_srt_cue, subtitles=True),
    }
    if path.suffix.lower() not in formats:
        raise UserError(f"--output {path} has no known suffix. Use one of {listing(formats)}.")
    return formats[path.suffix.lower()]


def _place(clip: Clip) -> dict[str, object]:
    times = {} if clip.start is None else {"start": clip.start, "end": clip.end}
    return {"path": str(clip.path), **times}


def _csv_row(clip: Clip, found: Fields, _: int) -> str:
    cells = _place(clip) | {"caption": inert(printable(found["caption"]))}
    # Unlike the usual apostrophe, `./` leaves the path correct.
    cells["path"] = inert(printable(str(clip.path)), "./")
    row = io.StringIO()
    # Quoted, so that a spreadsheet that splits at semicolons starts no cell inside a name.
    csv.writer(row, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerow(cells.values())
    return row.getvalue()


def _vtt_cue(clip: Clip, found: Fields, _: int) -> str:
    caption = found["caption"]
    return f"{_span(clip, '.')}\n{html.escape(printable(caption), quote=False)}\n\n"


def _srt_cue(clip: Clip, found: Fields, number: int) -> str:
    caption = found["caption"]
    return f"{number}\n{_span(clip, ',')}\n{printable(caption).translate(_SRT_LOOKALIKES)}\n\n"


def _span(clip: Clip, point: str) -> str:
    def stamp(time: float | None) -> str:
        seconds, thousandths = divmod(round(1000 * (time or 0)), 1000)
        return (
            f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{thousandths:03}"
        )

    return f"{stamp(clip.start)} --> {stamp(clip.end)}"
