"""The backbones by name, and the settings that each one accepts."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jaxcap.config import Extraction
from jaxcap.errors import UserError
from jaxcap.layers.precision import resolve_precision
from jaxcap.vision.backbones.base import Backbone
from jaxcap.vision.backbones.detr import DETR
from jaxcap.vision.backbones.resnet import RESNET50, ResNet, Shape
from jaxcap.vision.backbones.tiny import Tiny
from jaxcap.vision.backbones.vgg import VGG16
from jaxcap.vision.backbones.videomae import VideoMAE
from jaxcap.vision.backbones.vit import DINOV2_BASE, DINOv2, SigLIP
from jaxcap.vision.backbones.weights import RANDOM, load_weights
from jaxcap.vision.frames import Fit


class Entry(NamedTuple):
    build: Callable[[Extraction], Backbone]
    weights: str  # the default
    outputs: tuple[str, ...] = ("pooled", "grid")  # and `pixels`, which needs no network
    fit: Fit = "crop"
    sizes: range = range(1, 2049)


RESNETS = {
    "resnet18": (Shape((2, 2, 2, 2), bottleneck=False), "timm/resnet18.a1_in1k"),
    "resnet34": (Shape((3, 4, 6, 3), bottleneck=False), "timm/resnet34.a1_in1k"),
    "resnet50": (RESNET50, "microsoft/resnet-50"),
    "resnet101": (Shape((3, 4, 23, 3)), "timm/resnet101.a1_in1k"),
    "resnet152": (Shape((3, 8, 36, 3)), "timm/resnet152.a1_in1k"),
    "resnext50": (Shape((3, 4, 6, 3), True, 32, 4), "timm/resnext50_32x4d.a1_in1k"),
    "resnext101": (Shape((3, 4, 23, 3), True, 32, 8), "timm/resnext101_32x8d.tv2_in1k"),
}
BACKBONES = {
    **{name: Entry(partial(ResNet, shape=shape), hub) for name, (shape, hub) in RESNETS.items()},
    "vgg16": Entry(VGG16, "timm/vgg16.tv_in1k", sizes=range(224, 225)),
    "detr": Entry(DETR, "facebook/detr-resnet-50", ("objects",), fit="squash"),
    "videomae": Entry(
        VideoMAE, "MCG-NJU/videomae-base-finetuned-kinetics", ("pooled",), sizes=range(224, 225)
    ),
    "siglip": Entry(
        SigLIP, "google/siglip-base-patch16-224", fit="squash", sizes=range(16, 1025, 16)
    ),
    "dinov2": Entry(DINOv2, "facebook/dinov2-small", sizes=range(14, 1037, 14)),
    "dinov2_base": Entry(
        partial(DINOv2, shape=DINOV2_BASE), "facebook/dinov2-base", sizes=range(14, 1037, 14)
    ),
    "tiny": Entry(Tiny, RANDOM, fit="squash"),
}


def resolve_extraction(extraction: Extraction) -> Extraction:
    """Checks the settings, and fills in the default weights and the automatic precision."""
    name, output, size = extraction.backbone, extraction.output, extraction.size
    if name not in BACKBONES:
        raise UserError(f"There is no backbone {name!r}. Choose from {', '.join(BACKBONES)}.")
    entry = BACKBONES[name]
    if output not in (*entry.outputs, "pixels"):
        raise UserError(f"{name} has no output {output!r}. Use {' or '.join(entry.outputs)}.")
    if size not in (sizes := entry.sizes):
        allowed = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
        steps = f", in steps of {sizes.step}" * (sizes.step > 1)
        raise UserError(f"{name} cannot take size {size}. Set `size` to {allowed}{steps}.")
    weights, precision = (
        extraction.weights or entry.weights,
        resolve_precision(extraction.precision),
    )
    return Extraction(name, weights, output, size, extraction.frames, precision)


def outline_backbone(extraction: Extraction) -> Backbone:
    """The backbone with shapes in place of weights, for which nothing is read or downloaded."""
    return BACKBONES[extraction.backbone].build(resolve_extraction(extraction))


def load_backbone(extraction: Extraction) -> Backbone:
    """The backbone with float32 weights. For `pixels`, it gives its first kind of output."""
    extraction = resolve_extraction(extraction)
    backbone = outline_backbone(extraction)
    load_weights(backbone, str(extraction.weights))
    return backbone
