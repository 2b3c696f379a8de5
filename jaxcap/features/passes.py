"""Turns clips into feature rows, decoding and running the network at the same time."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from PIL import Image

from jaxcap.clip import Clip
from jaxcap.config import Extraction
from jaxcap.features.network import Network, Outputs
from jaxcap.features.prefetch import prefetched
from jaxcap.vision.backbones import load_backbone, resolve_extraction
from jaxcap.vision.backbones.catalog import BACKBONES, outline_backbone
from jaxcap.vision.frames import MediaError, array_pictures, to_square

Source = Clip | np.ndarray

_DECODERS = min(os.cpu_count() or 1, 16)
_BYTES_AHEAD = 2**24  # for each clip that is being decoded


class _End(NamedTuple):
    """Follows a clip's last input."""

    name: str
    error: MediaError | None = None


_Item = np.ndarray | _End


def group_by_pass(extractions: Iterable[Extraction]) -> list[list[Extraction]]:
    """Each extraction once, with a network's pooled vector and its grid in one group."""
    groups: dict[Extraction, list[Extraction]] = {}
    for extraction in dict.fromkeys(extractions):
        pooled = replace(extraction, output="pooled") if extraction.output == "grid" else extraction
        groups.setdefault(pooled, []).append(extraction)
    return list(groups.values())


class Pass:
    """Computes one group of `group_by_pass`. The weights are read on first use."""

    def __init__(self, group: Sequence[Extraction]) -> None:
        self.group = group
        self._settings = resolve_extraction(group[0])
        self._outlines = [outline_backbone(extraction) for extraction in group]
        self._raw = self._settings.output == "pixels"
        self._frames_per_input = 1 if self._raw else self._outlines[0].frames_per_input

    def run(
        self, sources: Iterable[Source]
    ) -> Generator[list[np.ndarray] | MediaError, None, None]:
        """Yields each source's rows for every extraction, or its error, in order."""
        input_bytes = self._frames_per_input * self._settings.size**2 * 3
        depth = max(2, _BYTES_AHEAD // input_bytes)
        with closing(prefetched(map(self._inputs, sources), _DECODERS, depth)) as clips:
            items = (item for clip in clips for item in clip)
            kept: list[list[np.ndarray]] = []
            for item in items if self._raw else self._through_network(items):
                if isinstance(item, _End):
                    yield item.error or self._rows(kept, item.name)
                    kept = []
                elif isinstance(item, np.ndarray):
                    kept.append([item[None]])
                else:
                    kept.append([b.keep(x) for b, x in zip(self._outlines, item, strict=True)])

    @cached_property
    def _network(self) -> Network:
        return Network(load_backbone(self._settings), self._settings.size, self._outlines[1:])

    def _inputs(self, source: Source) -> Generator[_Item, None, None]:
        """A clip's frames or segments as the network takes them, then its end."""
        name = str(source.path) if isinstance(source, Clip) else "an array"
        try:
            size, fit = self._settings.size, BACKBONES[self._settings.backbone].fit
            frames = (to_square(x, size, fit) for x in _pictures(source, self._settings.frames))
            count = self._frames_per_input
            yield from frames if count == 1 else _segments(frames, count)
        except MediaError as error:
            # A fresh error, since a traceback would keep the decoder's frames alive.
            yield _End(name, MediaError(str(error)))
        else:
            yield _End(name)

    def _through_network(self, items: Iterator[_Item]) -> Iterator[Outputs | _End]:
        """Replaces each input by its outputs. A batch may span several clips."""
        network = self._network

        def apply(batch: list[_Item], device: int) -> list[Outputs | _End]:
            outputs = iter(network([x for x in batch if not isinstance(x, _End)], device))
            return [x if isinstance(x, _End) else next(outputs) for x in batch]

        running: deque[Future[list[Outputs | _End]]] = deque()
        devices = cycle(range(len(network.devices)))
        with ThreadPoolExecutor(network.threads, "jaxcap-network") as pool:
            for batch in _batches(items, network.batch_size):
                running.append(pool.submit(apply, batch, next(devices)))
                if len(running) > 2 * network.threads:
                    yield from running.popleft().result()
            while running:
                yield from running.popleft().result()

    def _rows(self, kept: list[list[np.ndarray]], name: str) -> list[np.ndarray] | MediaError:
        rows = [np.concatenate(parts) for parts in zip(*kept, strict=True)]
        if self._raw:
            return rows
        if not all(np.isfinite(x).all() for x in rows):
            return MediaError(
                f"The features of {name} are not finite in float16. "
                f"Check the weights {self._settings.weights}."
            )
        return [backbone.finish(x) for backbone, x in zip(self._outlines, rows, strict=True)]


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
