"""Reads the text files that have an id at the start of each line, and no header."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from jaxcap.config import DataConfig
from jaxcap.data.columns import find_columns, no_columns
from jaxcap.data.item import Item
from jaxcap.data.text_file import read_text
from jaxcap.errors import UserError

# Without a header, only a digit or an extension tells an id from a word.
_ID = re.compile(r"(?=\S*(?:\d|\.\w))[^\s,;|]+")
_NUMBERED = re.compile(r"(.+\.\w+)#\d+")  # Flickr's `name.jpg#0`
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


def read_lines(name: str, text: str, data: DataConfig) -> Iterator[Item]:
    """An item for each line of an id and a caption, parted as on the first: by a tab or a space."""
    separator = ""
    for number, line in _content(text):
        is_first, separator = not separator, separator or ("\t" if "\t" in line else " ")
        id_, found, caption = line.partition(separator)
        id_, caption = id_.strip(), caption.strip()
        if found == "\t":
            is_swapped = is_first and id_.count(" ") > 1 and _ID.fullmatch(caption.strip('"'))
            is_broken = is_swapped or "\t" in caption
        else:
            is_broken = not _ID.fullmatch(id_)
        if is_broken:
            raise UserError(
                f"{name}, line {number}: {line[:80]!r} is not an id, a tab and a caption. Correct "
                f"the line. If the file is a table: {no_columns(data)}."
            )
        # A spreadsheet that saves such a file quotes every cell, or those with commas and quotes.
        if caption.startswith('"') and (id_.startswith('"') or "," in caption or '""' in caption):
            caption = _unquoted(caption)
        id_ = _unquoted(id_) if id_.startswith('"') else id_
        if "#" in id_ and (match := _NUMBERED.fullmatch(id_)):
            id_ = match[1]
        yield Item(id_, (caption,))


def starts_with_id(text: str) -> bool:
    """Whether `text` opens with an id and a tab, and so not with a header."""
    return any(_ID.fullmatch(line.partition("\t")[0]) for _, line in islice(_content(text), 1))


def read_ids(path: Path) -> list[str]:
    """The ids of a split list: one on each line, perhaps quoted or below a header."""
    ids = [_unquoted(line.rstrip(",;")) for _, line in _content(read_text(path))]
    has_header = ids and find_columns([ids[0], "caption"], DataConfig())
    if not (ids := [id_ for id_ in ids[1 if has_header else 0 :] if id_]):
        raise UserError(f"The split list {path} is empty. Write one id on each line.")
    return ids


def read_mapping(path: Path) -> dict[str, str]:
    """MSVD's youtube_mapping.txt, from each clip's name to its `vid` number and back."""
    mapping = {}
    for number, line in _content(read_text(path)):
        if len(pair := line.split()) != 2:
            raise UserError(f"{path}, line {number}: expected a clip's name and its vid number.")
        mapping[pair[0]], mapping[pair[1]] = pair[1], pair[0]
    return mapping


def _unquoted(cell: str) -> str:
    return match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell


def _content(text: str) -> Iterator[tuple[int, str]]:
    """Numbers the lines that are not blank or comments. Only LF ends one: captions hold others."""
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.lstrip("\ufeff").strip()  # joined files have a byte-order mark at each joint
        if line and not (line[0] == "#" and (line[1:2] in "# " or "\t" not in line)):
            yield number, line
