"""A split made ready for training steps: its tokens, and its features where they are quickest."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax
import numpy as np

from jaxcap.batch import Batch, Features
from jaxcap.cluster import own_share
from jaxcap.data.batches import Batches, Layout
from jaxcap.data.corpus import Captions, Part
from jaxcap.devices import Devices
from jaxcap.objectives.stage import Stage
from jaxcap.system import System


@dataclass(frozen=True)
class Material:
    part: Part
    captions: Captions
    resident: Features  # all items' features on the device, or nothing if they are streamed

    def batches(self, system: System, stage: Stage, devices: Devices, seed: int | None) -> Batches:
        """The stage's batches. Without a seed they make one pass, for an assessment."""
        config = system.config
        layout = Layout(
            stage.batch_size,
            config.train.captions_per_item,
            config.text.max_length,
            devices.count * config.train.accumulate,
            (0,) if seed is None else (config.seed, seed),
            one_pass=seed is None,
            by_item=stage.by_item,
            paired=stage.paired,
        )
        labels = stage.labels and stage.labels(system.build(None), self.captions.by_item())
        return Batches(self.captions, layout, labels)

    def read(self, batches: Batches, steps: range) -> Iterator[Batch]:
        """This process's share of each batch."""
        return batches.read(steps, None if self.resident else self.part, own_share())


def resident_features(part: Part, devices: Devices) -> Features:
    """Puts a split's features on the devices if they fit, so that a step only sends indices."""
    one = part.features(np.arange(1))
    if sum(x.nbytes for x in jax.tree.leaves(one)) * len(part) > devices.room_for_features():
        return {}
    whole = jax.tree.map(lambda x: np.empty((len(part), *x.shape[1:]), x.dtype), one)
    for items in np.array_split(np.arange(len(part)), len(part) // 256 + 1):
        pairs = zip(jax.tree.leaves(whole), jax.tree.leaves(part.features(items)), strict=True)
        for target, chunk in pairs:
            target[items] = chunk
    return devices.replicate(whole)
