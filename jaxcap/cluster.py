"""The processes of one training job: joining them, and the little that their hosts exchange.

Every function here that communicates must be called by all processes, in the same order.
"""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import msgspec
import numpy as np
from jax.experimental import multihost_utils

from jaxcap.errors import STOP_STATUSES, UserError
from jaxcap.shard import WHOLE, Shard, launcher, parse_shard

HEARTBEAT_SECONDS = 60  # of silence from a process, after which the others end
T = TypeVar("T")


def join(coordinator: str | None, process: str | None) -> None:
    """Connects to the job's other processes, if there are any. It must precede any computation."""
    method, share = ("deactivate", parse_shard(process)) if process else launcher()
    if share.total == 1:
        if coordinator and not process:
            raise UserError("--coordinator needs --process NUMBER/TOTAL, or srun or mpirun.")
        return
    if coordinator is None:
        if method == "deactivate" or (
            method == "ompi" and "OMPI_MCA_orte_hnp_uri" not in os.environ
        ):
            raise UserError("add --coordinator HOST:PORT, with process 0's host and a free port.")
    elif not coordinator.rpartition(":")[2].isdigit():
        raise UserError(f"--coordinator {coordinator} has no port. Write it as HOST:PORT.")
    local = coordinator and coordinator.startswith(("127.", "localhost:", "[::1]"))
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(
        coordinator,
        share.total,
        share.number,
        _own_gpus(),
        "deactivate" if method == "ompi" and coordinator else method,
        coordinator_bind_address=coordinator if local else None,
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
    )
    wait_for_all()  # connecting has a short time limit, so it happens while all are in step


def _own_gpus() -> list[int] | None:
    """All visible GPUs for a process that shares them with no other, else the one of its rank."""
    env = os.environ
    rank = env.get("OMPI_COMM_WORLD_LOCAL_RANK", env.get("SLURM_LOCALID"))
    if rank is None or "JAX_LOCAL_DEVICE_IDS" in env:
        return None
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in env:
        alone = env["OMPI_COMM_WORLD_LOCAL_SIZE"] == "1"
    else:
        alone = env.get("SLURM_STEP_NUM_TASKS") == env.get("SLURM_STEP_NUM_NODES")
    visible = len(env["CUDA_VISIBLE_DEVICES"].split(",")) if "CUDA_VISIBLE_DEVICES" in env else 0
    if visible and (alone or visible == 1):
        return list(range(visible))
    return [] if alone else [int(rank)]


def exit_status(command: Callable[[], int]) -> int:
    """A process that fails alone leaves at once, since JAX's orderly exit waits for the others."""
    try:
        status = command()
    except Exception:
        if not jax.distributed.is_initialized():
            raise
        traceback.print_exc()
        status = 1
    if status not in (0, *STOP_STATUSES) and jax.distributed.is_initialized():
        sys.stdout.flush()
        os._exit(status)
    return status


def own_share() -> Shard:
    joined = jax.distributed.is_initialized()
    return Shard(jax.process_index(), jax.process_count()) if joined else WHOLE


def is_first() -> bool:
    """The first process alone writes the run folder."""
    return own_share().number == 0


def wait_for_all() -> None:
    exchange(None, type(None))


@contextmanager
def first_goes_first() -> Iterator[None]:
    """For work that fills a shared cache, which the others then only read."""
    if not is_first():
        wait_for_all()
    yield
    if is_first():
        wait_for_all()


def exchange(value: T, kind: Any) -> list[T]:
    """Every process's plain value, in the order of the processes."""
    if own_share().total == 1:
        return [value]
    data = np.frombuffer(msgspec.msgpack.encode(value), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(data)))
    room = max(256, 1 << int(sizes.max()).bit_length())  # few shapes, so few compilations
    rows = multihost_utils.process_allgather(np.pad(data, (0, room - len(data))))
    return [
        msgspec.msgpack.decode(row[:size].tobytes(), type=kind)
        for row, size in zip(rows, sizes, strict=True)
    ]


def value_of_first(make: Callable[[], T], kind: Any) -> T:
    """What `make` gives in the first process, which alone calls it."""
    return exchange(make() if is_first() else None, kind | None)[0]  # type: ignore[return-value]


def arrays_of_first(make: Callable[[], T], like: Callable[[], T]) -> T:
    """The same for a tree of arrays. `like` gives the others its structure and shapes."""
    if own_share().total == 1:
        return make()
    return multihost_utils.broadcast_one_to_all(make() if is_first() else like())


@contextmanager
def stop_requests() -> Iterator[Callable[[], int]]:
    """Defers SIGTERM and Ctrl-C. Gives a function for the signal that any process has had, or 0.

    A second Ctrl-C is not deferred.
    """
    received = [0]

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    on_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGTERM, signal.SIGINT) if on_main else ()
    before = {number: signal.signal(number, note) for number in signals}
    try:
        yield lambda: max(exchange(int(received[-1]), int))
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
