"""Reads a prepared TensorFlow Datasets folder through Grain, without TensorFlow or a network."""

import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from msgspec.structs import replace
from PIL import Image
from tqdm import tqdm

from jaxcap.config import DataConfig
from jaxcap.data.columns import find_columns
from jaxcap.data.item import SPLIT_NAMES, Item
from jaxcap.data.json_layouts import read_records
from jaxcap.data.matching import MEDIA_SUFFIXES
from jaxcap.errors import UserError, listing

_MEDIA_FEATURES = ("image", "video")


def read_tfds(name: str, data: DataConfig) -> Iterator[Item]:
    """The items of the data set `name`. Each is named for the file that `unpack_media` writes."""
    builder = _builder(name, data)
    for split in builder.info.splits:
        stems, records = [], []
        for media, record in _examples(builder, split):
            stems.append(xxhash.xxh3_128_hexdigest(media))
            records.append(record)
        # A data set with no splits of its own calls everything `train`.
        given = None if [*builder.info.splits] == ["train"] else SPLIT_NAMES[split]
        try:
            if records and not find_columns([*records[0]], data):  # no id: go by the content
                records = [r | {"key": stem} for r, stem in zip(records, stems, strict=True)]
            for item, stem in zip(read_records(records, data), stems, strict=True):
                yield replace(item, names=(stem, *item.names), split=item.split or given)
        except ValueError as error:
            raise UserError(f"tfds:{name}, split {split}: {error}.") from None


def unpack_media(name: str, data: DataConfig, cache_dir: Path) -> Path:
    """A folder of the data set's encoded media, written on the first call."""
    builder = _builder(name, data)
    files = sorted(Path(builder.data_dir).iterdir())
    stamp = repr([(file, file.stat().st_size, file.stat().st_ctime_ns) for file in files])
    folder = cache_dir / "tfds" / xxhash.xxh3_128_hexdigest(stamp.encode())
    if (finished := folder / ".finished").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    # Files appear whole, so that jobs can do this together, and a killed one can go on.
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as work:
        for split in builder.info.splits:
            for media, _ in _examples(builder, split):
                path = folder / (xxhash.xxh3_128_hexdigest(media) + _suffix(media))
                if not path.exists():
                    (partial := Path(work, "partial")).write_bytes(media)
                    partial.replace(path)
    finished.touch()
    return folder


def _builder(name: str, data: DataConfig) -> Any:
    os.environ.setdefault("NO_GCE_CHECK", "true")
    try:
        from tensorflow_datasets.core import read_only_builder, registered
    except ImportError:
        raise UserError(f"tfds:{name} needs an extra: pip install 'jaxcap[tfds]'.") from None
    root = Path(data.tfds_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))
    cure = "Prepare it with file_format='array_record', and set data.tfds_dir to its local folder."
    if not root.expanduser().is_dir():
        raise UserError(f"tfds:{name}: {root} is not a folder. {cure}")
    try:
        # Unlike `tfds.builder`, this asks neither the community catalogue nor a cloud bucket.
        builder = read_only_builder.builder_from_files(name, data_dir=root.expanduser().absolute())
    except (registered.DatasetNotFoundError, ValueError, OSError):
        raise UserError(f"tfds:{name} is not a prepared data set in {root}. {cure}") from None
    if getattr(builder.info.file_format, "value", None) != "array_record":
        raise UserError(f"tfds:{name} is in a format that needs TensorFlow. {cure}")
    if unknown := [split for split in builder.info.splits if split not in SPLIT_NAMES]:
        raise UserError(f"tfds:{name} has the splits {listing(unknown)}. Use train, val and test.")
    return builder


def _examples(builder: Any, split: str) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Each example's encoded media, and its other features as plain values."""
    import grain
    from tensorflow_datasets.core import example_parser

    # Parsing without decoding leaves an image as the bytes of its file.
    parser = example_parser.ExampleParserNp(builder.info.features.get_serialized_info())
    source = builder.as_data_source(split).data_source
    examples = grain.MapDataset.source(source).map(parser.parse_example)
    in_order = examples.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    for example in tqdm(in_order, f"Reading {split}", len(source), delay=2, mininterval=1):
        media = next((example.pop(key) for key in _MEDIA_FEATURES if key in example), None)
        if not isinstance(media := np.asarray(media, object).tolist(), bytes):
            raise UserError(
                f"tfds:{builder.name} has no `image` or `video` feature that holds one encoded "
                "file. Use an Image feature, or store each video's file as bytes."
            )
        yield media, {key: _plain(value) for key, value in example.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):  # COCO's `captions` is a sequence of ids and texts
        return _plain(value.get("text"))
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list):
        return [_plain(part) for part in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _suffix(media: bytes) -> str:
    """An image's suffix. Any other file counts as video, whose decoder goes by the content."""
    try:
        suffix = f".{Image.open(io.BytesIO(media)).format}".lower()
    except (OSError, Image.DecompressionBombError):
        return ".mp4"
    return suffix if suffix in MEDIA_SUFFIXES else ".jpg"
