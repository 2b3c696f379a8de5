"""Predictions and references, from files or from memory, brought to the same item keys."""

import json
import re
import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from jaxcap.config import DataConfig
from jaxcap.data.captions import read_captions
from jaxcap.errors import UserError, listing

File = str | PathLike[str]
Predictions = File | Mapping[Any, Any] | Sequence[Mapping[str, Any]]
References = File | Sequence[File] | Mapping[Any, Any] | Sequence[Mapping[str, Any]]

_ID_FIELDS = ("image_id", "video_id", "id")
_LAYOUT = 'Write a list of {"image_id": ..., "caption": ...}.'
_SETTING = re.compile(r"\bdata\.(id_column|caption_columns|language)\b")
_NOT_SPACE = re.compile(r"\S")


def read_predictions(source: Predictions) -> list[tuple[str, str]]:
    """(id as text, caption) for each prediction, in order and with any repeated ids."""
    name, data = "predictions", source
    if isinstance(source, str | PathLike):
        name, data = str(source), _read_json(Path(source))
    pairs = []
    for key, captions in _entries(data, name):
        if not captions:
            raise UserError(f'{name}: id {key} has no caption. Write "" for an empty one.')
        pairs += [(key, caption) for caption in captions]
    if not pairs:
        raise UserError(f"{name}: there are no predictions. {_LAYOUT}")
    return pairs


def read_references(
    source: References, data: DataConfig
) -> tuple[dict[str, Sequence[str]], dict[str, str]]:
    """Item key -> captions, and another spelling of an id -> the one item that it names."""
    files: Any = [source] if isinstance(source, str | PathLike) else source
    if isinstance(files, Sequence) and files and isinstance(files[0], str | PathLike):
        try:
            items = read_captions([str(file) for file in files], data)
        except UserError as error:
            # The reader names the settings of a training run. Here they are options.
            message = _SETTING.sub(lambda name: "--" + name[1].replace("_", "-"), str(error))
            raise UserError(message) from None
        owners = Counter(name for item in items for name in {item.key, *item.names})
        aliases = {name: item.key for item in items for name in item.names if owners[name] == 1}
        return {item.key: item.captions for item in items}, aliases
    captions: dict[str, list[str]] = defaultdict(list)
    for key, texts in _entries(source, "references"):
        captions[key] += texts
    return dict(captions), {}


def by_item(predictions: list[tuple[str, str]], aliases: Mapping[str, str]) -> dict[str, str]:
    """Item key -> caption. Refuses two predictions for one item, however its id is spelled."""
    spellings = defaultdict(list)
    for name, _ in predictions:
        spellings[aliases.get(name, name)].append(name)
    repeated = [" = ".join(dict.fromkeys(names)) for names in spellings.values() if len(names) > 1]
    if repeated:
        raise UserError(
            f"More than one prediction for the ids {listing(repeated)}. Keep one for each id."
        )
    return {aliases.get(name, name): caption for name, caption in predictions}


def _read_json(path: Path) -> Any:
    """One JSON value, or a list of them if the file is JSON Lines."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            repeated = [key for key, n in Counter(key for key, _ in pairs).items() if n > 1]
            raise UserError(f"{path}: more than one value for {listing(repeated)}. Keep one each.")
        return fields

    decoder = json.JSONDecoder(object_pairs_hook=unique)
    values, position = [], 0
    try:
        text = path.read_text(encoding="utf-8-sig")
        while start := _NOT_SPACE.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
    except FileNotFoundError:
        raise UserError(f"{path}: no such file of predictions. Check the path.") from None
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise UserError(f"{path}: broken JSON at {place} ({error.msg}). {_LAYOUT}") from None
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path}: unreadable JSON ({error}). {_LAYOUT}") from None
    return values[0] if len(values) == 1 else values


def _entries(data: Any, name: str) -> Iterator[tuple[str, list[str]]]:
    """(id as text, captions) from records, from COCO annotations, or from a mapping by id."""
    if isinstance(data, Mapping) and "annotations" in data:
        data = data["annotations"]
    if isinstance(data, Mapping) and "caption" not in data:
        for key, value in data.items():
            yield _key(key, name), _captions(value, f"{name}: id {key}")
        return
    records = data if isinstance(data, list | tuple) else [data]
    for number, record in enumerate(records, 1):
        place = f"{name}: entry {number}"
        fields = record if isinstance(record, Mapping) else {}
        field = next((field for field in _ID_FIELDS if field in fields), None)
        if field is None or "caption" not in fields:
            lacking = "caption" if field else "image_id"
            raise UserError(f'{place} has no "{lacking}": {reprlib.repr(record)}. {_LAYOUT}')
        key = _key(record[field], place)
        yield key, _captions(record["caption"], f"{place} (id {key})")


def _key(value: Any, place: str) -> str:
    if isinstance(value, str):
        return value
    # Tables turn whole numbers into floats, which hold them exactly up to 2 ** 53.
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    if whole or (isinstance(value, Integral) and not isinstance(value, bool)):
        return str(int(value))
    raise UserError(f"{place}: the id {reprlib.repr(value)} must be text or a whole number.")


def _captions(value: Any, place: str) -> list[str]:
    """A caption or a list of them, each as text or, as the toolkit has it, {"caption": text}."""
    values = value if isinstance(value, list | tuple) else [value]
    texts = [each.get("caption") if isinstance(each, Mapping) else each for each in values]
    if not all(isinstance(text, str) for text in texts):
        raise UserError(f"{place}: a caption must be text, not {reprlib.repr(value)}. {_LAYOUT}")
    return texts  # type: ignore[return-value]
