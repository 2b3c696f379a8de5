"""What `jaxcap.load` gives: media or features in, captions out."""

import math
import operator
import os
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import chain, groupby, tee
from pathlib import Path
from typing import Any, overload

import jax
import numpy as np
from jaxtyping import Shaped

from jaxcap.batch import Features
from jaxcap.clip import Clip
from jaxcap.data.streams import stack_clips
from jaxcap.devices import Devices, cache_compilations
from jaxcap.errors import UserError, listing
from jaxcap.features.extractor import Extractor
from jaxcap.features.passes import Pass, Source, group_by_pass
from jaxcap.inference.ensemble import ensemble
from jaxcap.inference.formats import Ranking
from jaxcap.inference.search import Search
from jaxcap.inference.trained import Trained, load_trained
from jaxcap.preparation import OUTSIDE
from jaxcap.vision.frames import MediaError
from jaxcap.weights import Weights

Media = str | os.PathLike | Clip | np.ndarray
StreamRows = Mapping[str, Shaped[np.ndarray, "rows ..."]]  # one clip's features
Input = Media | StreamRows

_SMALL_BATCH = 8  # serves up to `_FEW` inputs
_FEW = 32
_LONGEST_WAIT = 10.0  # seconds; behind a slow backbone, a batch leaves before it is full


