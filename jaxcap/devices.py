"""Devices as one data-parallel mesh, and their set-up."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcap.batch import Batch
from jaxcap.cache import cache_root
from jaxcap.errors import UserError

GPU_FILES = Path("/dev")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h


def cache_compilations(cache_dir: str | None) -> None:
    """Keeps compiled programs for later runs, unless JAX already has a folder for them."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_root(cache_dir) / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def reuse_memory() -> None:
    """Stops glibc from returning a step's scratch memory to the system after every step.

    Faulting it in again takes a third of a CPU step. This acts on the whole process, so commands
    call it and the library does not. It must come before JAX's first computation.
    """
    if platform.libc_ver()[0] == "glibc":
        # Only the main thread's heap can hold large blocks, so CPU programs must start from it.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def refuse_idle_gpu() -> None:
    """Stops a job that has an NVIDIA GPU and would run on the CPU without having asked to."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    present = any(os.access(path, os.R_OK | os.W_OK) for path in GPU_FILES.glob("nvidia[0-9]*"))
    chosen = os.environ.get("JAX_PLATFORMS")
    if present and not (hidden or chosen) and jax.default_backend() == "cpu":
        raise UserError(
            "this machine has an NVIDIA GPU that JAX cannot use. Install jaxcap's `cuda` extra "
            "(`cuda12` for older drivers), or set JAX_PLATFORMS=cpu to run on the CPU."
        )


@contextmanager
def memory_cure(cure: str) -> Iterator[None]:
    """Turns running out of device memory into an error that ends with `cure`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        reason = str(error).splitlines()[0]
        raise UserError(f"the device ran out of memory ({reason}). {cure}") from error


class Devices:
    """Weights are replicated, and a batch is divided by its items."""

    def __init__(self, *, all_processes: bool = False) -> None:
        devices = jax.devices() if all_processes else jax.local_devices()
        self.count, self.first = len(devices), jax.local_devices()[0]
        mesh = Mesh(np.array(sorted(devices, key=lambda d: d.process_index)), ("items",))
        self.everywhere = NamedSharding(mesh, PartitionSpec())
        self.by_item = NamedSharding(mesh, PartitionSpec("items"))
        self.local = self.everywhere.is_fully_addressable
        divided = Batch._make([self.by_item] * len(Batch._fields))
        self.batch = divided._replace(shared_key=self.everywhere, epoch=self.everywhere)

    def __str__(self) -> str:
        return f"{self.count} x {self.first.device_kind}"

    def put(self, tree: Any, sharding: Any) -> Any:
        """A CPU program with inputs still in flight runs on another thread: see `reuse_memory`."""
        placed = jax.device_put(tree, sharding)
        return jax.block_until_ready(placed) if self.first.platform == "cpu" else placed

    def replicate(self, tree: Any) -> Any:
        if self.local:
            return jax.device_put(tree, self.everywhere)
        return jax.make_array_from_process_local_data(self.everywhere, tree)

    def assemble(self, share: Batch) -> Batch:
        """The whole batch, from each process's share."""
        if self.local:
            return self.put(share, self.batch) if share.features else share
        return jax.tree.map(jax.make_array_from_process_local_data, self.batch, share)

    def room_for_features(self) -> int:
        """The bytes of features that may stay on each device for a whole run."""
        if not self.local:
            return 0  # every process would have to read them all
        limit = (self.first.memory_stats() or {}).get("bytes_limit")
        return limit // 4 if limit else 2**29
