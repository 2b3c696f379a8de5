"""Reads the text files that have an id at the start of each line, and no header."""

import re
from collections.abc import Iterator
from pathlib import Path

from jaxcap.config import DataConfig
from jaxcap.data.columns import find_columns, no_columns
from jaxcap.data.item import Item
from jaxcap.data.text_file import read_text
from jaxcap.errors import UserError

# Without a tab, only a digit or an extension tells an id from the first word of a sentence.
_SPACED = re.compile(r"(?=\S*(?:\d|\.\w))([^\s,;|]+)(?: +(.*))?")
_NUMBERED = re.compile(r"(.+\.\w+)#\d+")  # Flickr's `name.jpg#0`


def read_lines(name: str, text: str, data: DataConfig) -> Iterator[Item]:
    """An item for each line of an id, a tab or a space, and a caption."""
    for number, line in _content(text):
        id_, tab, caption = line.partition("\t")
        if not tab and (match := _SPACED.fullmatch(line)):
            id_, caption = match.groups("")
        elif not tab or "\t" in caption.lstrip():
            raise UserError(
                f"{name}, line {number}: {line[:80]!r} is not an id, a tab and a caption. Correct "
                f"the line. If the file is a table: {no_columns(data)}."
            )
        if "#" in id_ and (match := _NUMBERED.fullmatch(id_.strip())):
            id_ = match[1]
        yield Item(id_.strip(), (caption.strip(),))


def read_ids(path: Path) -> list[str]:
    """The ids of a split list: one on each line, perhaps quoted or below a header."""
    ids = [line.rstrip(",;").strip('"') for _, line in _content(read_text(path))]
    has_header = ids and find_columns([ids[0], "caption"], DataConfig())
    return [id_ for id_ in ids[1 if has_header else 0 :] if id_]


def read_mapping(path: Path) -> dict[str, str]:
    """MSVD's youtube_mapping.txt, from each clip's name to its `vid` number and back."""
    mapping = {}
    for number, line in _content(read_text(path)):
        if len(pair := line.split()) != 2:
            raise UserError(f"{path}, line {number}: expected a clip's name and its vid number.")
        mapping[pair[0]], mapping[pair[1]] = pair[1], pair[0]
    return mapping


def _content(text: str) -> Iterator[tuple[int, str]]:
    """Numbers the lines that are not blank or comments. Only LF ends one: captions hold others."""
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.lstrip("\ufeff").strip()  # joined files have a byte-order mark at each joint
        if line and not (line[0] == "#" and (line[1:2] in "# " or "\t" not in line)):
            yield number, line
