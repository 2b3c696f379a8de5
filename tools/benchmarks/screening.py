"""Picks the baseline's fastest variant by short timings."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tools.benchmarks.timing import compare
from tools.benchmarks.torch_side import Variant


class Screened(NamedTuple):
    side: Any  # the winner, ready to run
    variant: Variant
    compile_seconds: float  # the winner's
    all_compile_seconds: float
    seconds: dict[str, float]  # each variant's time for a call
    failures: dict[str, str]


def screen(
    build: Callable[[Variant], Any],
    eager: Sequence[Variant],
    compiled: bool,
    count: int,
    seconds: float,
) -> Screened:
    """Times each variant on `count` batches, and then compiles those of the fastest precision."""
    sides, timings, failures = {}, {}, {}

    def attempt(variant: Variant) -> None:
        try:
            side = build(variant)
            timings[variant] = compare({"only": lambda: side(count)}, 2, seconds)["only"]
            sides[variant] = side
        except Exception as error:  # a missing kernel or compiler costs one variant, not the run
            traceback.print_exc(limit=-3)
            failures[str(variant)] = f"{type(error).__name__}: {error}"[:300]

    def fastest() -> Variant:
        if not timings:
            raise RuntimeError(f"Every variant of the baseline failed: {failures}")
        return min(timings, key=lambda variant: timings[variant].median)

    for variant in eager:
        attempt(variant)
    precision = fastest().precision
    for variant in eager if compiled else ():
        if variant.precision == precision:
            attempt(variant._replace(compiled=True))
    best, medians = fastest(), {str(variant): t.median for variant, t in timings.items()}
    compiling = timings[best].compile_seconds, sum(t.compile_seconds for t in timings.values())
    return Screened(sides[best], best, *compiling, medians, failures)
