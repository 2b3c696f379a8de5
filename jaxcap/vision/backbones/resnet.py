"""ResNet (He et al., 2016) and ResNeXt (Xie et al., 2017), with batch norm folded into kernels."""

import math
import re
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Float32

from jaxcap.config import Extraction
from jaxcap.vision.backbones.base import Backbone, Pixels, Tensors, imagenet_normalized
from jaxcap.vision.backbones.layers import Conv, Maps, max_pool
from jaxcap.vision.backbones.published import Rule, fold_batch_norms, renamed, to_flax_layout

STRIDE = 32  # pixels for each cell of the last grid


class Shape(NamedTuple):
    depths: tuple[int, ...]
    bottleneck: bool = True
    groups: int = 1
    group_width: int = 64  # in the first stage


RESNET50 = Shape((3, 4, 6, 3))


class Block(nnx.Module):
    """A residual block. As in torchvision, the first 3x3 convolution has the stride."""

    def __init__(self, shape: Shape, inputs: int, stage: int, stride: int) -> None:
        inner = shape.groups * shape.group_width * 2**stage
        self.width = (256 if shape.bottleneck else 64) * 2**stage
        square = partial(Conv, size=3, groups=shape.groups, few_cells=stage == 3)
        if shape.bottleneck:
            middle = square(inner, inner, stride=stride)
            convs = [Conv(inputs, inner, 1), middle, Conv(inner, self.width, 1)]
        else:
            convs = [square(inputs, inner, stride=stride), square(inner, self.width)]
        self.convs = nnx.List(convs)
        self.shortcut = Conv(inputs, self.width, 1, stride) if inputs != self.width else None

    def __call__(self, x: Maps) -> Float[Array, "n rows columns outputs"]:
        *hidden, last = self.convs
        y = x
        for conv in hidden:
            y = jax.nn.relu(conv(y)).astype(x.dtype)
        skipped = self.shortcut(x) if self.shortcut else x.astype(jnp.float32)
        return jax.nn.relu(last(y) + skipped).astype(x.dtype)


class Trunk(nnx.Module):
    """From normalised pixels to the last stage's grid."""

    def __init__(self, shape: Shape) -> None:
        self.stem = Conv(3, 64, 7, stride=2)
        self.stages: nnx.List[nnx.List[Block]] = nnx.List()
        self.width = 64
        for stage, depth in enumerate(shape.depths):
            blocks = []
            for index in range(depth):
                blocks.append(Block(shape, self.width, stage, 2 if stage and not index else 1))
                self.width = blocks[-1].width
            self.stages.append(nnx.List(blocks))

    def __call__(self, x: Maps) -> Float[Array, "n rows columns outputs"]:
        x = jax.nn.relu(max_pool(self.stem(x), 3, stride=2, pad=1)).astype(x.dtype)
        for stage in self.stages:
            for block in stage:
                x = block(x)
        return x


class ResNet(Backbone):
    """The last stage's grid in reading order, or its mean."""

    def __init__(self, extraction: Extraction, shape: Shape) -> None:
        self.trunk = Trunk(shape)
        super().__init__(extraction, self.trunk.width, math.ceil(extraction.size / STRIDE) ** 2)

    def __call__(self, pixels: Pixels) -> Float32[Array, "inputs *output"]:
        maps = self.trunk(imagenet_normalized(pixels).astype(self.dtype)).astype(jnp.float32)
        cells = maps.reshape(maps.shape[0], -1, self.width)
        return cells if self.grid else cells.mean(axis=1)

    def adopt(self, published: Tensors) -> Tensors:
        rules = [(r"^resnet\.", ""), (r"^(classifier|fc)\..*", None), *TRUNK_NAMES]
        return to_flax_layout(fold_batch_norms(renamed(published, rules)))


def _torchvision_block(match: re.Match[str]) -> str:
    return f"trunk.stages.{int(match[1]) - 1}.{match[2]}."


def _torchvision_layer(match: re.Match[str]) -> str:
    return f".convs.{int(match[2]) - 1}.{'norm.' if match[1] == 'bn' else ''}"


TRUNK_NAMES: list[Rule] = [
    # transformers
    (r"^embedder\.embedder\.", "trunk.stem."),
    (r"^encoder\.stages\.(\d+)\.layers\.", r"trunk.stages.\1."),
    (r"\.layer\.", ".convs."),
    (r"\.convolution\.", "."),
    (r"\.normalization\.", ".norm."),
    # timm and torchvision
    (r"^conv1\.", "trunk.stem."),
    (r"^bn1\.", "trunk.stem.norm."),
    (r"^layer(\d)\.(\d+)\.", _torchvision_block),
    (r"\.(conv|bn)(\d)\.", _torchvision_layer),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
]
