"""The one reader of caption files, for training, evaluation and scoring."""

import contextlib
import gc
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from jaxcap.config import DataConfig, Split
from jaxcap.data.columns import no_columns
from jaxcap.data.delimited import read_delimited
from jaxcap.data.item import MSVD_NAME, SPLIT_NAMES, Item
from jaxcap.data.json_layouts import read_json
from jaxcap.data.lines import read_lines, read_mapping, starts_with_id
from jaxcap.data.split_lists import apply_lists, lists_beside
from jaxcap.data.text_file import MAX_CAPTION_LENGTH, read_text
from jaxcap.errors import UserError, listing

__all__ = ["Item", "read_captions"]

_DEFAULTS = DataConfig()
_about = attrgetter("names", "group", "split", "second_split")
_STANDARD_FILE = re.compile(
    r"sents_(train|val|test)_|captions_(train|val)20\d\d|MSRVTT_JSFUSION_(test)"
    r"|vatex_(?:public_)?(training|validation|test)|(training|testing)_label"
)


@contextlib.contextmanager
def _no_cycle_collection() -> Iterator[None]:
    """Rows hold no cycles, and searching them for some takes a third of the time on large files."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_no_cycle_collection()
def read_captions(paths: Sequence[str | Path], data: DataConfig = _DEFAULTS) -> list[Item]:
    """The items of caption files in any known layout, in order of first appearance.

    Rows that share an id are one item, unless their start or end differs: those get the ids
    `ID@START-END`. An item has the split that its file gives it, if any. Empty captions are kept.
    """
    if not paths:
        raise UserError("No caption file is given. Set data.captions.")
    items: list[Item] = []
    for source in dict.fromkeys(map(str, paths)):
        if source.startswith("tfds:"):
            from jaxcap.data.tfds_source import read_tfds

            found = _join(read_tfds(source.removeprefix("tfds:"), data), source)
        else:
            path = Path(source).expanduser()
            found = _add_context(_join(_read_file(path, data), source), path, len(paths) > 1)
        if not found:
            raise UserError(f"{source} holds no captions. Check the file, and data.language.")
        items += found
    return _name_segments(_join(items, listing(paths)) if len(paths) > 1 else items)


def _read_file(path: Path, data: DataConfig) -> Iterable[Item]:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        from jaxcap.data.workbook import read_workbook

        return read_workbook(path, data)
    if suffix in (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".pkl", ".pickle"):
        raise UserError(f"{path}: {suffix} files are not read. Save it as .xlsx, CSV or JSON.")
    text = read_text(path)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return read_json(str(path), text, data, lines=suffix in (".jsonl", ".ndjson"))
    if table := read_delimited(str(path), text, data):
        return table
    if suffix == ".csv" or (suffix == ".tsv" and not starts_with_id(text)):
        first = text.lstrip().partition("\n")[0]
        raise UserError(f"{path}: {no_columns(data)}. Its first line is {first[:200]!r}.")
    return read_lines(str(path), text, data)


def _join(rows: Iterable[Item], source: str) -> list[Item]:
    firsts: dict[object, Item] = {}
    captions: dict[object, list[str]] = defaultdict(list)
    for row in rows:
        for caption in row.captions:
            if len(caption) > MAX_CAPTION_LENGTH:
                raise UserError(
                    f"{source}: a caption of {row.key[:100]} is over the limit of "
                    f"{MAX_CAPTION_LENGTH:,} characters. Shorten it, or look for a quote left open."
                )
        key = (row.key, row.start, row.end) if row.is_segment else row.key
        captions[key] += row.captions
        if _about(first := firsts.setdefault(key, row)) != _about(row):
            firsts[key] = _reconcile(first, row, source)
    return [replace(item, captions=tuple(captions[key])) for key, item in firsts.items()]


def _reconcile(first: Item, row: Item, source: str) -> Item:
    """Joins what two rows say about one item. A split, group or file on either holds for both."""
    for role, values in (
        ("groups", {*filter(None, (first.group, row.group))}),
        ("files", {*first.names[:1], *row.names[:1]}),
    ):
        if len(values) > 1:
            raise UserError(
                f"{source}: the id {row.key} has several {role}: {listing(sorted(values))}. "
                "Give it one, or choose another column with data.id_column."
            )
    given = (first.split, first.second_split, row.split, row.second_split)
    split, second_split, *_ = [*dict.fromkeys(filter(None, given)), None, None]
    names, group = max(first.names, row.names, key=len), first.group or row.group
    return replace(first, names=names, group=group, split=split, second_split=second_split)


def _add_context(items: list[Item], path: Path, among_several: bool) -> list[Item]:
    """Adds what a file's name, and the files beside it in the standard downloads, say."""
    if (beside := path.with_name("youtube_mapping.txt")).is_file():
        mapping = read_mapping(beside)
        items = [
            replace(item, names=(*item.names, name))
            if (name := mapping.get(item.key.removesuffix(".avi")))
            else item
            for item in items
        ]
    items = [_with_msvd_group(item) for item in items]
    if any(item.split for item in items):
        return items
    if lists := lists_beside(path):
        return apply_lists(items, lists)[0]
    split = _split_in_name(path.stem, among_several)
    return [replace(item, split=split) for item in items] if split else items


def _with_msvd_group(item: Item) -> Item:
    """Clips cut from one YouTube video are a group."""
    match = next(filter(None, map(MSVD_NAME.fullmatch, item.spellings)), None)
    if match and not item.group and 0 < int(match[3]) - int(match[2]) <= 100:
        return replace(item, group=match[1])
    return item


def _split_in_name(stem: str, among_several: bool) -> Split | None:
    if match := _STANDARD_FILE.match(stem):
        return SPLIT_NAMES[next(filter(None, match.groups()))]
    # A lone `test.csv` may be anything, but beside `train.csv` it must not be trained on.
    splits = {
        SPLIT_NAMES[word] for word in re.findall("[a-z]+", stem.lower()) if word in SPLIT_NAMES
    }
    return splits.pop() if among_several and len(splits) == 1 else None


def _name_segments(items: list[Item]) -> list[Item]:
    counts = Counter(item.key for item in items)

    def named(item: Item) -> Item:
        span = "-".join("" if time is None else f"{time:.12g}" for time in (item.start, item.end))
        return replace(item, id=f"{item.key}@{span}", names=item.spellings)

    return [named(item) if counts[item.key] > 1 and item.is_segment else item for item in items]
