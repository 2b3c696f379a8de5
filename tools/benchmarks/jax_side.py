"""jaxcap's side of the training and search jobs, through the classes that its commands use."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from jaxcap.batch import Batch
from jaxcap.devices import Devices
from jaxcap.inference.search import Search
from jaxcap.objectives.stage import Stage
from jaxcap.training.step import Resident, Step
from tools.benchmarks.workloads import Workload

_SCHEDULE_STEPS = 100_000


class Side(abc.ABC):
    """A call queues the work for every batch, and waits for all of it."""

    program: Any  # the jitted function
    while_steps: int | None = None  # the trips of its outermost `while_loop`

    @abc.abstractmethod
    def __call__(self) -> None: ...

    @abc.abstractmethod
    def arguments(self) -> list[tuple[Any, ...]]:
        """The program's arguments for each batch."""

    def peak_bytes(self) -> int:
        """XLA's own account of the largest program: arguments, results and scratch space."""
        plans = (self.program.lower(*x).compile().memory_analysis() for x in self.arguments())
        return max(
            plan.argument_size_in_bytes
            + plan.output_size_in_bytes
            - plan.alias_size_in_bytes
            + plan.temp_size_in_bytes
            for plan in plans
        )

    def matmul_flops(self) -> float | None:
        """Of one call, or None if a loop's length is not known."""
        traced = [self.program.trace(*x).jaxpr.jaxpr for x in self.arguments()]
        live = {jaxpr: dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0] for jaxpr in set(traced)}
        total = sum(matmul_flops(live[jaxpr], self.while_steps) for jaxpr in traced)
        return None if math.isnan(total) else total


class Training(Side):
    def __init__(self, work: Workload, stage: Stage, batches: Sequence[Batch]) -> None:
        devices = Devices()
        self.while_steps = work.system.config.text.max_length + 1
        self.step = Step(work.system.skeleton, stage, _SCHEDULE_STEPS, devices)
        self.program = self.step._compiled
        self.state = self.step.initial(devices.replicate(work.weights))
        self.resident = devices.replicate(
            Resident(work.features, stage.tables and stage.tables(work.captions))
        )
        self.batches = [jax.device_put(batch, devices.batch) for batch in batches]

    def __call__(self) -> None:
        for batch in self.batches:
            self.state, figures = self.step(self.state, batch, self.resident)
        jax.block_until_ready(self.state)
        if not np.isfinite(figures["loss"]):
            raise FloatingPointError("jaxcap's loss is not finite")

    def arguments(self) -> list[tuple[Any, ...]]:
        return [(self.state, batch, self.resident) for batch in self.batches]


class Searching(Side):
    """A call keeps each batch's tokens on the host in `found`."""

    def __init__(self, work: Workload, batches: Sequence[np.ndarray]) -> None:
        devices = Devices()
        self.program = Search(work.system, work.decode, devices).compiled
        self.while_steps = work.search_steps
        self.weights = devices.replicate(work.weights)
        chosen = [jax.tree.map(lambda x, rows=items: x[rows], work.features) for items in batches]
        self.batches = jax.device_put(chosen, devices.by_item)
        self.found: list[np.ndarray] = []

    def __call__(self) -> None:
        self.found = jax.device_get([self.program(*x).tokens for x in self.arguments()])

    def arguments(self) -> list[tuple[Any, ...]]:
        return [(self.weights, features) for features in self.batches]


def matmul_flops(jaxpr: Jaxpr, while_steps: int | None = None) -> float:
    """Counts products on padding too, and a `cond` as its cheapest branch.

    The result is NaN if a product lies in a `while_loop` whose trips are not given.
    """
    total = 0.0
    for equation in jaxpr.eqns:
        name, settings = equation.primitive.name, equation.params
        if name == "dot_general":
            (axes, _), _ = settings["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in axes)
            total += 2 * depth * equation.outvars[0].aval.size
            continue
        steps = None if name == "while" else while_steps
        inner = [matmul_flops(part, steps) for part in jaxprs_in_params(settings)]
        once = min(inner) if name == "cond" else sum(inner)
        trips = {"scan": settings.get("length"), "while": while_steps or math.nan}.get(name, 1)
        total += once and once * trips
    return total
