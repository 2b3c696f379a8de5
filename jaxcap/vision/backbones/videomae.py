"""VideoMAE (Tong et al., 2022), for a vector of motion from each segment of 16 frames."""

from functools import partial

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float32

from jaxcap.config import Extraction
from jaxcap.layers.multi_head import sinusoids
from jaxcap.vision.backbones.base import Backbone, Pixels, Tensors, imagenet_normalized
from jaxcap.vision.backbones.layers import Dense
from jaxcap.vision.backbones.published import Rule, renamed, to_flax_layout
from jaxcap.vision.backbones.transformer import Block, BlockShape, layer_norm

BASE = BlockShape(768, 12, 3072, partial(jax.nn.gelu, approximate=False), True, epsilon=1e-12)
_PATCH = 16  # pixels on a token's side
_TUBE = 2  # frames in a token


class VideoMAE(Backbone):
    """The normalised mean of the last tokens, which a fine-tuned model's classifier reads."""

    frames_per_input = 16

    def __init__(self, extraction: Extraction, shape: BlockShape = BASE, layers: int = 12) -> None:
        super().__init__(extraction, shape.width)
        self.embed = Dense(3 * _TUBE * _PATCH**2, shape.width)
        self.blocks = nnx.List([Block(shape) for _ in range(layers)])
        self.norm = layer_norm(shape.width)

    def __call__(self, pixels: Pixels) -> Float32[Array, "inputs width"]:
        n, frames, size = pixels.shape[:3]
        side, steps = size // _PATCH, frames // _TUBE
        tubes = imagenet_normalized(pixels).reshape(n, steps, _TUBE, side, _PATCH, side, _PATCH, 3)
        tokens = tubes.transpose(0, 1, 3, 5, 7, 2, 4, 6).reshape(n, steps * side**2, -1)
        x = self.embed(tokens.astype(self.dtype))
        x += sinusoids(np.arange(x.shape[1], dtype=float), self.width)
        for block in self.blocks:
            x = block(x, self.dtype)
        return self.norm(x.mean(axis=1))

    def adopt(self, published: Tensors) -> Tensors:
        tensors = renamed(published, _NAMES)
        tensors["embed.weight"] = tensors["embed.weight"].reshape(len(tensors["embed.weight"]), -1)
        for layer in range(len(self.blocks)):
            tensors.setdefault(f"blocks.{layer}.attention.key.bias", np.zeros(self.width, "f4"))
        return to_flax_layout(tensors)


_NAMES: list[Rule] = [
    (r"^classifier\.", None),
    (r"^fc_norm\.", "norm."),
    (r"^videomae\.embeddings\.patch_embeddings\.projection\.", "embed."),
    (r"^videomae\.encoder\.layer\.", "blocks."),
    (r"\.attention\.attention\.", ".attention."),
    (r"\.q_bias$", ".query.bias"),
    (r"\.v_bias$", ".value.bias"),
    (r"\.attention\.output\.dense\.", ".attention.out."),
    (r"\.intermediate\.dense\.", ".up."),
    (r"\.output\.dense\.", ".down."),
    (r"\.layernorm_before\.", ".attention_norm."),
    (r"\.layernorm_after\.", ".feed_norm."),
]
