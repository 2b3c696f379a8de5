"""Reads CSV and TSV text, refusing the rows that could be read in two ways."""

import csv
import re
from collections.abc import Iterator

from jaxcap.config import DataConfig
from jaxcap.data.columns import Columns, plain
from jaxcap.data.item import Item
from jaxcap.data.table import HEADER_SEARCH, Row, header_columns, table_items
from jaxcap.data.text_file import MAX_CAPTION_LENGTH
from jaxcap.errors import UserError

_QUOTING = 'Put the caption in double quotes, and write a quote inside it as ""'
_AFTER_QUOTE = re.compile(r'(?<=[^"]") +$')  # spaces that a strict reader would refuse


class _BrokenQuote(UserError):
    pass


def read_delimited(name: str, text: str, data: DataConfig) -> Iterator[Item] | None:
    """The items of a table, or None if `text` has no header. The header tells the separator."""
    where = f"{name}, line"
    *top, rest = text.split("\n", HEADER_SEARCH)
    for number, line in enumerate([*top, rest.partition("\n")[0]], 1):
        for separator in "\t,;|":
            if separator not in line or len(line) > csv.field_size_limit():
                continue
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if columns := header_columns(where, (number, header), data):
                body = text.split("\n")[number:]
                try:
                    rows = list(_quoted_rows(where, body, number, separator))
                except _BrokenQuote:
                    # Programs that write tabs or bars often quote nothing, so a quote is text.
                    if separator in ",;" or '"' in line:
                        raise
                    rows = [(i, row.split(separator)) for i, row in enumerate(body, number + 1)]
                even = _even_rows(where, rows, header, columns, separator)
                return table_items(where, header, columns, even, data)
    return None


def _quoted_rows(where: str, lines: list[str], offset: int, separator: str) -> Iterator[Row]:
    mark = re.escape(separator)
    # Spaces before a quote must go. Otherwise they stay, as the sign of a comma in a sentence.
    spaced = any(f'{separator} "' in line for line in lines)
    ended = (f"{_AFTER_QUOTE.sub('', line) if line.endswith(' ') else line}\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=spaced, strict=True)
    # A line that opens with something like an id is a row, which a stray quote has swallowed.
    swallowed = re.compile(rf"\n(?=[^\s{mark}]*(\d|\.\w))[^\s{mark}]+{mark}")
    number = offset + 1
    try:
        for cells in reader:
            following = offset + reader.line_num + 1
            if following > number + 1 and any(map(swallowed.search, cells)):
                raise csv.Error("it runs on into the rows below")
            yield number, cells
            number = following
    except csv.Error as error:
        cause = "a quote is not closed where its cell ends"
        if "field limit" in str(error):
            cause = f"a cell is far over the limit of {MAX_CAPTION_LENGTH:,} characters, or {cause}"
        raise _BrokenQuote(f"{where} {number}: {cause}. {_QUOTING}.") from None


def _even_rows(
    where: str, rows: list[Row], header: list[str], columns: Columns, separator: str
) -> Iterator[Row]:
    """Brings every row to the header's width, unless that may cut a caption or shift a column."""
    width, last = len(header), columns.captions[-1]
    is_flickr30k = [*map(plain, header)] == ["imagename", "commentnumber", "comment"]
    rows = [row for row in rows if "".join(row[1]).strip() and not _is_comment(row[1])]
    widths = {len(cells) for _, cells in rows}
    for number, cells in rows:
        if is_flickr30k and len(cells) == 2:  # one published row lacks its second bar
            cells = [cells[0], *cells[1].split(maxsplit=1)]
        if len(widths) > 1 or len(cells) != width:
            # Empty cells past the header are harmless if no column can have been pushed along.
            pushed = len(cells) > width and (
                "".join(cells[width:]).strip() or (last < width - 1 and len(widths) > 1)
            )
            if pushed or (min(widths) < width and _splits_a_sentence(cells, columns)):
                raise UserError(
                    f"{where} {number}: the row has more cells than it should, so a caption seems "
                    f"to hold an unquoted {separator!r}. {_QUOTING}."
                )
            if len(cells) <= max(columns.id, columns.captions[0]):
                raise UserError(
                    f"{where} {number}: the row has {len(cells)} of the header's {width} cells: "
                    f"{separator.join(cells)[:80]!r}. Separate its id and caption with "
                    f"{separator!r}, or delete it."
                )
            cells = (cells + [""] * width)[:width]
        yield number, cells


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ") and not "".join(cells[1:]).strip()


def _splits_a_sentence(cells: list[str], columns: Columns) -> bool:
    """Whether a space follows the separator after a caption, but not the one before it."""
    return any(
        cells[i + 1].startswith(" ") and cells[i + 1].strip() and not cells[i].startswith(" ")
        for i in columns.captions
        if i + 1 < len(cells)
    )
