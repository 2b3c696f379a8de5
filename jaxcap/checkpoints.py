"""A run's Orbax checkpoints: the two latest, and the best."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
import xxhash
from orbax.checkpoint import v1 as ocp

from jaxcap.cluster import own_share
from jaxcap.errors import UserError
from jaxcap.weights import Weights

logger = logging.getLogger(__name__)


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


class DamagedError(UserError):
    """A checkpoint cannot be read, or is not as it was written."""


class _LatestAndTheirBest(ocp.training.preservation_policies.PreservationPolicy):
    """`BestN` would compare the scores of different stages."""

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> Sequence[bool]:
        latest = sorted(checkpoints, key=lambda checkpoint: checkpoint.step)[-2:]
        keep = {c.step for c in latest} | {int(c.metrics["chosen"]) for c in latest if c.metrics}
        return [checkpoint.step in keep for checkpoint in checkpoints]


def _by_position(tree: Any) -> dict[str, Any]:
    """Optimiser state is stored by leaf, so that Optax may rename its classes."""
    return {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(tree))}


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    digest = xxhash.xxh3_64()
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def _alone() -> ocp.Context:
    """Orbax would otherwise wait for the job's other processes."""
    context, share = ocp.Context(), own_share()
    if share.total > 1:
        context.multiprocessing.primary_host = share.number
        context.multiprocessing.active_processes = {share.number}
        context.multiprocessing.barrier_sync_key_prefix = f"process{share.number}"
    return context


class CheckpointWriter:
    """Saves in the background. Only the job that holds the run's lock may make one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        with self._writing():
            self._checkpointer = ocp.training.Checkpointer(
                folder, preservation_policy=_LatestAndTheirBest(), cleanup_tmp_directories=True
            )

    def save(self, progress: Progress, weights: Weights, optimizers: Any) -> None:
        """Takes host arrays, which nothing changes afterwards."""
        self.wait()
        parts = {"weights": weights, "optimizers": _by_position(optimizers)}
        checksums = {name: _checksum(part) for name, part in parts.items()}
        with self._writing():
            self._checkpointer.save_checkpointables_async(
                progress.number,
                parts,
                force=True,
                metrics={"chosen": float(progress.chosen)},
                custom_metadata=msgspec.to_builtins(progress) | {"checksums": checksums},
            )

    def wait(self) -> None:
        with self._writing():
            self._checkpointer.wait()

    def close(self) -> None:
        with self._writing():
            self._checkpointer.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with _alone():
                yield
        except (OSError, ValueError) as error:  # TensorStore raises ValueError
            raise UserError(
                f"cannot write a checkpoint in {self._folder} ({_brief(error)}). The earlier ones "
                "are intact: free some disk space, and run the same command again."
            ) from error


def latest_progress(folder: Path, *, resuming: bool = False) -> Progress | None:
    """The newest checkpoint's, after naming any newer ones that are damaged.

    When `resuming`, optimisers are checked too, and what is damaged moves out of the way.
    """
    numbers = [int(path.name) for path in folder.glob("*") if path.name.isdigit()]
    for number in sorted(numbers, reverse=True):
        try:
            for name in ("weights", "optimizers") if resuming else ("weights",):
                _load(folder, number, name)
            with _reading(folder / str(number)) as metadata:
                return msgspec.convert(metadata, Progress)
        except DamagedError as error:
            logger.warning("%s Going back to the checkpoint before it, if any.", error)
            if resuming:
                (aside := folder.with_name("damaged")).mkdir(exist_ok=True)
                (folder / str(number)).rename(aside / f"{number}-{time.time_ns()}")
    return None


def load_weights(folder: Path, number: int) -> Weights:
    return _load(folder, number, "weights")


def load_optimizers(folder: Path, number: int, like: Any) -> Any:
    leaves = _load(folder, number, "optimizers")
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[key] for key in _by_position(like)])


def _load(folder: Path, number: int, name: str) -> dict[str, np.ndarray]:
    path = folder / str(number)
    with _reading(path) as metadata:
        arrays = ocp.load_checkpointables(path, {name: None})[name]
        if metadata["checksums"][name] != _checksum(arrays):
            raise ValueError(f"its {name} are not as they were written")
    return arrays


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    """Gives the checkpoint's own metadata."""
    try:
        with _alone():
            metadata = ocp.checkpointables_metadata(path).custom_metadata
            if not metadata:
                raise ValueError("it has no metadata")
            yield metadata
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # Orbax, TensorStore and JSON fail in many ways
        raise DamagedError(f"The checkpoint {path} is damaged ({_brief(error)}).") from error


def _brief(error: Exception) -> str:
    text = str(error)
    return "no space left on the device" if "No space left" in text else text.split("\n")[0][:200]
