"""What a system asks of the training loop: a list of stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from jaxcap.batch import Batch
from jaxcap.config import OptimizerConfig, TrainConfig
from jaxcap.data.corpus import Captions

# The values of all passes over a batch are added up.
Losses = tuple[Float[Array, ""], dict[str, Float[Array, ""]]]  # the loss, and figures to log
Objective = Callable[[Any, Batch], Losses]  # of a model and a batch
ItemTokens = Sequence[Int[np.ndarray, " _"]]  # for each item, all the tokens of its captions


@dataclass(frozen=True)
class Update:
    """One optimiser's step on the parameters whose names `trains` accepts."""

    objective: Objective
    optimizer: OptimizerConfig
    trains: Callable[[str], bool] = lambda name: True


@dataclass(frozen=True)
class Assessment:
    """How a stage that writes no captions is judged on held-out items."""

    outputs: Callable[[Any, Batch], dict[str, Float[Array, "items ..."]]]
    summarize: Callable[[dict[str, np.ndarray]], dict[str, float]]  # of all real rows' outputs
    metric: str  # the figure whose highest value picks the checkpoint


@dataclass(frozen=True)
class Stage:
    """Updates, taken in order on each batch. The next stage starts from the best checkpoint."""

    name: str
    updates: tuple[Update, ...]
    epochs: float
    batch_size: int
    assessment: Assessment | None = None  # None: the validation CIDEr of its captions
    by_item: bool = False  # a row is an item instead of K captions, and an epoch visits each once
    paired: bool = False  # the objective reads rows in twos, so no shard or pass may split a pair
    must_improve: bool = False  # the best checkpoint of the stage before stays in the running
    labels: Callable[[Any, ItemTokens], Float[np.ndarray, "items labels"]] | None = None
    tables: Callable[[Captions], Any] | None = None  # of the training split, for `Batch.tables`


def captioning_stage(
    name: str,
    objective: Objective,
    train: TrainConfig,
    trains: Callable[[str], bool] = lambda name: True,
) -> Stage:
    """The stage that the `train` settings describe."""
    updates = (Update(objective, train.optimizer, trains),)
    return Stage(name, updates, train.epochs, train.batch_size)
