"""One row of the benchmark: our side against the fastest variant of each baseline."""

import gc
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tools.benchmarks import jax_side, machine
from tools.benchmarks.screening import Screened, screen
from tools.benchmarks.timing import Timing, compare
from tools.benchmarks.torch_side import Variant

Row = dict[str, Any]
_MATMUL_SIZES = {"cpu": 2048, "cuda": 8192}


class Options(NamedTuple):
    rounds: int = 3
    seconds: float = 1.0  # the least that a side runs in a round
    compile: bool = True
    tiny: bool = False
    overrides: Sequence[str] = ()


class Contest(NamedTuple):
    ours: jax_side.Side
    baselines: dict[str, Callable[[Variant], Any]]
    counts: list[int]  # of the captions or frames in each batch
    precision: str  # ours
    screening_batches: int
    batch_sizes: Sequence[int | None] = (None,)  # that a baseline may choose from


def measure(contest: Contest, options: Options) -> tuple[Row, dict[str, Any]]:
    """The figures, and the sides that were timed."""
    torch.compiler.reset()
    gc.collect()
    ours, counts, count = contest.ours, contest.counts, contest.screening_batches
    brief = options.seconds / 5
    eager = [Variant(p, False, size) for p in machine.precisions() for size in contest.batch_sizes]
    winners = {
        name: screen(build, eager, options.compile, count, brief)
        for name, build in contest.baselines.items()
    }
    sides = {"ours": ours} | {name: winner.side for name, winner in winners.items()}
    timings = compare(sides, options.rounds, options.seconds)
    own, size = timings["ours"], 64 if options.tiny else _MATMUL_SIZES[machine.torch_device()]
    peak, flops = (
        machine.matmul_peak(contest.precision, size, brief),
        _if_available(ours.matmul_flops),
    )
    result = {
        "ratio": timings["baseline"].median / own.median,
        "batch_size": max(counts),
        "precision": contest.precision,
        **_figures(own, sum(counts), ours),
        "matmul_share": flops and flops / own.median / peak,
        "matmul_peak_gflops": peak / 1e9,
        "all_compile_seconds": sum(timing.compile_seconds for timing in timings.values())
        + sum(winner.all_compile_seconds for winner in winners.values()),
    }
    for name, winner in winners.items():
        figures = _figures(timings[name], sum(counts), winner.side)
        figures |= _variants(winner, sum(counts[:count]))
        result |= {f"{name}_{key}": value for key, value in figures.items()}
    if "shared_baseline" in winners:
        result["shared_ratio"] = timings["shared_baseline"].median / own.median
    return result, sides


def _figures(timing: Timing, count: int, side: Any) -> Row:
    peak = _if_available(side.peak_bytes)
    return {
        "rate": count / timing.median,
        "spread": timing.spread,
        "compile_seconds": timing.compile_seconds,
        "peak_mb": peak and peak / 1e6,
    }


def _variants(winner: Screened, count: int) -> Row:
    return {
        "variant": str(winner.variant),
        "variants": {name: count / seconds for name, seconds in winner.seconds.items()},
        "failures": winner.failures,
        "compile_seconds": winner.compile_seconds,
    }


def _if_available(measure: Callable[[], float | None]) -> float | None:
    """A figure that needs a framework's internals should not cost the row its timings."""
    try:
        return measure()
    except Exception:
        traceback.print_exc(limit=-3)
        return None
