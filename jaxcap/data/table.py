"""Turns the rows of a table, from a text file or a spreadsheet, into items."""

import re
from collections.abc import Iterable, Iterator

from jaxcap.config import DataConfig
from jaxcap.data.columns import Columns, find_columns, plain
from jaxcap.data.item import Item, parse_split
from jaxcap.errors import UserError

HEADER_SEARCH = 100  # rows in which a header is looked for, below any title

_DAMAGED_ID = re.compile(r"#(NAME\?|VALUE!|REF!|N/A)|\d([.,]\d+)?E\+\d\d")
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d\d?)?) ?s?")
_TOTALS = ("total", "total:", "grand total")
_MSVD_LANGUAGES = {"en": "english", "zh": "chinese", "de": "german", "es": "spanish"}

Row = tuple[int, list[str]]  # a line number and its cells


class Converted(str):
    """The text of a cell that a spreadsheet holds as a date, a fraction or an error."""


def header_columns(where: str, row: Row, data: DataConfig) -> Columns | None:
    """The columns of `row` if it is a header. `where` reads on with a line number."""
    try:
        return find_columns(row[1], data)
    except ValueError as error:
        raise UserError(f"{where} {row[0]}: {error}.") from None


def table_items(
    where: str, header: list[str], columns: Columns, rows: Iterable[Row], data: DataConfig
) -> Iterator[Item]:
    """An item for each row below the header. Empty rows, totals and repeated headers give none."""
    names = [plain(name) for name in header]
    is_msvd = {"videoid", "start", "end", "workerid", "language"} <= {*names}
    language = _MSVD_LANGUAGES.get(data.language, data.language.lower())
    # Text here has spilled out of the cell to its left, or is a caption that would be lost.
    spills = {columns.captions[-1] + 1, max(i for i, name in enumerate(names) if name) + 1}
    unnamed = [i for i in spills if i < len(names) and not names[i]]
    id_name = header[columns.id].strip()
    for line, cells in rows:
        id_ = cells[columns.id].strip("\ufeff ")
        if (
            (not id_ and not "".join(cells).strip())
            or (id_ == id_name and [*map(plain, cells)] == names)
            or (id_.lower() in _TOTALS and not any(cells[i].strip() for i in columns.captions))
        ):
            continue
        try:
            for i in unnamed:
                if cells[i].strip():
                    raise ValueError(
                        f"{cells[i][:60]!r} is in a column with no name. Name the column, or put "
                        "the text back into its caption"
                    )
            if not is_msvd:
                yield _item(cells, columns)
            elif cells[names.index("language")].strip().lower() == language:
                yield from _msvd_item(cells, columns)
        except ValueError as error:
            raise UserError(f"{where} {line}: {error}.") from None


def parse_seconds(text: str) -> float | None:
    """Seconds from `12.5`, `12,5`, `1:02.5` or `0:01:02`. Raises ValueError for other text."""
    if not (text := text.strip()):
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the time {text!r} is ambiguous. Write it with a decimal point or none")
    if not (match := _TIME.fullmatch(text)):
        raise ValueError(f"{text!r} is not a time. Write seconds (62.5), m:ss or h:mm:ss")
    hours, minutes, seconds = match.groups("0")
    return round(int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", ".")), 6)


def parse_span(start_text: str, end_text: str) -> tuple[float | None, float | None]:
    """A segment's start and end. Raises ValueError if it holds no time."""
    start, end = parse_seconds(start_text), parse_seconds(end_text)
    if end is not None and end <= (start or 0):
        raise ValueError(f"the end ({end_text}) is not after the start ({start_text}). Correct one")
    return start, end


def _item(cells: list[str], columns: Columns) -> Item:
    id_, caption_columns, file, split, group, start, end = columns
    span: tuple[float | None, float | None] = (None, None)
    if start is not None or end is not None:
        span = parse_span(*("" if i is None else cells[i].strip() for i in (start, end)))
    # Blank cells beside a caption are unused. A row with no caption keeps one, to be reported.
    captions = [text for i in caption_columns if (text := _caption(cells[i]))] or [""]
    return Item(
        _id(cells[id_]),
        tuple(captions),
        (name,) if file is not None and (name := cells[file].strip()) else (),
        None if split is None else parse_split(cells[split]),
        None if group is None else cells[group].strip() or None,
        *span,
    )


def _msvd_item(cells: list[str], columns: Columns) -> Iterator[Item]:
    """MSVD's Start and End are part of a clip's name: its file is already cut."""
    item = _item(cells, columns._replace(start=None, end=None))
    times = [parse_seconds(cells[i]) for i in (columns.start, columns.end) if i is not None]
    # The published table has rows with no description or no time.
    if item.captions[0] and None not in times:
        name = "_".join([item.key, *(f"{time:.0f}" for time in times)])
        yield Item(name, item.captions, split=item.split, group=item.key)


def _id(cell: str) -> str:
    text = cell.strip()
    if not text:
        raise ValueError("the row has no id. Write the id on every row, or delete the row")
    if type(cell) is Converted or _DAMAGED_ID.fullmatch(text):
        raise ValueError(
            f"a spreadsheet has turned the id into {text!r}. Format the column as Text and "
            "enter the ids again"
        )
    return text


def _caption(cell: str) -> str:
    text = cell.strip()
    if type(cell) is Converted:
        raise ValueError(f"a spreadsheet has turned the caption into {text!r}. Enter it as Text")
    if text.startswith(("['", '["')) and text.endswith(("']", '"]')):
        raise ValueError("the caption is a list. Give each caption a row or a column of its own")
    return text