class Model:
    """A trained captioner with its backbones.

    An input is a path, a `Clip`, an RGB uint8 array (`[frames, height, width, 3]` or
    `[height, width, 3]`), or a dictionary with the feature rows of every stream.
    """

    def __init__(self, trained: Trained) -> None:
        self.trained, config = trained, trained.system.config
        cache_compilations(config.cache_dir)
        self._search = Search(trained.system, config.decode, Devices())
        self._streams = config.streams
        self._extractions = {
            name: stream.extraction
            for name, stream in config.streams.items()
            if trained.sources[name] != OUTSIDE
        }
        self._extractors = {e: Extractor(e) for e in self._extractions.values()}
        self._passes = [Pass(group) for group in group_by_pass(self._extractors)]

    @overload
    def caption(self, inputs: Input) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def caption(self, inputs: Iterable[Input]) -> list[str]: ...
    def caption(self, inputs: Any) -> str | list[str]:
        """The caption of one input, or a list for several. Unusable media raises UserError."""
        if isinstance(inputs, Media | Mapping) or not isinstance(inputs, Iterable):
            return self.caption([inputs])[0]
        with closing(self.stream(inputs)) as results:
            return [_raised(result) for result in results]

    def stream(self, inputs: Iterable[Input]) -> Generator[str | MediaError, None, None]:
        """Yields each input's caption or its error, in order, holding about one batch in memory."""
        with closing(self.rankings(inputs)) as results:
            yield from (x if isinstance(x, MediaError) else x[0].caption for x in results)

    def rankings(
        self, inputs: Iterable[Input], count: int | None = None
    ) -> Generator[Ranking | MediaError, None, None]:
        """Like `stream`, with up to `decode.n_best` captions and scores for each input.

        `count` is the size of the whole job, if the inputs are a part of it.
        """
        size = self._batch_size(count or operator.length_hint(inputs, _FEW + 1))
        with closing(self._each(inputs)) as items:
            for group in _groups(items, size):
                usable = [item for item in group if not isinstance(item, MediaError)]
                batches = [_joined(usable)] if usable else []
                texts = iter(next(self._search.rankings(self._weights, batches, size), []))
                yield from (x if isinstance(x, MediaError) else next(texts) for x in group)

    def features(self, media: Media) -> StreamRows:
        """One clip's rows, for the streams that jaxcap extracts."""
        (rows,) = self._extracted([media])
        return _raised(rows)

    def batch(self, inputs: Iterable[Input]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each stream's values and mask, as the exported program takes them."""
        with closing(self._each(inputs)) as items:
            features = _joined([_raised(item) for item in items])
        return {
            name: (values if values.dtype == np.uint8 else values.astype(np.float32), mask)
            for name, (values, mask) in features.items()
        }

    def require_backbones(self) -> None:
        """Raises UserError unless the model can caption media alone."""
        if outside := [name for name in self._streams if name not in self._extractions]:
            raise UserError(
                f"this model was trained on outside features for {listing(outside)}, which jaxcap "
                "cannot compute, so it cannot caption videos or images. Use `jaxcap evaluate` with "
                "data.features, or in Python pass {stream: feature array} to `caption`."
            )

    @cached_property
    def _weights(self) -> Weights:
        return self._search.devices.replicate(self.trained.weights)

    def _batch_size(self, count: int) -> int:
        """One of three sizes, so that few programs are compiled and a single clip is not padded."""
        largest, devices = self._search.decode.batch_size, self._search.devices.count
        size = 1 if count <= 1 else _SMALL_BATCH if count <= _FEW else largest
        return math.ceil(min(size, largest) / devices) * devices

    def _each(self, inputs: Iterable[Any]) -> Generator[Features | MediaError, None, None]:
        """A batch of one for each input, so that a clip's full rows are dropped at once."""
        for given, group in groupby(inputs, lambda item: isinstance(item, Mapping)):
            if given:
                yield from (self._reduced(self._checked(rows)) for rows in group)
                continue
            self.require_backbones()
            with closing(self._extracted(group)) as results:
                yield from (x if isinstance(x, MediaError) else self._reduced(x) for x in results)

    def _extracted(self, media: Iterable[Media]) -> Generator[StreamRows | MediaError, None, None]:
        if not self._extractors:
            self.require_backbones()
        copies = tee(map(_source, media), len(self._passes))
        order = [extraction for one in self._passes for extraction in one.group]
        with ExitStack() as stack:
            running = [
                stack.enter_context(closing(one.run(copy)))
                for one, copy in zip(self._passes, copies, strict=True)
            ]
            for results in zip(*running, strict=True):
                if error := next((x for x in results if isinstance(x, MediaError)), None):
                    yield error
                    continue
                rows = dict(zip(order, chain(*results), strict=True))
                yield {name: rows[e] for name, e in self._extractions.items()}

    def _reduced(self, rows: StreamRows) -> Features:
        return {name: stack_clips([rows[name]], stream) for name, stream in self._streams.items()}

    def _checked(self, given: Mapping[str, Any]) -> StreamRows:
        """A caller's rows, in the types that training read them in."""
        if set(given) != set(self._streams):
            raise UserError(
                f"the model reads the streams {listing(self._streams)}, but the features given "
                f"are {listing(given) or 'none'}. Pass an array for each stream."
            )
        checked = {}
        for name, shape in self.trained.system.shapes.items():
            extraction, rows = self._extractions.get(name), np.asarray(given[name])
            dtype = self._extractors[extraction].dtype if extraction else np.dtype(np.float32)
            fits = np.can_cast(rows.dtype, dtype, "same_kind") and rows.size
            if not fits or rows.shape[-len(shape) :] != shape:
                raise UserError(
                    f"the features of {name} are {rows.dtype} {list(rows.shape)}. "
                    f"Pass {dtype} [rows, {listing(shape)}]."
                )
            checked[name] = rows.astype(dtype).reshape(-1, *shape)
            if not np.isfinite(checked[name]).all():
                raise UserError(f"the features of {name} hold NaN or infinity. Compute them again.")
        return checked


def load_model(paths: Sequence[str | Path], overrides: Sequence[str]) -> Model:
    if not paths:
        raise UserError("load needs a run folder or an export.")
    return Model(ensemble([load_trained(path, overrides, check_backbones=True) for path in paths]))


def _source(media: Media) -> Source:
    if isinstance(media, Clip):
        return media._replace(path=Path(media.path))
    if isinstance(media, str | os.PathLike):
        return Clip(Path(media))
    return np.asarray(media)


def _raised(result: Any) -> Any:
    if isinstance(result, MediaError):
        raise result
    return result


def _joined(items: list[Features]) -> Features:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *items)


def _groups(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    group, started = [], time.monotonic()
    for item in items:
        group.append(item)
        if len(group) == size or time.monotonic() - started > _LONGEST_WAIT:
            yield group
            group, started = [], time.monotonic()
    if group:
        yield group
