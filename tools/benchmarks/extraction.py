"""The rows of the `extract` job, from uint8 pixels on the host to float16 features on the host.

The baseline has its batch norms folded, runs channels last in inference mode, and takes its best
precision and batch size. Both sides use one device.
"""

import copy
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from jaxcap.config import Extraction
from jaxcap.features.network import Network
from jaxcap.vision.backbones import load_backbone
from jaxcap.vision.backbones.catalog import BACKBONES, RESNETS
from jaxcap.vision.backbones.resnet import RESNET50
from tools.benchmarks import jax_side, machine, torch_backbones
from tools.benchmarks.contest import Contest, Options, Row, measure
from tools.benchmarks.torch_side import Variant, peak_bytes_of

_DETR_SIZE = 320


def row(model: str, options: Options) -> Row:
    """Rates count frames, or segments of 16 for VideoMAE."""
    size = _DETR_SIZE if model == "detr" else 224
    backbone = load_backbone(Extraction(model, "random", BACKBONES[model].outputs[0], size))
    network = Network(backbone, size)
    frames = (backbone.frames_per_input,) if backbone.frames_per_input > 1 else ()
    small, count = network.batch_size, network.threads if frames else max(8, 2 * network.threads)
    shape = count, small, *frames, size, size, 3
    batches = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    contest = Contest(
        jax_side.Extracting(network, batches),
        {"baseline": partial(Extracting, _folded(_reference(model)), batches)},
        [small] * count,
        backbone.dtype.name,
        screening_batches=min(count, 4),
        batch_sizes=(small, min(count, 4) * small),
    )
    facts = {"job": "extract", "model": model, "unit": "segments/s" if frames else "frames/s"}
    return facts | {"size": size} | measure(contest, options)[0]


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


class Extracting:
    """A call brings the features of the first `count` of our batches to the host."""

    def __init__(self, model: nn.Module, batches: np.ndarray, variant: Variant) -> None:
        self.device, self.batch_size = machine.torch_device(), variant.batch_size
        self.dtype = getattr(torch, variant.precision)
        layout = torch.channels_last if batches.ndim == 5 else torch.channels_last_3d
        self.model = copy.deepcopy(model).to(self.device, self.dtype, memory_format=layout)
        host = torch.from_numpy(batches)
        self.host = host.pin_memory() if self.device == "cuda" else host
        self.mean = torch.tensor([0.485, 0.456, 0.406], device=self.device)
        self.deviation = torch.tensor([0.229, 0.224, 0.225], device=self.device)
        self.step = (
            torch.compile(self._forward, dynamic=False) if variant.compiled else self._forward
        )

    def _forward(self, batch: torch.Tensor) -> torch.Tensor:
        pixels = (batch / 255 - self.mean) / self.deviation
        output = self.model(pixels.to(self.dtype).movedim(-1, -3))
        for name in ("pooler_output", "last_hidden_state", "logits"):
            output = getattr(output, name, output)
        return output.half()

    @torch.inference_mode()
    def __call__(self, count: int | None = None) -> None:
        batches = self.host[:count].flatten(0, 1).split(self.batch_size)
        # The copy to the host waits for the device.
        torch.cat([self.step(x.to(self.device, non_blocking=True)) for x in batches]).cpu()

    def peak_bytes(self) -> int:
        count = self.batch_size // self.host.shape[1]
        return peak_bytes_of(lambda: self(count), self.model.parameters(), self.device)
