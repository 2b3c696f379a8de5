"""Reads an Excel workbook."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from jaxcap.config import DataConfig
from jaxcap.data.columns import Columns, no_columns, plain
from jaxcap.data.item import SPLIT_NAMES, Item
from jaxcap.data.table import HEADER_SEARCH, Converted, Row, header_columns, table_items
from jaxcap.data.text_file import check_size
from jaxcap.errors import UserError, listing

MAX_CELLS = 20_000_000  # from A1 to a sheet's last row and column, which are all held in memory


class _Clock(Converted):
    """A time of day, as h:mm:ss."""


def read_workbook(path: Path, data: DataConfig) -> Iterator[Item]:
    """The items of the one visible sheet that has captions, or of sheets named for splits."""
    tables: dict[str, Iterator[Item]] = {}
    try:
        _check_limits(path)
        with CalamineWorkbook.from_path(path) as book:
            for about in book.sheets_metadata:
                if (about.typ, about.visible) != (
                    SheetTypeEnum.WorkSheet,
                    SheetVisibleEnum.Visible,
                ):
                    continue
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=True)
                if items := _sheet_items(f"{path}, sheet {sheet.name!r}, row", sheet, data):
                    tables[sheet.name] = items
    except (OSError, zipfile.BadZipFile, zlib.error, CalamineError) as error:
        raise UserError(
            f"Cannot read {path} as a workbook: {error}. Check the path, and save it as .xlsx "
            "with no password."
        ) from None
    if not tables:
        raise UserError(f"{path}: {no_columns(data)}.")
    if len(tables) == 1:
        yield from tables.popitem()[1]
    for name, items in tables.items():
        if plain(name) not in SPLIT_NAMES:
            raise UserError(
                f"{path} has captions on several sheets: {listing(map(repr, tables))}. Keep one, "
                "or name them train, validation and test."
            )
        yield from (replace(item, split=item.split or SPLIT_NAMES[plain(name)]) for item in items)


def _check_limits(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            if "worksheets/" not in name or not name.endswith(".xml"):
                continue
            # The size that a sheet declares is often wrong, so look at the cells with a value.
            xml = archive.read(name)
            columns = {*re.findall(rb' r="([A-Z]{1,3})\d+"[^/>]*>', xml)} or {b"A"}
            letters = max(columns, key=lambda column: (len(column), column))
            width = sum((letter - 64) * 26**i for i, letter in enumerate(reversed(letters)))
            # Rows are in order, so only a sheet that may be too large needs a second search.
            last = re.match(rb'(?s).*row r="(\d{1,9})"', xml)
            if last and width * int(last[1]) <= MAX_CELLS:
                continue
            rows = re.findall(rb' r="[A-Z]{1,3}(\d{1,9})"[^/>]*>', xml)
            height = max(map(int, rows), default=0)
            if width * height > MAX_CELLS:
                raise UserError(
                    f"{path} has a sheet that reaches to {letters.decode()}{height}, over the "
                    f"limit of {MAX_CELLS:,} cells. Delete stray cells, or save the table as CSV."
                )


def _sheet_items(where: str, sheet: CalamineSheet, data: DataConfig) -> Iterator[Item] | None:
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    grid = [[cell if type(cell) is str else _text(cell) for cell in row] for row in values]
    for number, header in enumerate(grid[:HEADER_SEARCH], 1):
        if columns := header_columns(where, (number, header), data):
            _fill_merged(grid, sheet, number - 1, columns)
            columns = header_columns(where, (number, header), data) or columns
            rows = list(enumerate(grid[number:], number + 1))
            _check_clocks(where, rows, columns)
            return table_items(where, header, columns, rows, data)
    return None


def _fill_merged(
    grid: list[list[str]], sheet: CalamineSheet, header: int, columns: Columns
) -> None:
    """A merged cell holds for each of its rows, and a caption header for each of its columns."""
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if not header <= top < len(grid) or left >= len(grid[top]):
            continue
        if top > header:
            for row in grid[top + 1 : bottom + 1]:
                row[left] = grid[top][left]
        elif left in columns.captions:
            for column in range(left, min(right + 1, len(grid[top]))):
                grid[top][column] = grid[top][left]


def _check_clocks(where: str, rows: list[Row], columns: Columns) -> None:
    """Excel takes a typed 1:30 for an hour and a half, which shows as no time having seconds."""
    times = [i for i in (columns.start, columns.end) if i is not None]
    clocks = [(n, cells[i]) for n, cells in rows for i in times if type(cells[i]) is _Clock]
    if clocks and all(text.endswith(":00.000") for _, text in clocks):
        number, text = clocks[-1]
        raise UserError(
            f"{where} {number}: the time {text[:-7]} is ambiguous, as the sheet holds it as hours "
            "and minutes. Write the times as seconds, or format their columns as Text."
        )


def _text(value: Any) -> str:
    # A number keeps only 15 digits, and a fraction loses its last zeros.
    if type(value) in (int, float) and abs(value) < 1e15 and value == int(value):
        return str(int(value))
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return _Clock(f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}")
    return Converted(value.value if isinstance(value, CellError) else value)
