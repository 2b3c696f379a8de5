"""The rows of the `train`, `train_shared`, `search` and `self_critical` jobs, in captions/s."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxcap.batch import PAD
from jaxcap.layers.precision import resolve_precision
from tools.benchmarks import jax_side, machine, torch_side
from tools.benchmarks.contest import Contest, Options, Row, measure
from tools.benchmarks.workloads import Workload, workload

SHARED_CAPTIONS = 5


class Effort(NamedTuple):
    """How much work a measurement takes on a kind of device."""

    training_batches: int  # in one call
    search_batches: int
    screening_batches: int


EFFORTS = {
    "cpu": Effort(3, 1, 1),
    "cuda": Effort(16, 4, 4),
}


def contest(job: str, work: Workload) -> Contest:
    """Our side of a job, and how to build each baseline for the same batches."""
    device = machine.torch_device()
    precision = resolve_precision(work.system.config.train.precision)
    between = partial(
        Contest, precision=precision, screening_batches=EFFORTS[device].screening_batches
    )
    if job == "search":
        items = work.search_items(EFFORTS[device].search_batches)
        searching = {"baseline": partial(torch_side.Searching, work, items, device)}
        return between(jax_side.Searching(work, items), searching, list(map(len, items)))
    if job == "self_critical":
        work = work.with_usual_lengths()
        batches = work.item_batches(EFFORTS[device].search_batches)
        critical = {"baseline": partial(torch_side.SelfCritical, work, batches, device)}
        drawn = [len(b.items) * work.system.config.train.self_critical.samples for b in batches]
        return between(jax_side.Training(work, work.self_critical, batches), critical, drawn)
    k = SHARED_CAPTIONS if job == "train_shared" else 1
    batches = work.batches(k, EFFORTS[device].training_batches)
    sharing = {"baseline": False} | ({"shared_baseline": True} if k > 1 else {})
    training = {
        name: partial(torch_side.Training, work, batches, shared, device)
        for name, shared in sharing.items()
    }
    captions = [int((batch.targets[..., 0] != PAD).sum()) for batch in batches]
    return between(jax_side.Training(work, work.stage, batches), training, captions)


def row(job: str, model: str, options: Options) -> Row:
    work = workload(model, options.tiny, options.overrides)
    figures, sides = measure(contest(job, work), options)
    steps = {"steps": _check_steps(work, sides)} if job == "search" else {}
    return {"job": job, "model": model, "unit": "captions/s"} | figures | steps


def _check_steps(work: Workload, sides: dict[str, Any]) -> int:
    """A best caption of the full length shows that a search took every step."""
    for name, side in sides.items():
        if (np.concatenate(side.found)[:, 0, work.search_steps - 1] == PAD).any():
            raise RuntimeError(f"A search ({name}) ended early, so the sides did unequal work.")
    return work.search_steps
