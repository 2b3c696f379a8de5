"""DETR (Carion et al., 2020), for the decoder's vectors of the objects that it detects."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Float32

from jaxcap.config import Extraction
from jaxcap.layers.multi_head import sinusoids
from jaxcap.vision.backbones.base import Backbone, Pixels, Tensors, imagenet_normalized
from jaxcap.vision.backbones.layers import Conv, Dense, placeholder
from jaxcap.vision.backbones.published import Rule, fold_batch_norms, renamed, to_flax_layout
from jaxcap.vision.backbones.resnet import RESNET50, TRUNK_NAMES, Shape, Trunk
from jaxcap.vision.backbones.transformer import Block, BlockShape, layer_norm

_BLOCK = BlockShape(256, heads=8, hidden=2048, activation=jax.nn.relu, norm_first=False)
_QUERIES = 100
_CLASSES = 92  # COCO's ids, then "no object"


class DETR(Backbone):
    """Gives each query's vector, followed by the log-odds of its likeliest object class.

    A clip's rows are the vectors with a probability over one half, or else the one best.
    """

    def __init__(self, extraction: Extraction, trunk: Shape = RESNET50, layers: int = 6) -> None:
        super().__init__(extraction, _BLOCK.width)
        self.trunk = Trunk(trunk)
        self.projection = Conv(self.trunk.width, self.width, 1)
        self.encoder = nnx.List([Block(_BLOCK) for _ in range(layers)])
        self.queries = placeholder(_QUERIES, self.width)
        self.decoder = nnx.List([Block(_BLOCK, cross=True) for _ in range(layers)])
        self.norm = layer_norm(self.width)
        self.classifier = Dense(self.width, _CLASSES)

    def __call__(self, pixels: Pixels) -> Float32[Array, "inputs queries width_and_odds"]:
        maps = self.projection(self.trunk(imagenet_normalized(pixels).astype(self.dtype)))
        memory = maps.reshape(len(maps), -1, self.width)
        places = _grid_positions(maps.shape[1], self.width)
        for block in self.encoder:
            memory = block(memory, self.dtype, places)
        x = jnp.zeros((len(maps), _QUERIES, self.width))
        for block in self.decoder:
            x = block(x, self.dtype, self.queries[...], (memory + places, memory))
        x = self.norm(x)
        # Log-odds, because float16 would round the most confident probabilities to a tie.
        logits = self.classifier(x.astype(self.dtype))
        best = jnp.arange(_CLASSES) == logits[..., :-1].argmax(-1, keepdims=True)
        odds = logits[..., :-1].max(-1) - jax.nn.logsumexp(logits, axis=-1, where=~best)
        return jnp.concatenate([x, odds[..., None]], axis=-1)

    def adopt(self, published: Tensors) -> Tensors:
        return to_flax_layout(fold_batch_norms(renamed(published, _NAMES)))

    def keep(self, output: Float[np.ndarray, "queries row"]) -> Float[np.ndarray, "kept row"]:
        order = np.argsort(-output[:, -1], kind="stable")
        return output[order[: max(1, np.count_nonzero(output[:, -1] > 0))]]

    def finish(self, kept: Float[np.ndarray, "kept row"]) -> Float[np.ndarray, "objects width"]:
        return np.ascontiguousarray(self.keep(kept)[:, :-1])


def _grid_positions(side: int, width: int) -> Float32[np.ndarray, "cells width"]:
    """Each cell's row code joined to its column code; a side spans one full turn."""
    line = sinusoids(np.arange(1, side + 1) * 2 * np.pi / (side + 1e-6), width // 2)
    return np.concatenate([line.repeat(side, axis=0), np.tile(line, (side, 1))], axis=1)


_NAMES: list[Rule] = [
    (r"^bbox_predictor\.", None),
    (r"^model\.(backbone\.(conv_encoder\.)?model\.)?", ""),
    *TRUNK_NAMES,
    (r"^input_projection\.", "projection."),
    (r"^query_position_embeddings\.weight", "queries"),
    (r"^decoder\.layernorm\.", "norm."),
    (r"^class_labels_classifier\.", "classifier."),
    (r"^(encoder|decoder)\.layers\.", r"\1."),
    (r"\.self_attn", ".attention"),
    (r"\.encoder_attn", ".cross"),
    (r"\.final_layer_norm\.", ".feed_norm."),
    (r"_layer_norm\.", "_norm."),
    (r"\.q_proj\.", ".query."),
    (r"\.k_proj\.", ".key."),
    (r"\.v_proj\.", ".value."),
    (r"\.(o|out)_proj\.", ".out."),
    (r"(\.mlp)?\.fc1\.", ".up."),
    (r"(\.mlp)?\.fc2\.", ".down."),
]
