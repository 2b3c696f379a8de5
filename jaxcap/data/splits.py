"""The hashed split, for data that gives none."""

import logging
from collections.abc import Mapping

import xxhash
from msgspec.structs import replace

from jaxcap.config import DataConfig, Split
from jaxcap.data.item import Item
from jaxcap.errors import UserError

log = logging.getLogger(__name__)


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
        name = item.spellings[0] if item.is_segment else item.key  # a segment goes by its file
        ranked = (item.group, files.get(item.key), name, features.get(item.key))
        labels = [f"{rank}:{text}" for rank, text in enumerate(ranked) if text]
        roots = [root(label) for label in labels]
        parents.update(dict.fromkeys(roots, min(roots)))
        firsts.append(labels[0])
    return [root(label) for label in firsts]
