"""A user's data, read, split, matched to its media and features, and checked."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from jaxcap.cache import cache_root
from jaxcap.clip import Clip
from jaxcap.config import SPLITS, DataConfig, Split
from jaxcap.data.captions import read_captions
from jaxcap.data.item import Item
from jaxcap.data.matching import NameIndex
from jaxcap.data.media_files import MediaFiles
from jaxcap.data.outside_features import FeatureSource, OutsideFeatures
from jaxcap.data.problems import Kind, Problem, Skipped, report
from jaxcap.data.split_lists import apply_lists
from jaxcap.data.splits import fill_splits
from jaxcap.data.standard_splits import name_msvd_clips, standard_split
from jaxcap.errors import UserError

__all__ = ["Dataset", "OutsideFeatures", "Skipped", "load_dataset"]

log = logging.getLogger(__name__)

EMPTY = Kind("empty caption", "Write the caption, or delete its row")
TWO_SPLITS = Kind("in two splits", "Keep each item in one")
NO_SPLIT = Kind("no split, though other items have one", "Give every item a split, or none")
NO_CAPTIONS = Kind("in a split list, but has no caption", "Check the id, or take it off the list")
COPY = Kind("the same media as an item of another split", "Remove it, or put both in one split")

_has_words = re.compile(r"[^\W_]").search


@dataclass(frozen=True)
class Dataset:
    """Usable items in the order of their keys, with their clips and features in the same order."""

    items: list[Item]
    clips: list[Clip] | None
    features: dict[str, OutsideFeatures]
    skipped: list[Skipped]


def load_dataset(
    data: DataConfig,
    *,
    cache_dir: str | Path | None,
    need_media: bool,
    probe: Callable[[Clip], None],
    splits: Collection[Split] = SPLITS,
) -> Dataset:
    """The items of `splits`. An item's split does not depend on which splits are asked for.

    Raises one UserError with all their problems, unless `data.skip_bad` leaves those items out.
    `probe` raises UserError for a clip that cannot be decoded; it is called from several threads.
    """
    cache = cache_root(cache_dir)
    items = sorted(read_captions(data.captions, data), key=lambda item: item.key)
    media = _open_media(data, cache, need_media)
    sources = {name: FeatureSource(name, path, cache) for name, path in data.features.items()}
    inputs = [source.index for source in (media, *sources.values()) if source]
    items, unknown = _given_splits(name_msvd_clips(items, inputs), data, inputs)

    # Every split is matched, since what is in one bears on what may be in another.
    clips, media_problems = media.match(items) if media else ({}, [])
    problems = [Problem(NO_CAPTIONS, id_) for id_ in unknown] + media_problems * need_media
    arrays: dict[str, str] = defaultdict(str)
    for name in sorted(sources):
        digests, found = sources[name].check(items)
        problems += found
        for key, digest in digests.items():
            arrays[key] += digest
    items = fill_splits(items, data, {key: clip.digest for key, clip in clips.items()}, arrays)
    problems += _split_problems(items, {} if data.standard_split else clips)

    items = [
        item for item in items if not item.split or {item.split, item.second_split} & {*splits}
    ]
    problems += _caption_problems(items, data)
    if media and need_media:
        problems += media.check({i.key: clips[i.key] for i in items if i.key in clips}, probe)
    absent = [Item(id_, (), split=split) for id_, split in unknown.items() if split in splits]
    items, skipped = _usable(items + absent, problems, data)
    return Dataset(
        items,
        [clips[item.key] for item in items] if need_media else None,
        {name: source.select(items) for name, source in sources.items()},
        skipped,
    )


def _open_media(data: DataConfig, cache: Path, need_media: bool) -> MediaFiles | None:
    """Media that is there is used even when not needed, so that the hashed split is the same."""
    roots: list[str | Path] = [*data.media]
    for source in data.captions:
        if source.startswith("tfds:"):
            from jaxcap.data.tfds_source import unpack_media

            roots.append(unpack_media(source.removeprefix("tfds:"), data, cache))
    if need_media and not roots:
        raise UserError("No media is given. Set data.media to the folder of the clips or images.")
    if not need_media:
        roots = [root for root in roots if Path(root).expanduser().exists()]
    return MediaFiles(roots, cache) if roots else None


def _given_splits(
    items: list[Item], data: DataConfig, inputs: list[NameIndex]
) -> tuple[list[Item], dict[str, Split]]:
    """The items that the lists and the standard split keep, and listed ids that have no item."""
    total = len(items)
    unknown: dict[str, Split] = {}
    if data.split_lists:
        items, unknown = apply_lists(items, data.split_lists)
    items = [item for item in items if not item.unlisted]
    if data.standard_split:
        items = standard_split(items, data, inputs)
    if len(items) < total:
        log.info("Ignoring %s items that are in no split list.", f"{total - len(items):,}")
    return items, unknown


def _split_problems(items: list[Item], clips: Mapping[str, Clip]) -> Iterator[Problem]:
    # Of identical media, the copy in the latest split stays: a test set is never made smaller.
    placed = [item for item in items if item.split and item.key in clips]
    placed.sort(key=lambda item: SPLITS.index(item.split))
    keepers = {clips[item.key][1:]: item for item in placed}
    for item in placed:
        if (keeper := keepers[clips[item.key][1:]]).split != item.split:
            yield Problem(COPY, item.id, f"{item.split}; {keeper.key} is in {keeper.split}")
    for item in items:
        if item.second_split:
            yield Problem(TWO_SPLITS, item.id, f"{item.split} and {item.second_split}")
        elif not item.split:
            yield Problem(NO_SPLIT, item.id)


def _caption_problems(items: list[Item], data: DataConfig) -> Iterator[Problem]:
    for item in items:
        good = sum(map(bool, map(_has_words, item.captions)))
        # A published data set is used as it is, or its scores would not be comparable.
        if not good or (good < len(item.captions) and not data.standard_split):
            yield Problem(EMPTY, item.id, f"{len(item.captions) - good} of {len(item.captions)}")


def _usable(
    items: list[Item], problems: list[Problem], data: DataConfig
) -> tuple[list[Item], list[Skipped]]:
    """Reports the problems of `items`, and parts those that can be used from the others."""
    by_key: dict[str, list[Problem]] = {item.key: [] for item in items}
    problems = [problem for problem in problems if str(problem.id) in by_key]
    report(problems, skip_bad=data.skip_bad)
    for problem in problems:
        by_key[str(problem.id)].append(problem)
    usable, skipped = [], []
    for item in items:
        if not (found := by_key[item.key]):
            usable.append(item)
        elif {p.kind for p in found} == {EMPTY} and (rest := [*filter(_has_words, item.captions)]):
            usable.append(replace(item, captions=tuple(rest)))
        else:
            skipped.append(Skipped(item.id, item.split, "; ".join(p.reason for p in found)))
    if skipped and not usable:
        raise UserError(f"No item can be used. The first, {skipped[0].id}: {skipped[0].reason}.")
    counts = Counter(item.split for item in usable)
    log.info("Items: %s.", ", ".join(f"{n:,} {s}" for s in SPLITS if (n := counts[s])) or "none")
    return usable, skipped
