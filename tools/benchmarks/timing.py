"""Times several implementations of one job in turns, so that noise falls on all alike."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


class Timing(NamedTuple):
    """Seconds for one call."""

    first: float  # the first call, with any compilation; not part of the median
    median: float  # of the rounds
    spread: float  # the slowest round minus the fastest, as a share of the median

    @property
    def compile_seconds(self) -> float:
        return max(0.0, self.first - self.median)


def compare(
    sides: dict[str, Callable[[], None]], rounds: int = 5, min_seconds: float = 1.0
) -> dict[str, Timing]:
    """Calls each side once, then in each round for at least `min_seconds`.

    A side must wait for its own result. Every other round runs the sides in reverse order.
    """
    first = {name: _seconds_per_call(side, 0.0) for name, side in sides.items()}
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for turn in range(rounds):
        for name in reversed(sides) if turn % 2 else sides:
            seconds[name].append(_seconds_per_call(sides[name], min_seconds))
    timings = {}
    for name, times in seconds.items():
        median = statistics.median(times)
        timings[name] = Timing(first[name], median, (max(times) - min(times)) / median)
    return timings


def _seconds_per_call(side: Callable[[], None], min_seconds: float) -> float:
    start, calls = time.perf_counter(), 0
    while True:
        side()
        calls += 1
        if (elapsed := time.perf_counter() - start) >= min_seconds:
            return elapsed / calls
