"""Training batches as a pure function of the seed, the stage and the step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import grain
import numpy as np
from jaxtyping import Int, Shaped

from jaxcap.batch import DIVIDED, PAD, Batch
from jaxcap.data.corpus import Captions, Part
from jaxcap.shard import WHOLE, Shard

SURVEYED_STEPS = 64  # the batches whose sizes choose the padded shapes


@dataclass(frozen=True)
class Layout:
    batch_size: int  # captions
    k: int
    max_length: int
    shards: int = 1  # devices, times the passes over a batch
    seed: tuple[int, ...] = (0,)
    one_pass: bool = False  # filler follows the first epoch, instead of the second
    by_item: bool = False  # an item has one row in an epoch, with only its first word
    paired: bool = False  # each shard has an even number of rows


class Batches:
    """Each epoch cuts every item's shuffled captions into rows of K, and shuffles the rows.

    Batches run on from one epoch into the next.
    """

    def __init__(
        self,
        captions: Captions,
        layout: Layout,
        labels: Shaped[np.ndarray, "items _"] | None = None,
    ) -> None:
        self.captions, self.layout, self.labels = captions, layout, labels
        most = min(layout.k, layout.batch_size, math.ceil(np.median(captions.counts)))
        self.k = 1 if layout.by_item else most
        self._used = np.ones_like(captions.counts) if layout.by_item else captions.counts
        self._epoch_rows = int((-(-self._used // self.k)).sum())
        self._rows = min(layout.batch_size // self.k, self._epoch_rows)
        multiple = layout.shards * (1 + layout.paired)
        self._padded_rows = -(-self._rows // multiple) * multiple
        self._epoch = lru_cache(maxsize=2)(self._plan_epoch)
        self._lengths, self._capacity = self._survey()

    def steps(self, epochs: float) -> int:
        return math.ceil(epochs * self._epoch_rows / self._rows)

    def __getitem__(self, step: int) -> Batch:
        """The batch without its features."""
        items, targets = self._targets(step)
        needed, count = _needs(targets, self.layout.shards)
        targets = targets[..., : min(length for length in self._lengths if length >= needed)]
        real = (targets != PAD).reshape(self.layout.shards, -1)
        capacity = self._capacity
        while capacity < count:
            capacity = math.ceil(capacity * 1.25)
        order = np.argsort(~real, axis=1, kind="stable")[:, :capacity]
        order = np.where(np.take_along_axis(real, order, 1), order, real.shape[1] + order)
        rng = np.random.default_rng([*self.layout.seed, 1, step])
        keys = rng.integers(2**32, size=1 + len(items), dtype=np.uint32)
        epoch = np.asarray(step * self._rows // self._epoch_rows, np.int32)
        labels = None if self.labels is None else self.labels[items]
        return Batch(
            {}, items, targets, order.astype(np.int32), keys[1:], keys[0, ...], epoch, labels
        )

    def read(self, steps: range, part: Part | None, share: Shard = WHOLE) -> Iterator[Batch]:
        """A process's share of these steps' batches, with `part`'s features, made ahead."""

        def load(step: int) -> Batch:
            batch = self[step]
            divided = {name: getattr(batch, name) for name in DIVIDED}
            batch = batch._replace(**{k: share.of(x) for k, x in divided.items() if x is not None})
            return batch if part is None else batch._replace(features=part.features(batch.items))

        # Threads only pay when they have features to read; indices alone are quicker without.
        options = grain.ReadOptions(num_threads=2 * (part is not None), prefetch_buffer_size=4)
        return iter(
            grain.MapDataset.range(steps.start, steps.stop).map(load).to_iter_dataset(options)
        )

    def _plan_epoch(self, epoch: int) -> tuple[Int[np.ndarray, " rows"], Int[np.ndarray, "rows k"]]:
        """Each row's item and captions."""
        rng, counts = np.random.default_rng([*self.layout.seed, 0, epoch]), self.captions.counts
        owners = np.repeat(np.arange(len(counts)), counts)
        shuffled = np.argsort(owners + rng.random(len(owners)), kind="stable")
        rows = -(-self._used // self.k)
        items = np.repeat(np.arange(len(counts)), rows)
        row_in_item = np.arange(len(items)) - (rows.cumsum() - rows)[items]
        place = row_in_item[:, None] * self.k + np.arange(self.k)
        captions = shuffled.take((counts.cumsum() - counts)[items, None] + place, mode="clip")
        order = rng.permutation(len(items))
        return items[order], np.where(place < self._used[items, None], captions, -1)[order]

    def _targets(
        self, step: int
    ) -> tuple[Int[np.ndarray, " rows"], Int[np.ndarray, "rows k time"]]:
        items = np.zeros(self._padded_rows, np.int32)
        captions = np.full((self._padded_rows, self.k), -1)
        epochs, rows = np.divmod(step * self._rows + np.arange(self._rows), self._epoch_rows)
        for epoch in {0} if self.layout.one_pass else {int(epochs[0]), int(epochs[-1])}:
            chosen = np.flatnonzero(epochs == epoch)
            items[chosen], captions[chosen] = (x[rows[chosen]] for x in self._epoch(epoch))
        max_length = 1 if self.layout.by_item else self.layout.max_length
        return items, self.captions.targets(captions, max_length)

    def _survey(self) -> tuple[tuple[int, ...], int]:
        """One or two padded lengths and one token capacity, so that a stage compiles rarely."""
        needs = [_needs(self._targets(s)[1], self.layout.shards) for s in range(SURVEYED_STEPS)]
        lengths, counts = np.array(needs).T
        longest = int(min(self.captions.lengths.max(), self.layout.max_length)) + 1
        usual = int(np.quantile(lengths, 0.6))
        saves = not (self.layout.by_item or self.layout.one_pass) and usual < 0.85 * longest
        return (usual, longest) if saves else (longest,), math.ceil(counts.max() * 1.04 / 16) * 16


def _needs(targets: Int[np.ndarray, "rows k time"], shards: int) -> tuple[int, int]:
    """The longest caption, and the most real tokens in a shard."""
    real = targets != PAD
    return int(real.sum(-1).max()), int(real.reshape(shards, -1).sum(-1).max())
