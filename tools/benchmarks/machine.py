"""The device that both frameworks run on: its name, its settings and its matmul peak."""

import os
import platform
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import torch

from jaxcap.layers.precision import resolve_precision
from tools.benchmarks.timing import compare


def torch_device() -> str:
    """PyTorch's name for the device that JAX uses."""
    devices = jax.local_devices()
    if len(devices) > 1:
        raise RuntimeError("The benchmark compares one device with one: make only one visible.")
    device = {"cpu": "cpu", "gpu": "cuda"}[devices[0].platform]
    if device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError("JAX sees a GPU and PyTorch does not: install PyTorch with CUDA.")
    return device


def precisions() -> tuple[str, ...]:
    """Those worth trying. Where a CPU lacks bfloat16, PyTorch emulates it 7 to 30 times slower."""
    if torch_device() == "cuda":
        return "float32", "bfloat16", "float16"
    emulated = platform.machine() == "x86_64" and resolve_precision("auto") == "float32"
    return ("float32",) if emulated else ("float32", "bfloat16")


def tune_torch() -> None:
    """Gives PyTorch every switch that makes it faster."""
    torch.set_flush_denormal(True)  # as XLA does
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    torch.backends.cudnn.benchmark = True
    torch._dynamo.config.recompile_limit = 64  # variants share functions, and so their limit
    torch._dynamo.config.allow_rnn = True  # or a step that reads their weights is not compiled
    warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")


def describe() -> dict[str, str | int | None]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    cpu = next(names, platform.processor())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "device": cpu if torch_device() == "cpu" else jax.local_devices()[0].device_kind,
        "cpu": cpu,
        "cores": cores,
        "jax": jax.__version__,
        "torch": str(torch.__version__),
    }


def matmul_peak(precision: str, size: int, seconds: float) -> float:
    """The FLOP/s of a square product in the faster framework. It drifts on a shared host."""
    theirs = torch.randn(size, size)
    ours = jnp.asarray(theirs.numpy(), precision)
    theirs = theirs.to(torch_device(), getattr(torch, precision))
    product = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    queued = range(2)

    def with_jax() -> None:
        jax.block_until_ready([product(ours) for _ in queued])

    def with_torch() -> None:
        [theirs @ theirs for _ in queued][-1][0, 0].item()

    timings = compare({"jax": with_jax, "torch": with_torch}, 3, seconds)
    return len(queued) * 2 * size**3 / min(timing.median for timing in timings.values())
