"""The standard splits of MSVD, MSR-VTT and COCO."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from msgspec.structs import replace

from jaxcap.config import SPLITS, DataConfig
from jaxcap.data.item import MSVD_NAME, Item
from jaxcap.data.matching import NameIndex
from jaxcap.errors import UserError

STANDARD_SIZES = {
    "msvd": (1200, 100, 670),
    "msrvtt": (6513, 497, 2990),
    "coco": (113_287, 5000, 5000),
}
_STANDARD_FILES = {
    "msvd": "the three sents_*.txt files, AllVideoDescriptions.txt, or the corpus CSV together "
    "with all 1,970 clips",
    "msrvtt": "train_val_videodatainfo.json and test_videodatainfo.json",
    "coco": "Karpathy's dataset_coco.json",
}


def standard_split(items: list[Item], data: DataConfig, inputs: Sequence[NameIndex]) -> list[Item]:
    """The items of `data.standard_split`, in its splits. Stops unless the sizes are right."""
    name = str(data.standard_split)
    sizes = STANDARD_SIZES[name]
    if name != "coco" and not data.split_lists:
        numbers = _msvd_numbers(items, inputs) if name == "msvd" else _numbers(items, "video", 0)
        by_number = [split for split, size in zip(SPLITS, sizes, strict=True) for _ in range(size)]
        if numbers:
            items = [
                replace(item, split=by_number[numbers[item.key]], second_split=None)
                for item in items
                if 0 <= numbers.get(item.key, -1) < len(by_number)
            ]
    counts = Counter(item.split for item in items)
    if (found := tuple(counts[split] for split in SPLITS)) != sizes:
        raise UserError(
            f"The standard {name} split has {_sizes(sizes)} train, validation and test items, but "
            f"data.captions gives {_sizes(found)} among {len(items):,}. Give "
            f"{_STANDARD_FILES[name]}. For another split, set data.standard_split=null."
        )
    return [item for item in items if item.split]


def _sizes(sizes: tuple[int, ...]) -> str:
    return "/".join(f"{size:,}" for size in sizes)


def _numbers(items: list[Item], prefix: str, first: int) -> dict[str, int]:
    """The place, from 0, of each item that has a name like `video12`."""
    pattern = re.compile(rf"{prefix}(\d{{1,9}})(\.\w+)?")
    return {
        item.key: int(match[1]) - first
        for item in items
        for match in filter(None, map(pattern.fullmatch, item.spellings))
    }


def _msvd_numbers(items: list[Item], inputs: Sequence[NameIndex]) -> dict[str, int]:
    if numbers := _numbers(items, "vid", 1):
        return numbers
    # The corpus CSV also describes clips that are not in the video archive.
    order = _msvd_order(item.key for item in items) or _archive_order(inputs)
    places = {name: place for place, name in enumerate(order)}
    return {item.key: places.get(item.key.removesuffix(".avi"), -1) for item in items if order}


def name_msvd_clips(items: list[Item], inputs: Sequence[NameIndex]) -> list[Item]:
    """Stands in for a missing youtube_mapping.txt, where all of MSVD's clips are at hand."""
    numbers = _numbers([item for item in items if not item.names], "vid", 1)
    names = dict(enumerate(_archive_order(inputs))) if numbers else {}
    return [
        replace(item, names=(name,)) if (name := names.get(numbers.get(item.key, -1))) else item
        for item in items
    ]


def _archive_order(inputs: Sequence[NameIndex]) -> list[str]:
    return _msvd_order(PurePath(path).name for index in inputs for path in index.paths)


def _msvd_order(names: Iterable[str]) -> list[str]:
    """The names of vid1 to vid1970, which are in byte order. Empty unless exactly all are given."""
    clips = {stem for name in names if MSVD_NAME.fullmatch(stem := name.partition(".")[0])}
    return sorted(clips) if len(clips) == sum(STANDARD_SIZES["msvd"]) else []
