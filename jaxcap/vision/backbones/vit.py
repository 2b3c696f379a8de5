"""The vision transformers of SigLIP (Zhai et al., 2023) and DINOv2 (Oquab et al., 2024)."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Float32

from jaxcap.config import Extraction
from jaxcap.vision.backbones.base import Backbone, Pixels, Tensors, imagenet_normalized
from jaxcap.vision.backbones.layers import Dense, placeholder
from jaxcap.vision.backbones.published import Rule, renamed, to_flax_layout
from jaxcap.vision.backbones.transformer import Attention, Block, BlockShape, Tokens, layer_norm

_EXACT_GELU = partial(jax.nn.gelu, approximate=False)
SIGLIP_BASE = BlockShape(768, 12, 3072, jax.nn.gelu, True, epsilon=1e-6)
DINOV2_SMALL = BlockShape(384, 6, 1536, _EXACT_GELU, True, epsilon=1e-6)
DINOV2_BASE = BlockShape(768, 12, 3072, _EXACT_GELU, True, epsilon=1e-6)


class _VisionTransformer(Backbone):
    """The grid is the last layer's normalised patch tokens, row by row."""

    def __init__(self, extraction: Extraction, shape: BlockShape, layers: int, patch: int) -> None:
        self.patch, self.side = patch, extraction.size // patch
        super().__init__(extraction, shape.width, self.side**2)
        self.embed = Dense(3 * patch**2, shape.width)
        self.positions = placeholder(self.side**2, shape.width)
        self.blocks = nnx.List([Block(shape) for _ in range(layers)])
        self.norm = layer_norm(shape.width, shape.epsilon)

    def _patch_tokens(self, images: Float[Array, "n size size 3"]) -> Tokens:
        cut = images.reshape(-1, self.side, self.patch, self.side, self.patch, 3)
        patches = cut.transpose(0, 1, 3, 5, 2, 4).reshape(len(images), self.side**2, -1)
        return self.embed(patches.astype(self.dtype)) + self.positions[...]

    def _encoded(self, x: Tokens) -> Tokens:
        for block in self.blocks:
            x = block(x, self.dtype)
        return self.norm(x)

    def _fitted(self, tensors: Tensors) -> Tensors:
        """Flattens the patches' convolution, and resizes the positions to this grid."""
        embed, positions = tensors["embed.weight"], tensors["positions"]
        side = math.isqrt(len(positions))
        resize = _bicubic(side, self.side)
        grid = positions.reshape(side, side, -1)
        resized = np.einsum("ia,jb,abw->ijw", resize, resize, grid, optimize=True)
        return to_flax_layout(
            tensors
            | {"embed.weight": embed.reshape(len(embed), -1)}
            | {"positions": resized.reshape(self.side**2, -1)}
        )


class SigLIP(_VisionTransformer):
    """Pools by attention from a learned probe, into the space that it shares with text."""

    def __init__(
        self, extraction: Extraction, shape: BlockShape = SIGLIP_BASE, layers: int = 12
    ) -> None:
        super().__init__(extraction, shape, layers, patch=16)
        self.probe = placeholder(1, shape.width)
        self.pool = Attention(shape)
        self.pool_norm = layer_norm(shape.width, shape.epsilon)
        self.up, self.down = Dense(shape.width, shape.hidden), Dense(shape.hidden, shape.width)

    def __call__(self, pixels: Pixels) -> Float32[Array, "inputs *cells width"]:
        x = self._encoded(self._patch_tokens(jnp.asarray(pixels, jnp.float32) / 127.5 - 1))
        return x if self.grid else self.pooled(x)

    def pooled(self, x: Tokens) -> Float32[Array, "inputs width"]:
        probe = jnp.broadcast_to(self.probe[...], (len(x), 1, self.width))
        y = self.pool(probe, x, x, self.dtype)[:, 0]
        hidden = jax.nn.gelu(self.up(self.pool_norm(y).astype(self.dtype)))
        return y + self.down(hidden.astype(self.dtype))

    def adopt(self, published: Tensors) -> Tensors:
        tensors = renamed(published, _SIGLIP_NAMES)
        for leaf in ("weight", "bias"):
            parts = np.split(tensors.pop(f"pool.in_proj_{leaf}"), 3)
            for name, part in zip(("query", "key", "value"), parts, strict=True):
                tensors[f"pool.{name}.{leaf}"] = part
        return self._fitted(tensors | {"probe": tensors["probe"][0]})


