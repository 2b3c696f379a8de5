"""The standard splits of the public data sets, and the hashed split of data that has none."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping

import xxhash
from msgspec.structs import replace

from jaxcap.config import SPLITS, DataConfig, Split
from jaxcap.data.item import MSVD_NAME, Item
from jaxcap.errors import UserError

log = logging.getLogger(__name__)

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


def standard_split(
    items: list[Item], data: DataConfig, has_input: Callable[[Item], bool]
) -> list[Item]:
    """The items of `data.standard_split`, in its splits. Stops unless the sizes are right."""
    name = str(data.standard_split)
    sizes = STANDARD_SIZES[name]
    if name != "coco" and not data.split_lists:
        numbers = _msvd_numbers(items, has_input) if name == "msvd" else _numbers(items, "video", 0)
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


def _msvd_numbers(items: list[Item], has_input: Callable[[Item], bool]) -> dict[str, int]:
    """Sorting the 1,970 names by byte gives vid1 to vid1970."""
    if numbers := _numbers(items, "vid", 1):
        return numbers
    total = sum(STANDARD_SIZES["msvd"])
    clips = [item for item in items if MSVD_NAME.fullmatch(item.key)]
    if len(clips) > total:  # the corpus also describes clips that are not in the video archive
        clips = list(filter(has_input, clips))
    keys = sorted((item.key for item in clips), key=lambda key: key.removesuffix(".avi").encode())
    return {key: number for number, key in enumerate(keys)} if len(keys) == total else {}


def fill_splits(
    items: list[Item], data: DataConfig, files: Mapping[str, str], features: Mapping[str, str]
) -> list[Item]:
    """Hashes the split of data that has none, or takes a missing validation split from train.

    `files` and `features` hold digests by key, of each item's media file and outside features.
    """
    given = {item.split for item in items if item.split}
    if given and ("validation" in given or "train" not in given):
        return items
    test_share = 0.0 if given else data.test_share
    if test_share + data.validation_share >= 1:
        raise UserError("data.validation_share and data.test_share leave nothing to train on.")
    if given:
        log.info("The data has no validation split: taking one from train, by a stable hash.")
    else:
        log.info("The data gives no split: making one by a stable hash.")

    def hashed(anchor: str) -> Split:
        # The shares grow from opposite ends, so that changing one leaves the other's items alone.
        place = xxhash.xxh3_64_intdigest(anchor.encode()) / 2**64
        if place < test_share:
            return "test"
        return "validation" if place >= 1 - data.validation_share else "train"

    return [
        replace(item, split=hashed(anchor)) if not given or item.split == "train" else item
        for item, anchor in zip(items, _anchors(items, files, features), strict=True)
    ]


def _anchors(items: list[Item], files: Mapping[str, str], features: Mapping[str, str]) -> list[str]:
    """For each item, the text to hash: the same for all that a group, file or features join.

    A group comes before a file's content, and that before a name, so that neither a new member of
    a group nor a new copy of a file changes the anchor.
    """
    parents: dict[str, str] = {}

    def root(label: str) -> str:
        while (parent := parents.setdefault(label, label)) != label:
            parents[label] = parents[parent]
            label = parent
        return label

    firsts = []
    for item in items:
        # The segments of a file have the id of their rows as their last name.
        name = item.names[-1] if item.names and "@" in item.key else item.key
        ranked = (item.group, files.get(item.key), name, features.get(item.key))
        labels = [f"{rank}:{text}" for rank, text in enumerate(ranked) if text]
        roots = [root(label) for label in labels]
        parents.update(dict.fromkeys(roots, min(roots)))
        firsts.append(labels[0])
    return [root(label) for label in firsts]
