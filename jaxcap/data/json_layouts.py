"""Reads captions from JSON: COCO, Karpathy, MSR-VTT, lists of records and maps of ids."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from jaxcap.config import DataConfig
from jaxcap.data.columns import Columns, find_columns, no_columns
from jaxcap.data.item import Item, parse_split
from jaxcap.data.table import parse_span
from jaxcap.errors import UserError, listing

Id = int | str


# Typed layouts let the decoder skip what is not needed, such as Karpathy's tokens.
class _Sentence(msgspec.Struct, gc=False):
    raw: str


class _Image(msgspec.Struct, gc=False):
    id: Id | None = None
    file_name: str = ""
    filename: str = ""
    cocoid: int | None = None
    split: str | None = None
    sentences: list[_Sentence] | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    caption: str | None


class _Coco(msgspec.Struct):
    annotations: list[_Annotation]
    images: list[_Image] = []


class _Karpathy(msgspec.Struct):
    images: list[_Image]


class _Video(msgspec.Struct, gc=False):
    video_id: Id
    split: str | None = None
    url: str | None = None


class _VideoSentence(msgspec.Struct, gc=False):
    video_id: Id
    caption: str | None


class _MsrVtt(msgspec.Struct):
    sentences: list[_VideoSentence]
    videos: list[_Video] = []


def read_json(name: str, text: str, data: DataConfig, *, lines: bool = False) -> list[Item]:
    """The items of a JSON file, or with `lines` of a file with a record on each line."""
    try:
        if lines:
            return list(read_records(msgspec.json.Decoder(dict[str, Any]).decode_lines(text), data))
        return list(_layout(text, data))
    except msgspec.ValidationError as error:
        raise UserError(f"{name} is not in a known caption layout: {error}.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{name} is not valid JSON: {_locate(text, error)}. Correct it.") from None
    except ValueError as error:
        raise UserError(f"{name}: {error}.") from None


def _locate(text: str, error: Exception) -> str:
    """Adds a line to the decoder's message, which counts bytes."""
    _, found, offset = str(error).rpartition("(byte ")
    line = text.encode().count(b"\n", 0, int(offset[:-1]) if found else None) + 1
    return f"line {line}: {error}"


def _layout(text: str, data: DataConfig) -> Iterator[Item]:
    top = msgspec.json.decode(text, type=dict[str, msgspec.Raw] | list[dict[str, Any]])
    if isinstance(top, list):
        return read_records(top, data)
    if "annotations" in top:
        return _coco(msgspec.json.decode(text, type=_Coco))
    if "sentences" in top:
        return _msrvtt(msgspec.json.decode(text, type=_MsrVtt))
    if "images" in top:
        return _karpathy(msgspec.json.decode(text, type=_Karpathy))
    return _by_id(text)


def _coco(file: _Coco) -> Iterator[Item]:
    images = {str(image.id): image for image in file.images}
    unknown = _Image()
    for annotation in file.annotations:
        image = images.get(str(annotation.image_id), unknown)
        names = (image.file_name,) if image.file_name else ()
        yield Item(
            annotation.image_id, (annotation.caption or "",), names, parse_split(image.split)
        )


def _karpathy(file: _Karpathy) -> Iterator[Item]:
    for index, image in enumerate(file.images):
        if image.sentences is None or not image.filename:
            raise ValueError(
                f"there are no `annotations`, and image {index} lacks `filename` or `sentences`. "
                "Give a file that holds captions"
            )
        captions = tuple(sentence.raw for sentence in image.sentences) or ("",)
        split = parse_split(image.split)
        if image.cocoid is None:
            yield Item(image.filename, captions, split=split)
        else:  # COCO 2017 has the same images, named by the id alone
            yield Item(image.cocoid, captions, (image.filename, f"{image.cocoid:012}.jpg"), split)


def _msrvtt(file: _MsrVtt) -> Iterator[Item]:
    # `start time` and `end time` are places in the source video: the files are already cut.
    about = {str(video.video_id): (parse_split(video.split), video.url) for video in file.videos}
    for sentence in file.sentences:
        split, url = about.get(str(sentence.video_id), (None, None))
        yield Item(sentence.video_id, (sentence.caption or "",), (), split, url)


def _by_id(text: str) -> Iterator[Item]:
    # Pairs and not a dict, which would keep only the last captions of an id that is repeated.
    for id_, value in json.loads(text, object_pairs_hook=tuple):
        entries = value if isinstance(value, list) else [value]
        captions = [dict(e).get("caption") if isinstance(e, tuple) else e for e in entries]
        if not all(isinstance(caption, str) for caption in captions):
            raise ValueError(
                f"{id_!r} holds no captions. Give COCO, Karpathy or MSR-VTT JSON, a list of "
                "records, or an object from each id to its captions"
            )
        yield Item(id_, tuple(map(str, captions)) or ("",))


def read_records(records: list[dict[str, Any]], data: DataConfig) -> Iterator[Item]:
    """An item for each record, whose keys are read as the header of a table. Raises ValueError."""
    known: dict[tuple[str, ...], Columns | None] = {}
    for number, record in enumerate(records, 1):
        try:
            if (keys := tuple(record)) not in known:
                known[keys] = find_columns(keys, data)
            if (columns := known[keys]) is None:
                raise ValueError(f"among its keys ({listing(keys)}), {no_columns(data)}")
            if "start time" in record and "url" in record:  # MSR-VTT, whose files are already cut
                columns = columns._replace(start=None, end=None)
            yield _record(list(record.values()), columns, is_vatex="enCap" in record)
        except (ValueError, msgspec.ValidationError) as error:
            raise ValueError(f"record {number}: {error}") from None


def _record(values: list[Any], columns: Columns, *, is_vatex: bool) -> Item:
    def text(position: int | None) -> str:
        return "" if position is None or values[position] is None else str(values[position])

    id_ = values[columns.id]
    if type(id_) not in (int, str):
        raise ValueError(f"the id {id_!r} is not text or a whole number. Put it in quotes")
    captions: list[str] = []
    for value in (values[i] for i in columns.captions if values[i] is not None):
        captions += [value] if isinstance(value, str) else msgspec.convert(value, list[str])
    names = (file,) if (file := text(columns.file)) else ()
    group = str(id_).rsplit("_", 2)[0] if is_vatex else text(columns.group) or None
    span = parse_span(text(columns.start), text(columns.end))
    return Item(
        id_, tuple(captions) or ("",), names, parse_split(text(columns.split)), group, *span
    )
