"""Steps that turn a PyTorch checkpoint's tensors into a backbone's parameters."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from jaxcap.vision.backbones.base import Tensors

Rule = tuple[str, str | Callable[[re.Match[str]], str] | None]

_BATCH_NORM_EPSILON = 1e-5


def renamed(tensors: Tensors, rules: Sequence[Rule]) -> Tensors:
    """Applies each `(pattern, replacement)` in turn to every name. None drops the tensor."""
    for pattern, replacement in [(r"num_batches_tracked$", None), *rules]:
        if replacement is None:
            tensors = {name: x for name, x in tensors.items() if not re.search(pattern, name)}
        else:
            tensors = {re.sub(pattern, replacement, name): x for name, x in tensors.items()}
    return tensors


def fold_batch_norms(tensors: Tensors) -> Tensors:
    """Merges each batch norm `CONV.norm` into `CONV.weight` and a new `CONV.bias`."""
    folded = dict(tensors)
    suffix = ".norm.running_var"
    for conv in [name.removesuffix(suffix) for name in tensors if name.endswith(suffix)]:
        gain, shift, mean, variance = (
            folded.pop(f"{conv}.norm.{part}")
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + _BATCH_NORM_EPSILON)
        folded[f"{conv}.weight"] = tensors[f"{conv}.weight"] * scale[:, None, None, None]
        folded[f"{conv}.bias"] = shift - mean * scale
    return folded


def to_flax_layout(tensors: Tensors) -> Tensors:
    """Makes each `weight` a norm's `scale`, or a `kernel` whose last axes are inputs, outputs."""
    converted = {}
    for name, tensor in tensors.items():
        module, _, leaf = name.rpartition(".")
        if leaf != "weight":
            converted[name] = tensor
        elif tensor.ndim == 1:
            converted[f"{module}.scale"] = tensor
        else:
            converted[f"{module}.kernel"] = np.moveaxis(tensor, (1, 0), (-2, -1))
    return converted
