"""A run's figures, in `metrics.jsonl` and for TensorBoard."""

import json
import time
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from jaxcap.checkpoints import Progress


class Log:
    """Opens at a checkpoint's point, dropping what a killed job wrote after it."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        self._file = (folder / "metrics.jsonl").open("ab")
        self.size = min(progress.log_bytes, self._file.tell())
        self._file.truncate(self.size)
        # `SummaryWriter` writes from a thread, and waits for ever once a full disk has ended it.
        (folder / "tensorboard").mkdir(exist_ok=True)
        self._board = EventsWriter(str(folder / "tensorboard" / "events"), f".{time.time_ns()}")
        self._event(progress.number + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, stage: str, progress: Progress, figures: dict[str, float]) -> None:
        record = {"stage": stage, "step": progress.step, **figures}
        self.size += self._file.write(json.dumps(record).encode() + b"\n")
        self._file.flush()
        for name, value in figures.items():
            self._event(progress.number, summary=scalar(f"{stage}/{name}", value))
        self._board.flush()

    def close(self) -> None:
        self._file.close()
        self._board.close()

    def _event(self, step: int, **content: Any) -> None:
        self._board.write_event(Event(wall_time=time.time(), step=step, **content))
