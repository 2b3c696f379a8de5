"""Each backbone beside PyTorch's, from uint8 pixels on the host to float16 features on the host.

    python -m tools.benchmarks.extraction [BACKBONE ...]

The baseline has its batch norms folded, runs channels last in inference mode, and takes its best
precision and batch size. Both sides use one device.
"""

import copy
import json
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import product, starmap
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from jaxcap.config import Extraction
from jaxcap.features.network import Network
from jaxcap.vision.backbones import load_backbone
from jaxcap.vision.backbones.catalog import BACKBONES, RESNETS
from jaxcap.vision.backbones.resnet import RESNET50
from tools.benchmarks import machine, torch_backbones
from tools.benchmarks.timing import compare

MODELS = tuple(name for name in BACKBONES if name != "tiny")
_DETR_SIZE = 320


class Variant(NamedTuple):
    precision: str
    batch_size: int
    compiled: bool = False


def rows(
    models: Iterable[str] = MODELS,
    rounds: int = 3,
    min_seconds: float = 1.0,
    torch_compile: bool = False,
) -> list[dict[str, Any]]:
    """A row for each backbone. Rates count frames, or segments of 16 for VideoMAE."""
    torch.backends.cudnn.benchmark = True
    return [_row(model, rounds, min_seconds, torch_compile) for model in models]


def _row(model: str, rounds: int, min_seconds: float, torch_compile: bool) -> dict[str, Any]:
    size = _DETR_SIZE if model == "detr" else 224
    backbone = load_backbone(Extraction(model, "random", BACKBONES[model].outputs[0], size))
    network = Network(backbone, size)
    device = "cpu" if network.devices[0].platform == "cpu" else "cuda"
    frames = (backbone.frames_per_input,) if backbone.frames_per_input > 1 else ()
    count = network.batch_size * (network.threads if frames else max(8, 2 * network.threads))
    pixels = np.random.default_rng(0).integers(0, 256, (count, *frames, size, size, 3), np.uint8)
    batches = [list(batch) for batch in np.split(pixels, count // network.batch_size)]

    reference = _folded(_reference(model))
    batch_sizes = {network.batch_size, min(count, 4 * network.batch_size)}
    theirs, trial = {}, {}

    def fastest_with(variants: Iterable[Variant]) -> Variant:
        for variant in variants:
            theirs[variant] = _torch_side(reference, pixels, device, variant)
            trial[variant] = compare({"only": theirs[variant]}, 1, min_seconds / 2)["only"]
        return min(trial, key=lambda variant: trial[variant].median)

    best = fastest_with(starmap(Variant, product(machine.precisions(), batch_sizes)))
    if torch_compile:
        best = fastest_with([best._replace(compiled=True)])

    with ThreadPoolExecutor(network.threads) as pool:

        def run_ours() -> None:
            list(pool.map(network, batches))

        timings = compare({"ours": run_ours, "baseline": theirs[best]}, rounds, min_seconds)
    ours, baseline = timings["ours"], timings["baseline"]
    return {
        "job": "extract",
        "model": model,
        "ratio": baseline.median / ours.median,
        "unit": "segments/s" if frames else "frames/s",
        "size": size,
        "rate": count / ours.median,
        "spread": ours.spread,
        "compile_seconds": ours.compile_seconds,
        "precision": backbone.dtype.name,
        "baseline_rate": count / baseline.median,
        "baseline_spread": baseline.spread,
        "baseline_compile_seconds": trial[best].compile_seconds,
        **{f"baseline_{name}": value for name, value in best._asdict().items()},
    }


def _reference(model: str) -> nn.Module:
    if model in RESNETS:
        return torch_backbones.resnet(RESNETS[model][0])
    if model == "siglip":
        return torch_backbones.siglip()
    if model.startswith("dinov2"):
        small = {"hidden_size": 384, "num_attention_heads": 6} if model == "dinov2" else {}
        return torch_backbones.dinov2(**small)
    if model == "detr":
        return torch_backbones.detr(RESNET50)
    return torch_backbones.VGG16() if model == "vgg16" else torch_backbones.videomae(num_labels=0)


def _folded(model: nn.Module) -> nn.Module:
    for layer in list(model.modules()):
        if hasattr(layer, "normalization"):
            conv, norm = layer.convolution, layer.normalization
            statistics = norm.running_mean, norm.running_var, 1e-5, norm.weight, norm.bias
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
            layer.normalization = nn.Identity()
    return model


def _torch_side(
    model: nn.Module, pixels: np.ndarray, device: str, variant: Variant
) -> Callable[[], None]:
    dtype = getattr(torch, variant.precision)
    layout = torch.channels_last if pixels.ndim == 4 else torch.channels_last_3d
    model = copy.deepcopy(model).to(device, dtype, memory_format=layout)
    host = torch.from_numpy(pixels)
    host = host.pin_memory() if device == "cuda" else host
    mean = torch.tensor([0.485, 0.456, 0.406], device=device)
    deviation = torch.tensor([0.229, 0.224, 0.225], device=device)

    def forward(batch: torch.Tensor) -> torch.Tensor:
        output = model(((batch / 255 - mean) / deviation).to(dtype).movedim(-1, -3))
        for name in ("pooler_output", "last_hidden_state", "logits"):
            output = getattr(output, name, output)
        return output.half()

    if variant.compiled:
        torch.compiler.reset()  # earlier models would use up this function's recompilations
    step = torch.compile(forward, dynamic=False) if variant.compiled else forward

    @torch.inference_mode()
    def run() -> None:
        batches = host.split(variant.batch_size)
        # The copy to the host waits for the device.
        torch.cat([step(batch.to(device, non_blocking=True)) for batch in batches]).cpu()

    return run


if __name__ == "__main__":
    for model_name in sys.argv[1:] or MODELS:
        print(json.dumps(rows([model_name])[0]), flush=True)
