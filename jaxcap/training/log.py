"""A run's figures, in `metrics.jsonl` and for TensorBoard."""

import json
from pathlib import Path

from tensorboardX import SummaryWriter

from jaxcap.checkpoints import Progress


class Log:
    """Opens at a checkpoint's point, dropping what a killed job wrote after it."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        self._file = (folder / "metrics.jsonl").open("ab")
        self.size = min(progress.log_bytes, self._file.tell())
        self._file.truncate(self.size)
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=progress.number + 1)

    def write(self, stage: str, progress: Progress, figures: dict[str, float]) -> None:
        record = {"stage": stage, "step": progress.step, **figures}
        self.size += self._file.write(json.dumps(record).encode() + b"\n")
        self._file.flush()
        for name, value in figures.items():
            self._board.add_scalar(f"{stage}/{name}", value, progress.number)

    def close(self) -> None:
        self._file.close()
        self._board.close()
