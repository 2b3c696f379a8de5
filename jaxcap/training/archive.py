"""A run's checkpoints and log as the loop uses them. Only the first process touches the files."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import jax
import numpy as np
from msgspec.structs import replace

from jaxcap import checkpoints, cluster
from jaxcap.checkpoints import CheckpointWriter, Progress
from jaxcap.training.log import Log
from jaxcap.weights import Weights


class Archive:
    """`resumed` is where the run stands. `like` gives weights of the right shapes."""

    def __init__(self, folder: Path, like: Callable[[], Weights]) -> None:
        self._saved, self._like, self._open = folder / "checkpoints", like, ExitStack()
        self.resumed = cluster.value_of_first(
            lambda: checkpoints.latest_progress(self._saved, resuming=True) or Progress(), Progress
        )
        if cluster.is_first():
            self._log = self._open.enter_context(closing(Log(folder, self.resumed)))
            self._writer = self._open.enter_context(closing(CheckpointWriter(self._saved)))

    def weights(self, number: int, initial: Callable[[], Weights]) -> Weights:
        """A checkpoint's, or for number 0 the initial ones."""

        def load() -> Weights:
            self._writer.wait()
            return checkpoints.load_weights(self._saved, number) if number else initial()

        return cluster.arrays_of_first(load, self._like)

    def optimizers(self, number: int, like: Any) -> Any:
        return cluster.arrays_of_first(
            lambda: checkpoints.load_optimizers(self._saved, number, like),
            lambda: jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like),
        )

    def log(self, stage: str, progress: Progress, figures: dict[str, float]) -> None:
        if cluster.is_first():
            self._log.write(stage, progress, figures)

    def save(self, progress: Progress, weights: Weights, optimizers: Any) -> None:
        if cluster.is_first():
            self._writer.save(replace(progress, log_bytes=self._log.size), weights, optimizers)

    def close(self) -> None:
        """Waits for the last save."""
        self._open.close()
