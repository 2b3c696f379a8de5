"""One process's share of a job, and where a launcher says which share that is."""

import os
import re
from typing import Any, NamedTuple

from jaxcap.errors import UserError

# A task's number and their count. The step's count is absent in a batch script, outside `srun`.
LAUNCHERS = {
    "ompi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    "slurm": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
}


class Shard(NamedTuple):
    number: int  # from 0
    total: int

    def of(self, rows: Any) -> Any:
        """A run of the rows. The shards' runs, in order, are all the rows once."""
        start, end = (len(rows) * n // self.total for n in (self.number, self.number + 1))
        return rows[start:end]

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


WHOLE = Shard(0, 1)


def launcher() -> tuple[str | None, Shard]:
    """The launcher that started this process as one of several, if any did."""
    for name, (number, total) in LAUNCHERS.items():
        if int(os.environ.get(total, 1)) > 1:
            return name, Shard(int(os.environ[number]), int(os.environ[total]))
    return None, WHOLE


def choose_shard(text: str | None) -> Shard:
    """Reads `--shard`. The processes of a launcher divide the chosen shard among them."""
    own = launcher()[1]
    outer = WHOLE if text is None else _array_task() if text == "array" else parse_shard(text)
    return Shard(outer.number * own.total + own.number, outer.total * own.total)


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"(\d{1,5})/(\d{1,5})", text.strip())
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"{text!r} is not NUMBER/TOTAL. Numbers start at 0, as in 0/8 to 7/8.")
    return Shard(int(match[1]), int(match[2]))


def _array_task() -> Shard:
    task, first, last, total = (
        int(os.environ.get(f"SLURM_ARRAY_TASK_{name}", -1))
        for name in ("ID", "MIN", "MAX", "COUNT")
    )
    if task < 0 or last - first + 1 != total:
        raise UserError(
            "--shard array needs a SLURM job array with no gaps, such as --array=0-7. "
            "Elsewhere, or to repeat some tasks, give --shard NUMBER/TOTAL."
        )
    return Shard(task - first, total)
