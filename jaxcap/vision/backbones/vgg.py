"""VGG16 (Simonyan and Zisserman, 2015)."""

import re

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

from jaxcap.config import Extraction
from jaxcap.vision.backbones.base import Backbone, Pixels, Tensors, imagenet_normalized
from jaxcap.vision.backbones.layers import Conv, Dense, max_pool
from jaxcap.vision.backbones.published import Rule, renamed, to_flax_layout

_DEPTHS = (2, 2, 3, 3, 3)
_WIDTHS = (64, 128, 256, 512, 512)
_CELLS = 7 * 7
# Where the convolutions stand among torchvision's activations and poolings.
_PUBLISHED_INDEXES = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)


class VGG16(Backbone):
    """`fc7` after its ReLU, or the grid of `pool5`."""

    random_gain = 2.0

    def __init__(
        self, extraction: Extraction, widths: tuple[int, ...] = _WIDTHS, hidden: int = 4096
    ) -> None:
        super().__init__(extraction, widths[-1] if extraction.output == "grid" else hidden, _CELLS)
        outputs = [w for w, depth in zip(widths, _DEPTHS, strict=True) for _ in range(depth)]
        self.convs = nnx.List([Conv(i, o, 3) for i, o in zip([3, *outputs], outputs, strict=False)])
        self.fc6, self.fc7 = Dense(_CELLS * widths[-1], hidden), Dense(hidden, hidden)

    def __call__(self, pixels: Pixels) -> Float32[Array, "inputs *output"]:
        x = imagenet_normalized(pixels)
        convs = iter(self.convs)
        for depth in _DEPTHS:
            for _ in range(depth):
                x = jax.nn.relu(next(convs)(x.astype(self.dtype)))
            x = max_pool(x, 2, stride=2)
        if self.grid:
            return x.reshape(x.shape[0], _CELLS, -1)
        x = jnp.moveaxis(x, -1, 1).reshape(x.shape[0], -1)  # fc6 was trained on channels first
        for layer in (self.fc6, self.fc7):
            x = jax.nn.relu(layer(x.astype(self.dtype)))
        return x

    def adopt(self, published: Tensors) -> Tensors:
        tensors = renamed(published, _NAMES)
        for name in ("fc6.weight", "fc7.weight"):  # timm keeps them as convolutions
            tensors[name] = tensors[name].reshape(len(tensors[name]), -1)
        return to_flax_layout(tensors)


def _conv_name(match: re.Match[str]) -> str:
    return f"convs.{_PUBLISHED_INDEXES.index(int(match[1]))}."


_NAMES: list[Rule] = [
    (r"^(head\.fc|classifier\.6)\.", None),
    (r"^features\.(\d+)\.", _conv_name),
    (r"^(pre_logits\.fc1|classifier\.0)\.", "fc6."),
    (r"^(pre_logits\.fc2|classifier\.3)\.", "fc7."),
]
