"""Finds the columns of a table, or the keys of a JSON record, by their names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxcap.config import DataConfig
from jaxcap.errors import listing

_MEDIA = "(video|vid|image|img|clip|photo|picture|media)"
_FILE = f"{_MEDIA}|{_MEDIA}?(file|filename|filepath|path)|{_MEDIA}name"
_MEDIA_ID = f"({_MEDIA}|file)id"
_SECONDS = "(time)?(s|secs?|seconds)?"
# In each list an earlier pattern wins: beside `file` and `caption`, `id` and `comment` are extras.
_IDS = (f"{_FILE}|{_MEDIA_ID}", "id", "name|key")
_CAPTIONS = ("caption|captiontext", "sentence|description|text|reference", "comment|annotation")


class Columns(NamedTuple):
    """Positions in a row. `file` names the media where a table has it beside an id."""

    id: int
    captions: list[int]
    file: int | None
    split: int | None
    group: int | None
    start: int | None
    end: int | None


def plain(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_columns(header: Sequence[str], data: DataConfig) -> Columns | None:
    """The columns that `header` names, or None if it lacks an id or a caption.

    Raises ValueError where it can be read in two ways.
    """
    names = [plain(name) for name in header]
    ids = _matches(names, [re.escape(plain(data.id_column))] if data.id_column else _IDS)
    captions = _caption_columns(names, data)
    if not ids or not captions:
        return None
    if not data.caption_columns and len({names[i].rstrip("s0123456789") for i in captions}) > 1:
        raise _ambiguous("captions", header, captions, "Choose with data.caption_columns")
    files = [i for i in ids if re.fullmatch(_FILE, names[i])]
    file = files[0] if len(ids) == 2 and len(files) == 1 else None
    if file is not None:
        ids.remove(file)
    if len(ids) > 1:
        raise _ambiguous("id", header, ids, "Choose one with data.id_column, or rename the others")
    if other := _matches(names, ["(start|end)(time)?(ms|milliseconds|min|minutes|frame)"]):
        raise ValueError(f"give {header[other[0]]!r} in seconds, in columns named start and end")

    def optional(role: str, *patterns: str) -> int | None:
        found = _matches(names, patterns)
        if len(found) > 1:
            raise _ambiguous(role, header, found, "Rename all but one")
        return found[0] if found else None

    return Columns(
        ids[0],
        captions,
        file,
        optional("split", "(data|dataset)?split", "subset|partition|set"),
        optional("group", "group(id|name)?"),
        optional("start", f"(start|begin){_SECONDS}"),
        optional("end", f"(end|stop){_SECONDS}"),
    )


def no_columns(data: DataConfig) -> str:
    """What to tell a user whose file has no header that `find_columns` accepts."""
    id_name = repr(data.id_column) if data.id_column else "file, video, image, id, ..."
    captions = listing(map(repr, data.caption_columns)) or "caption, description, text, ..."
    return (
        f"found no header with an id column ({id_name}) and a caption column ({captions}). "
        "Add one, or name yours with data.id_column and data.caption_columns"
    )


def _caption_columns(names: list[str], data: DataConfig) -> list[int]:
    if data.caption_columns:
        wanted = {plain(name) for name in data.caption_columns}
        return [i for i, name in enumerate(names) if name in wanted] if wanted <= {*names} else []
    language = re.escape(plain(data.language))
    vatex = "chcap" if language == "zh" else f"{language}cap"
    numbered = [rf"({words})s?\d*" for words in _CAPTIONS]
    return _matches(names, [rf"caption{language}\d*|{vatex}", *numbered])


def _matches(names: list[str], patterns: Sequence[str]) -> list[int]:
    """The positions that match the first pattern to match any."""
    for pattern in patterns:
        if found := [i for i, name in enumerate(names) if re.fullmatch(pattern, name)]:
            return found
    return []


def _ambiguous(role: str, header: Sequence[str], found: list[int], cure: str) -> ValueError:
    names = listing(repr(header[i].strip()) for i in found)
    return ValueError(f"the columns are ambiguous: {names} could each hold the {role}. {cure}")
