"""jaxcap's side of each job, through the classes that its commands use."""

import abc
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from jaxcap.batch import PAD, Batch
from jaxcap.devices import Devices
from jaxcap.features.network import Network
from jaxcap.inference.search import Search
from jaxcap.objectives.stage import Stage
from jaxcap.training.step import Resident, Step
from tools.benchmarks.workloads import Workload

_SCHEDULE_STEPS = 100_000


class Side(abc.ABC):
    """A call queues the work for every batch, and waits for all of it."""

    program: Any  # the jitted function
    while_steps: int | None = None  # the trips of its outermost `while_loop`
    real_shares: Sequence[float] = ()  # of each batch's padded tokens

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
        shares = self.real_shares or [0] * len(traced)
        total = sum(map(matmul_flops, map(live.get, traced), repeat(self.while_steps), shares))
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
        self.real_shares = [(batch.targets != PAD).mean() for batch in batches]
        if stage.by_item:
            self.real_shares = [(work.captions.lengths.mean() + 1) / self.while_steps] * len(
                batches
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


class Extracting(Side):
    """As in a job, the network's threads each take a batch at a time."""

    def __init__(self, network: Network, batches: np.ndarray) -> None:
        self.network, self.batches, self.program = network, batches, network._forward
        self.pool = ThreadPoolExecutor(network.threads)

    def __call__(self) -> None:
        list(self.pool.map(self.network, map(list, self.batches)))

    def arguments(self) -> list[tuple[Any, ...]]:
        return [(self.network._weights[0], batch) for batch in self.batches]


def matmul_flops(jaxpr: Jaxpr, while_steps: float | None = None, real_share: float = 0) -> float:
    """Counts products on padding too, unless a branch can skip them.

    A choice between sizes counts as `real_share` of the largest, and at least as the smallest. A
    `while_loop` inside another reads the steps so far. The result is NaN if a product lies in a
    `while_loop` whose trips are not given.
    """
    total = 0.0
    for equation in jaxpr.eqns:
        name, settings = equation.primitive.name, equation.params
        if name == "dot_general":
            (axes, _), _ = settings["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in axes)
            total += 2 * depth * equation.outvars[0].aval.size
            continue
        if name == "conv_general_dilated":
            kernel, output = equation.invars[1].aval, equation.outvars[0].aval
            total += 2 * kernel.size * output.size / output.shape[-1]
            continue
        steps = (while_steps - 1) / 2 if name == "while" and while_steps else while_steps
        inner = [matmul_flops(part, steps, real_share) for part in jaxprs_in_params(settings)]
        once = sum(inner)
        if name == "cond":
            once = min(inner) and max(min(inner), real_share * max(inner))
        trips = {"scan": settings.get("length"), "while": while_steps or math.nan}.get(name, 1)
        total += once and once * trips
    return total
