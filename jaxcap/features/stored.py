"""Features of a list of clips, extracted once and then read from the store."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec
from tqdm import tqdm

from jaxcap.cache import cache_root
from jaxcap.clip import Clip
from jaxcap.config import Extraction
from jaxcap.data.store import Rows, Store
from jaxcap.features.extractor import Extractor
from jaxcap.features.passes import Pass, group_by_pass
from jaxcap.vision.frames import MediaError


class StoredFeatures:
    """The rows of each clip, by its position. `failures` has the clips that gave none."""

    def __init__(
        self, extractor: Extractor, store: Store, keys: list[str], errors: dict[str, MediaError]
    ) -> None:
        self.extraction = extractor.extraction
        self.key = extractor.key
        self.row_shape = extractor.row_shape
        self.failures = {i: errors[key] for i, key in enumerate(keys) if key not in store}
        self._store, self._keys = store, keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: int) -> Rows:
        """Read-only and memory-mapped. Raises the clip's MediaError if it failed."""
        if index in self.failures:
            raise self.failures[index]
        return self._store[self._keys[index]]


def extract(
    extractions: Iterable[Extraction], clips: Sequence[Clip], cache_dir: str | Path | None = None
) -> dict[Extraction, StoredFeatures]:
    """Extracts the clips that the stores lack. Every clip needs its `digest`."""
    keys = [item_key(clip) for clip in clips]
    found: dict[Extraction, StoredFeatures] = {}
    for group in group_by_pass(extractions):
        extractors = {extraction: Extractor(extraction) for extraction in group}
        stores = {e: open_store(extractor, cache_dir) for e, extractor in extractors.items()}
        errors = _fill(stores, dict(zip(keys, clips, strict=True)))
        found |= {e: StoredFeatures(extractors[e], stores[e], keys, errors) for e in group}
    return found


def _fill(stores: dict[Extraction, Store], clips: dict[str, Clip]) -> dict[str, MediaError]:
    """Runs one pass over the clips that any store lacks, and gives the errors by key."""
    missing = {k: clip for k, clip in clips.items() if any(k not in s for s in stores.values())}
    errors: dict[str, MediaError] = {}
    if not missing:
        return errors
    name = f"{next(iter(stores)).backbone} {' and '.join(e.output for e in stores)}"
    done = len(clips) - len(missing)
    with ExitStack() as stack:
        puts = [(store, stack.enter_context(store.adding())) for store in stores.values()]
        bar = tqdm(desc=name, total=len(clips), initial=done, unit="clip", mininterval=1)
        with bar, closing(Pass(list(stores)).run(missing.values())) as results:
            for key, result in zip(missing, results, strict=True):
                if isinstance(result, MediaError):
                    errors[key] = result
                else:
                    for (store, put), rows in zip(puts, result, strict=True):
                        if key not in store:
                            put(key, rows)
                bar.update()
    return errors


def open_store(extractor: Extractor, cache_dir: str | Path | None) -> Store:
    folder = cache_root(cache_dir) / "features" / extractor.key
    about = msgspec.structs.asdict(extractor.extraction)
    return Store(folder, extractor.dtype, extractor.row_shape, about)


def item_key(clip: Clip) -> str:
    if not clip.digest:
        raise ValueError(f"{clip.path} has no digest")
    end = "" if clip.end is None else float(clip.end)
    return f"{clip.digest}:{float(clip.start or 0)}:{end}"
