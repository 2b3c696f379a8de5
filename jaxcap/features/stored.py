"""Features of a list of clips, extracted once and then read from the store."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
from tqdm import tqdm

from jaxcap.cache import cache_root
from jaxcap.clip import Clip
from jaxcap.config import Extraction
from jaxcap.data.store import Rows, Store
from jaxcap.features.extractor import Extractor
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
    extraction: Extraction, clips: Sequence[Clip], cache_dir: str | Path | None = None
) -> StoredFeatures:
    """Extracts the clips that the store lacks. Every clip needs its `digest`."""
    extractor = Extractor(extraction)
    name = f"{extractor.extraction.backbone} {extractor.extraction.output}"
    store = open_store(extractor, cache_dir)
    keys = [item_key(clip) for clip in clips]
    missing = {key: clip for key, clip in zip(keys, clips, strict=True) if key not in store}
    errors: dict[str, MediaError] = {}

    def extracted() -> Iterator[tuple[str, np.ndarray]]:
        total = len(set(keys))
        bar = tqdm(desc=name, total=total, initial=total - len(missing), unit="clip", mininterval=1)
        with bar, closing(extractor.run(missing.values())) as results:
            for key, result in zip(missing, results, strict=True):
                if isinstance(result, MediaError):
                    errors[key] = result
                else:
                    yield key, result
                bar.update()

    if missing:
        store.add(extracted())
    return StoredFeatures(extractor, store, keys, errors)


def open_store(extractor: Extractor, cache_dir: str | Path | None) -> Store:
    folder = cache_root(cache_dir) / "features" / extractor.key
    about = msgspec.structs.asdict(extractor.extraction)
    return Store(folder, extractor.dtype, extractor.row_shape, about)


def item_key(clip: Clip) -> str:
    if not clip.digest:
        raise ValueError(f"{clip.path} has no digest")
    end = "" if clip.end is None else float(clip.end)
    return f"{clip.digest}:{float(clip.start or 0)}:{end}"
