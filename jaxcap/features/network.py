"""A backbone compiled for one batch shape, on every local device."""

import os
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float16

from jaxcap.devices import memory_cure
from jaxcap.vision.backbones.base import Backbone, Pixels
from jaxcap.vision.backbones.layers import Conv

# A CPU is fastest when each core runs its own small batch, which stays in cache. An accelerator
# runs a full batch in a few milliseconds, so a single clip loses little to the padding.
_CPU_BATCH_PIXELS = 2 * 224**2
_ACCELERATOR_BATCH_PIXELS = 128 * 224**2
_LARGEST_BATCH = 256

Outputs = tuple[Float16[np.ndarray, "*output"], ...]  # of one input


class Network:
    """Runs up to `batch_size` inputs a call. Keep `threads` calls in flight to fill the devices.

    With only one shape, an input's output is the same whatever shares its batch. `others` are
    outlines of the same network with other outputs: XLA computes what they have in common once.
    """

    def __init__(self, backbone: Backbone, size: int, others: Sequence[Backbone] = ()) -> None:
        self.devices = jax.local_devices()
        on_cpu = self.devices[0].platform == "cpu"
        pixels = _CPU_BATCH_PIXELS if on_cpu else _ACCELERATOR_BATCH_PIXELS
        fitting = pixels // (backbone.frames_per_input * size**2)
        self.batch_size = min(max(1, fitting), _LARGEST_BATCH)
        self.threads = min(os.cpu_count() or 1, 32) if on_cpu else 4 * len(self.devices)
        if on_cpu and backbone.dtype == jnp.float32:
            backbone = nnx.clone(backbone)
            for _, layer in nnx.iter_graph(backbone):
                if isinstance(layer, Conv):
                    layer.use_winograd()
        graphs = [nnx.graphdef(x) for x in (backbone, *others)]
        paths_and_leaves, tree = jax.tree.flatten_with_path(nnx.state(backbone))
        # Kernels are cast once here, and a flat list is the cheapest argument to pass.
        leaves = [
            np.asarray(leaf, backbone.dtype) if "kernel" in jax.tree_util.keystr(path) else leaf
            for path, leaf in paths_and_leaves
        ]
        self._weights = [jax.device_put(leaves, device) for device in self.devices]

        def forward(weights: list[Array], pixels: Pixels) -> list[Float16[Array, "inputs *output"]]:
            state = jax.tree.unflatten(tree, weights)
            return [nnx.merge(graph, state)(pixels).astype(jnp.float16) for graph in graphs]

        self._forward = jax.jit(forward)

    def __call__(self, inputs: Sequence[np.ndarray], device: int = 0) -> list[Outputs]:
        """Each input's outputs, computed on `devices[device]`."""
        if not inputs:
            return []
        padded = np.stack([*inputs, *[inputs[-1]] * (self.batch_size - len(inputs))])
        with memory_cure("Lower the stream's `size`, or give the job a GPU of its own."):
            outputs = jax.device_get(self._forward(self._weights[device], padded))
        return list(zip(*outputs, strict=True))[: len(inputs)]
