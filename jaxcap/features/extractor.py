"""Turns clips into feature rows, decoding and running the network at the same time."""

import json
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import xxhash
from PIL import Image

from jaxcap.clip import Clip
from jaxcap.config import Extraction
from jaxcap.features.network import Network
from jaxcap.features.prefetch import prefetched
from jaxcap.vision.backbones import load_backbone, resolve_extraction, save_backbone
from jaxcap.vision.backbones.catalog import BACKBONES, outline_backbone
from jaxcap.vision.backbones.weights import weights_digest
from jaxcap.vision.frames import MediaError, array_pictures, to_square

Source = Clip | np.ndarray

_DECODERS = min(os.cpu_count() or 1, 16)
_BYTES_AHEAD = 2**24  # for each clip that is being decoded


class _End(NamedTuple):
    """Follows a clip's last input."""

    name: str
    error: MediaError | None = None


_Item = np.ndarray | _End


class Extractor:
    """Computes what one Extraction describes. The weights are read on first use."""

    def __init__(self, extraction: Extraction) -> None:
        self.extraction = resolve_extraction(extraction)
        self._outline = outline_backbone(self.extraction)
        self._fit = BACKBONES[extraction.backbone].fit
        self._raw = extraction.output == "pixels"
        self._frames_per_input = 1 if self._raw else self._outline.frames_per_input
        self.dtype = np.dtype(np.uint8 if self._raw else np.float16)
        square = (extraction.size, extraction.size, 3)
        self.row_shape: tuple[int, ...] = square if self._raw else self._outline.row_shape

    @cached_property
    def key(self) -> str:
        """A digest of all that decides the rows: the settings and the weights' content."""
        extraction = self.extraction
        facts: dict[str, object]
        if self._raw:
            facts = {"fit": self._fit, "size": extraction.size, "frames": extraction.frames}
        else:
            digest = weights_digest(self._outline, str(extraction.weights))
            facts = {**msgspec.structs.asdict(extraction), "weights": digest}
        return xxhash.xxh3_128_hexdigest(json.dumps(facts, sort_keys=True).encode())

    def run(self, sources: Iterable[Source]) -> Generator[np.ndarray | MediaError, None, None]:
        """Yields each source's `[rows, *row_shape]` in `dtype`, or its error, in order.

        An array is RGB uint8, `[frames, height, width, 3]` or `[height, width, 3]`.
        """
        input_bytes = self._frames_per_input * self.extraction.size**2 * 3
        depth = max(2, _BYTES_AHEAD // input_bytes)
        with closing(prefetched(map(self._inputs, sources), _DECODERS, depth)) as clips:
            items = (item for clip in clips for item in clip)
            kept: list[np.ndarray] = []
            for item in items if self._raw else self._through_network(items):
                if isinstance(item, _End):
                    yield item.error or self._rows(kept, item.name)
                    kept = []
                else:
                    kept.append(item[None] if self._raw else self._outline.keep(item))

    def save_weights(self, path: str | Path) -> None:
        """Writes one safetensors file that `Extraction.weights` can name."""
        save_backbone(load_backbone(self.extraction), path)

    @cached_property
    def _network(self) -> Network:
        return Network(load_backbone(self.extraction), self.extraction.size)

    def _inputs(self, source: Source) -> Generator[_Item, None, None]:
        """A clip's frames or segments as the network takes them, then its end."""
        name = str(source.path) if isinstance(source, Clip) else "an array"
        try:
            frames = (
                to_square(picture, self.extraction.size, self._fit)
                for picture in _pictures(source, self.extraction.frames)
            )
            count = self._frames_per_input
            yield from frames if count == 1 else _segments(frames, count)
        except MediaError as error:
            # A fresh error, since a traceback would keep the decoder's frames alive.
            yield _End(name, MediaError(str(error)))
        else:
            yield _End(name)

    def _through_network(self, items: Iterator[_Item]) -> Iterator[_Item]:
        """Replaces each input by its output. A batch may span several clips."""
        network = self._network

        def apply(batch: list[_Item], device: int) -> list[_Item]:
            outputs = iter(network([x for x in batch if not isinstance(x, _End)], device))
            return [x if isinstance(x, _End) else next(outputs) for x in batch]

        running: deque[Future[list[_Item]]] = deque()
        devices = cycle(range(len(network.devices)))
        with ThreadPoolExecutor(network.threads, "jaxcap-network") as pool:
            for batch in _batches(items, network.batch_size):
                running.append(pool.submit(apply, batch, next(devices)))
                if len(running) > 2 * network.threads:
                    yield from running.popleft().result()
            while running:
                yield from running.popleft().result()

    def _rows(self, kept: list[np.ndarray], name: str) -> np.ndarray | MediaError:
        rows = np.concatenate(kept)
        if self._raw:
            return rows
        if not np.isfinite(rows).all():
            return MediaError(
                f"The features of {name} are not finite in float16. "
                f"Check the weights {self.extraction.weights}."
            )
        return self._outline.finish(rows)


def _pictures(source: Source, frames: int | None) -> Iterator[Image.Image]:
    if isinstance(source, Clip):
        from jaxcap.vision.media import decode  # arrays need no PyAV

        return decode(source, frames)
    return map(Image.fromarray, array_pictures(source, frames))


def _segments(frames: Iterator[np.ndarray], length: int) -> Iterator[np.ndarray]:
    """Stacks runs of `length` frames. A short last run is stretched by repeating its frames."""
    while run := list(islice(frames, length)):
        yield np.stack([run[i * len(run) // length] for i in range(length)])


def _batches(items: Iterator[_Item], size: int) -> Iterator[list[_Item]]:
    """Cuts after every `size` inputs, leaving the clips' ends in their places."""
    batch: list[_Item] = []
    inputs = 0
    for item in items:
        if not isinstance(item, _End):
            if inputs == size:
                yield batch
                batch, inputs = [], 0
            inputs += 1
        batch.append(item)
    if batch:
        yield batch
