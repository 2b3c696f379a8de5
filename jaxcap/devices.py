"""The local devices as one data-parallel mesh, and compilation for them."""

import ctypes
import platform
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxcap.batch import Batch
from jaxcap.cache import cache_root

GPU_OPTIONS: dict[str, Any] = {}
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


class Devices:
    """Weights are replicated, and a batch is divided by its items."""

    def __init__(self) -> None:
        devices = jax.local_devices()
        self.count, self.first = len(devices), devices[0]
        mesh = jax.make_mesh((self.count,), ("items",), (AxisType.Auto,), devices=devices)
        self.everywhere = NamedSharding(mesh, PartitionSpec())
        self.by_item = NamedSharding(mesh, PartitionSpec("items"))
        divided = Batch._make([self.by_item] * len(Batch._fields))
        self.batch = divided._replace(shared_key=self.everywhere, epoch=self.everywhere)

    def __str__(self) -> str:
        return f"{self.count} x {self.first.device_kind}"

    def replicate(self, tree: Any) -> Any:
        return jax.device_put(tree, self.everywhere)

    def room_for_features(self) -> int:
        """The bytes of features that may stay on each device for a whole run."""
        limit = (self.first.memory_stats() or {}).get("bytes_limit")
        return limit // 4 if limit else 2**29

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        tuning = GPU_OPTIONS if self.first.platform == "gpu" else None
        return jax.jit(function, compiler_options=tuning, **options)
