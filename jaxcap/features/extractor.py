"""One kind of feature: its shape, the key that it is stored under, and its rows."""

import json
from collections.abc import Generator, Iterable
from contextlib import closing
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import xxhash

from jaxcap.config import Extraction
from jaxcap.features.passes import Pass, Source
from jaxcap.vision.backbones import load_backbone, resolve_extraction, save_backbone
from jaxcap.vision.backbones.catalog import BACKBONES, outline_backbone
from jaxcap.vision.backbones.weights import weights_digest
from jaxcap.vision.frames import MediaError


class Extractor:
    """Computes what one Extraction describes. The weights are read on first use."""

    def __init__(self, extraction: Extraction) -> None:
        self.extraction = resolve_extraction(extraction)
        self._outline = outline_backbone(self.extraction)
        self._fit = BACKBONES[extraction.backbone].fit
        self._raw = extraction.output == "pixels"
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
        with closing(self._pass.run(sources)) as results:
            yield from (x if isinstance(x, MediaError) else x[0] for x in results)

    def save_weights(self, path: str | Path) -> None:
        """Writes one safetensors file that `Extraction.weights` can name."""
        save_backbone(load_backbone(self.extraction), path)

    @cached_property
    def _pass(self) -> Pass:
        return Pass([self.extraction])