class DINOv2(_VisionTransformer):
    """The pooled vector is the class token."""

    def __init__(
        self, extraction: Extraction, shape: BlockShape = DINOV2_SMALL, layers: int = 12
    ) -> None:
        super().__init__(extraction, shape, layers, patch=14)
        self.class_token = placeholder(1, shape.width)  # with its position added

    def __call__(self, pixels: Pixels) -> Float32[Array, "inputs *cells width"]:
        first = jnp.broadcast_to(self.class_token[...], (len(pixels), 1, self.width))
        patches = self._patch_tokens(imagenet_normalized(pixels))
        x = self._encoded(jnp.concatenate([first, patches], axis=1))
        return x[:, 1:] if self.grid else x[:, 0]

    def adopt(self, published: Tensors) -> Tensors:
        tensors = renamed(published, _DINOV2_NAMES)
        positions = tensors["positions"][0]
        tensors["class_token"] = tensors["class_token"][0] + positions[:1]
        # A layer scale is part of the product before it.
        for dense in [name.removesuffix(".gain") for name in tensors if name.endswith(".gain")]:
            gain = tensors.pop(f"{dense}.gain")
            tensors[f"{dense}.weight"] = tensors[f"{dense}.weight"] * gain[:, None]
            tensors[f"{dense}.bias"] = tensors[f"{dense}.bias"] * gain
        return self._fitted(tensors | {"positions": positions[1:]})


def _bicubic(old: int, new: int) -> Float32[np.ndarray, "new old"]:
    """PyTorch's bicubic resizing as a matrix. Its kernel (a = -0.75) is not JAX's or Pillow's."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    d = np.abs(centres - taps)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    sources = np.eye(old)[taps.clip(0, old - 1).astype(int)]
    return np.einsum("nt,nto->no", weights, sources).astype(np.float32)


_SIGLIP_NAMES: list[Rule] = [
    (r"^(text_model\.|logit_)", None),
    (r"^vision_model\.", ""),
    (r"^embeddings\.patch_embedding\.", "embed."),
    (r"^embeddings\.position_embedding\.weight", "positions"),
    (r"^encoder\.layers\.", "blocks."),
    (r"^post_layernorm\.", "norm."),
    (r"^head\.attention\.", "pool."),
    (r"^head\.layernorm\.", "pool_norm."),
    (r"^head\.", ""),
    (r"\.self_attn\.", ".attention."),
    (r"\.q_proj\.", ".query."),
    (r"\.k_proj\.", ".key."),
    (r"\.v_proj\.", ".value."),
    (r"\.out_proj\.", ".out."),
    (r"mlp\.fc1\.", "up."),
    (r"mlp\.fc2\.", "down."),
    (r"\.layer_norm1\.", ".attention_norm."),
    (r"\.layer_norm2\.", ".feed_norm."),
]
_DINOV2_NAMES: list[Rule] = [
    (r"mask_token$", None),
    (r"^embeddings\.patch_embeddings\.projection\.", "embed."),
    (r"^embeddings\.position_embeddings", "positions"),
    (r"^embeddings\.cls_token", "class_token"),
    (r"^encoder\.layer\.", "blocks."),
    (r"^layernorm\.", "norm."),
    (r"\.attention\.attention\.", ".attention."),
    (r"\.attention\.output\.dense\.", ".attention.out."),
    (r"\.layer_scale1\.lambda1", ".attention.out.gain"),
    (r"\.layer_scale2\.lambda1", ".down.gain"),
    (r"mlp\.fc1\.", "up."),
    (r"mlp\.fc2\.", "down."),
    (r"\.norm1\.", ".attention_norm."),
    (r"\.norm2\.", ".feed_norm."),
]
