"""Splits given as files of ids."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from jaxcap.config import SPLITS, Split
from jaxcap.data.item import Item
from jaxcap.data.lines import read_ids
from jaxcap.data.matching import NameIndex

_FLICKR8K: dict[Split, str] = {
    "train": "Flickr_8k.trainImages.txt",
    "validation": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}


def lists_beside(captions: Path) -> dict[Split, Path]:
    """Flickr8k's split lists, if `captions` is one of its files and they lie beside it."""
    if not captions.name.lower().startswith(("flickr8k", "captions.txt")):
        return {}
    paths = {split: captions.with_name(name) for split, name in _FLICKR8K.items()}
    return {split: path for split, path in paths.items() if path.is_file()}


def apply_lists(
    items: list[Item], lists: Mapping[Split, str | Path]
) -> tuple[list[Item], dict[str, Split]]:
    """Replaces the items' splits with those of the lists, which may use any of their spellings.

    Also returns the listed ids that name no item.
    """
    owners: dict[str, list[int]] = {}
    for position, item in enumerate(items):
        for spelling in item.spellings:
            owners.setdefault(spelling, []).append(position)
    index = NameIndex(owners, any_media_suffix=True)
    listed: dict[int, dict[Split, None]] = {}
    unknown: dict[str, Split] = {}
    for split in (split for split in SPLITS if split in lists):
        for id_ in read_ids(Path(lists[split]).expanduser()):
            found = [id_] if id_ in owners else index.find([id_])
            if not found:
                unknown[id_] = split
            for position in (position for name in found for position in owners[name]):
                listed.setdefault(position, {})[split] = None

    def placed(item: Item, first: Split | None = None, second: Split | None = None) -> Item:
        return replace(item, split=first, second_split=second, unlisted=first is None)

    return [placed(item, *[*listed.get(i, ())][:2]) for i, item in enumerate(items)], unknown
