"""A run's Orbax checkpoints: the two latest, and the best."""

from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import jax
import msgspec
import numpy as np
from orbax.checkpoint import v1 as ocp

from jaxcap.weights import Weights


class Progress(msgspec.Struct, frozen=True):
    """All of the loop's state besides arrays. A checkpoint's number is `offset + step`."""

    stage: int = 0
    step: int = 0  # in the stage
    offset: int = 0  # the steps of the earlier stages
    done: bool = False  # the stage has ended
    best: int | None = None  # the number of the stage's best checkpoint
    best_score: float | None = None
    stale: int = 0  # validations since the best
    log_bytes: int = 0

    @property
    def number(self) -> int:
        return self.offset + self.step

    @property
    def chosen(self) -> int:
        """The best checkpoint, or this one where nothing has been validated."""
        return self.number if self.best is None else self.best


class _LatestAndTheirBest(ocp.training.preservation_policies.PreservationPolicy):
    """`BestN` would compare the scores of different stages."""

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> Sequence[bool]:
        latest = sorted(checkpoints, key=lambda checkpoint: checkpoint.step)[-2:]
        keep = {c.step for c in latest} | {int(c.metrics["chosen"]) for c in latest if c.metrics}
        return [checkpoint.step in keep for checkpoint in checkpoints]


def _by_position(tree: Any) -> dict[str, Any]:
    """Optimiser state is stored by leaf, so that Optax may rename its classes."""
    return {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(tree))}


class CheckpointWriter:
    """Saves in the background. Only the job that holds the run's lock may make one."""

    def __init__(self, folder: Path) -> None:
        self._checkpointer = ocp.training.Checkpointer(
            folder, preservation_policy=_LatestAndTheirBest(), cleanup_tmp_directories=True
        )

    def save(self, progress: Progress, weights: Weights, optimizers: Any) -> None:
        """Takes host arrays, which nothing changes afterwards."""
        self.wait()
        self._checkpointer.save_checkpointables_async(
            progress.number,
            {"weights": weights, "optimizers": _by_position(optimizers)},
            force=True,
            metrics={"chosen": float(progress.chosen)},
            custom_metadata=msgspec.to_builtins(progress),
        )

    def wait(self) -> None:
        self._checkpointer.wait()

    def __enter__(self) -> "CheckpointWriter":
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        self._checkpointer.close()


def latest_progress(folder: Path) -> Progress | None:
    numbers = [int(path.name) for path in folder.glob("*") if path.name.isdigit()]
    if not numbers:
        return None
    metadata = ocp.checkpointables_metadata(folder / str(max(numbers)))
    return msgspec.convert(metadata.custom_metadata, Progress)


def load_weights(folder: Path, number: int) -> Weights:
    return _load(folder, number, "weights")


def load_optimizers(folder: Path, number: int, like: Any) -> Any:
    leaves = _load(folder, number, "optimizers")
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[key] for key in _by_position(like)])


def _load(folder: Path, number: int, name: str) -> dict[str, np.ndarray]:
    return ocp.load_checkpointables(folder / str(number), {name: None})[name]
