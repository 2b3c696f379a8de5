"""The rows of the `train`, `train_shared`, `search` and `self_critical` jobs, in captions/s."""

import gc
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from jaxcap.batch import PAD
from jaxcap.layers.precision import resolve_precision
from tools.benchmarks import jax_side, machine, torch_side
from tools.benchmarks.screening import Screened, screen
from tools.benchmarks.timing import Timing, compare
from tools.benchmarks.workloads import Workload, workload

Row = dict[str, Any]
SHARED_CAPTIONS = 5


class Effort(NamedTuple):
    """How much work a measurement takes on a kind of device."""

    training_batches: int  # in one call
    search_batches: int
    screening_batches: int
    matmul_size: int


EFFORTS = {
    "cpu": Effort(4, 2, 1, 2048),
    "cuda": Effort(16, 4, 4, 8192),
}


class Options(NamedTuple):
    rounds: int = 3
    seconds: float = 1.0  # the least that a side runs in a round
    compile: bool = True
    tiny: bool = False
    overrides: Sequence[str] = ()


class Contest(NamedTuple):
    ours: jax_side.Side
    baselines: dict[str, Callable[[torch_side.Variant], Any]]
    captions: list[int]  # in each batch


def contest(job: str, work: Workload) -> Contest:
    """Our side of a job, and how to build each baseline for the same batches."""
    device = machine.torch_device()
    if job == "search":
        items = work.search_items(EFFORTS[device].search_batches)
        searching = {"baseline": partial(torch_side.Searching, work, items, device)}
        return Contest(jax_side.Searching(work, items), searching, list(map(len, items)))
    if job == "self_critical":
        work = work.with_usual_lengths()
        batches = work.item_batches(EFFORTS[device].search_batches)
        critical = {"baseline": partial(torch_side.SelfCritical, work, batches, device)}
        drawn = [len(b.items) * work.system.config.train.self_critical.samples for b in batches]
        return Contest(jax_side.Training(work, work.self_critical, batches), critical, drawn)
    k = SHARED_CAPTIONS if job == "train_shared" else 1
    batches = work.batches(k, EFFORTS[device].training_batches)
    sharing = {"baseline": False} | ({"shared_baseline": True} if k > 1 else {})
    training = {
        name: partial(torch_side.Training, work, batches, shared, device)
        for name, shared in sharing.items()
    }
    captions = [int((batch.targets[..., 0] != PAD).sum()) for batch in batches]
    return Contest(jax_side.Training(work, work.stage, batches), training, captions)


def row(job: str, model: str, options: Options) -> Row:
    torch.compiler.reset()
    gc.collect()
    work, effort = workload(model, options.tiny, options.overrides), EFFORTS[machine.torch_device()]
    ours, builders, captions = contest(job, work)
    count, brief = effort.screening_batches, options.seconds / 5
    winners = {
        name: screen(build, machine.precisions(), options.compile, count, brief)
        for name, build in builders.items()
    }
    sides = {"ours": ours} | {name: winner.side for name, winner in winners.items()}
    timings = compare(sides, options.rounds, options.seconds)
    own, precision = timings["ours"], resolve_precision(work.system.config.train.precision)
    peak = machine.matmul_peak(precision, 64 if options.tiny else effort.matmul_size, brief)
    flops = _if_available(ours.matmul_flops)
    result = {
        "job": job,
        "model": model,
        "ratio": timings["baseline"].median / own.median,
        "unit": "captions/s",
        "batch_size": max(captions),
        "precision": precision,
        **_figures(own, sum(captions), ours),
        "matmul_share": flops and flops / own.median / peak,
        "matmul_peak_gflops": peak / 1e9,
    }
    for name, winner in winners.items():
        figures = _figures(timings[name], sum(captions), winner.side)
        figures |= _variants(winner, sum(captions[:count]))
        result |= {f"{name}_{key}": value for key, value in figures.items()}
    if "shared_baseline" in winners:
        result["shared_ratio"] = timings["shared_baseline"].median / own.median
    if job == "search":
        result["steps"] = _check_steps(work, sides)
    return result


def _figures(timing: Timing, captions: int, side: Any) -> Row:
    peak = _if_available(side.peak_bytes)
    return {
        "rate": captions / timing.median,
        "spread": timing.spread,
        "compile_seconds": timing.compile_seconds,
        "peak_mb": peak and peak / 1e6,
    }


def _variants(winner: Screened, captions: int) -> Row:
    return {
        "variant": str(winner.variant),
        "variants": {name: captions / seconds for name, seconds in winner.seconds.items()},
        "failures": winner.failures,
        "compile_seconds": winner.compile_seconds,
    }


def _check_steps(work: Workload, sides: dict[str, Any]) -> int:
    """A best caption of the full length shows that a search took every step."""
    for name, side in sides.items():
        if (np.concatenate(side.found)[:, 0, work.search_steps - 1] == PAD).any():
            raise RuntimeError(f"A search ({name}) ended early, so the sides did unequal work.")
    return work.search_steps


def _if_available(measure: Callable[[], float | None]) -> float | None:
    """A figure that needs a framework's internals should not cost the row its timings."""
    try:
        return measure()
    except Exception:
        traceback.print_exc(limit=-3)
        return None
