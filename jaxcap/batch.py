"""The arrays that pass from the data to a model. NumPy on the host, JAX inside a step."""

from typing import Any, NamedTuple

from jaxtyping import Bool, Int, Shaped, UInt32

PAD, START, END, UNKNOWN = range(4)

Array = Any  # a NumPy or JAX array


class Masked(NamedTuple):
    """A stream's tokens. The real ones come first, and every item has at least one."""

    values: Shaped[Array, "items tokens *width"]
    mask: Bool[Array, "items tokens"]


Features = dict[str, Masked]


class Unordered(NamedTuple):
    """A part of a decoder's state that all of an item's beams share. Search leaves it alone."""

    tree: Any


class Batch(NamedTuple):
    """K captions for each of some items. Filler captions are all `PAD`."""

    features: Features  # empty on the host when the features stay on the device
    items: Int[Array, " items"]  # indices into the split
    targets: Int[Array, "items k time"]  # words, then `END` unless the caption was cut
    # Each shard's flat positions of the targets that are not `PAD`, then out-of-range filler.
    real: Int[Array, "shards capacity"]
    key: UInt32[Array, " items"]
    shared_key: UInt32[Array, ""]  # for choices that the whole batch makes together
    epoch: Int[Array, ""]
    labels: Shaped[Array, "items labels"] = None  # in a stage that has them
    tables: Any = None  # inside a step, what the stage keeps on the device
    part_of: "Batch | None" = None  # inside a step that takes its batch in several passes

    @property
    def whole(self) -> "Batch":
        """The batch of all passes. A loss divides by its counts, so that the passes add up."""
        return self.part_of or self

    @property
    def rows(self) -> Bool[Array, "items k"]:
        """Which captions are not filler."""
        return self.targets[..., 0] != PAD


DIVIDED = ("items", "targets", "real", "key", "labels")  # by their first axis, as features are
