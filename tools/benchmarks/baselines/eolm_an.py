"""EOLM-AN, with fused BiLSTMs and fused attention in its transformer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tools.benchmarks.baselines.captioner import Captioner, Features, Kernels, State
from tools.benchmarks.baselines.layers import (
    Pair,
    Weights,
    fused,
    layer_norm,
    linear,
    linear_of,
    lstm_cell,
    parameter,
)


class GatedLayer(nn.Module):
    def __init__(self, weights: Weights, name: str, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.heads, self.dropout = settings["heads"], nn.Dropout(settings["dropout"])
        self.query, self.key_value, self.out = (
            linear(weights, f"{name}/attention/{part}") for part in ("query", "key_value", "out")
        )
        self.from_x, self.from_y, self.from_reset = (
            linear(weights, f"{name}/gate/from_{part}") for part in ("x", "y", "reset")
        )
        self.norm = layer_norm(weights, f"{name}/attention_norm")
        self.feed_forward = nn.Sequential(
            layer_norm(weights, f"{name}/feed_forward_norm"),
            linear(weights, f"{name}/expand"),
            nn.ReLU(),
            linear(weights, f"{name}/contract"),
            self.dropout,
        )

    def forward(self, tokens: Tensor, source: Tensor | None, mask: Tensor) -> Tensor:
        x = self.norm(tokens)
        parts = self.query(x), *self.key_value(x if source is None else source).chunk(2, -1)
        by_head = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        h = functional.scaled_dot_product_attention(*by_head, attn_mask=mask[:, None, None])
        h = self.dropout(self.out(h.transpose(1, 2).flatten(2)))
        gates, candidate = self.from_y(h).split([2 * x.shape[-1], x.shape[-1]], -1)
        r, z = (self.from_x(x) + gates).sigmoid().chunk(2, -1)
        h = h + x + z * ((candidate + self.from_reset(r * x)).tanh() - x)
        return h + self.feed_forward(h)


class ObjectModule(nn.Module):
    def __init__(self, weights: Weights, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.objects = linear(weights, "object_module/objects")
        self.queries = linear(weights, "object_module/queries")
        names, depths = ("object_module/encoder", "object_module/decoder"), settings["layers"]
        self.encoder, self.decoder = (
            nn.ModuleList(GatedLayer(weights, f"{name}/{i}", settings) for i in range(depths))
            for name in names
        )
        self.encoder_norm, self.decoder_norm = (layer_norm(weights, f"{n}_norm") for n in names)

    def forward(self, objects: Tensor, mask: Tensor, video: Tensor) -> Tensor:
        o, v = self.objects(objects), self.queries(video)
        for layer in self.encoder:
            o = layer(o, None, mask)
        o = self.encoder_norm(o)
        for layer in self.decoder:
            v = layer(v, o, mask)
        return self.decoder_norm(v)


class SequenceModule(nn.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.project, self.out = linear(weights, f"{name}/project"), linear(weights, f"{name}/out")
        self.bilstm = fused(nn.LSTM, weights, f"{name}/bilstm")

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.bilstm(self.project(x).transpose(0, 1))[0]).transpose(0, 1)


class Memory(NamedTuple):
    """Keys and values, each `[items, attentions, tokens, width]`."""

    separate: Pair
    joint: Pair


def _additive(source: Pair, queries: Tensor, score: Tensor) -> Tensor:
    """Several attentions at once. Queries `[items, k, attentions, width]` give joined contexts."""
    keys, values = source
    mixed = (keys[:, :, None] + queries.transpose(1, 2)[:, :, :, None]).tanh()
    scores = (mixed.flatten(2, 3) @ score[:, :, None]).view(mixed.shape[:-1])
    return (scores.softmax(-1) @ values).transpose(1, 2).flatten(2).flatten(0, 1)


class Model(Captioner):
    def __init__(self, weights: Weights, settings: Mapping[str, Any]) -> None:
        super().__init__(weights, settings)
        self.object_module = ObjectModule(weights, settings)
        self.context_module = SequenceModule(weights, "context_module")
        self.motion_module = SequenceModule(weights, "motion_module")
        self.keys = nn.ModuleList(linear(weights, f"attentions/{i}/keys") for i in range(4))
        context, word = np.split(weights["decoder/project/kernel"], [3 * settings["width"]])
        self.word_gates = linear_of(word, weights["decoder/project/bias"])
        looped = {
            "queries": weights["queries/kernel"].T,
            "scores": np.stack([weights[f"attentions/{i}/score"] for i in range(3)]),
            "joint_score": weights["attentions/3/score"][None],
            "widen": weights["widen/kernel"].T,
            "widen_bias": weights["widen/bias"],
            "gates": np.vstack([context, weights["decoder/recurrent/kernel"]]).T,
        }
        self.looped.update({name: parameter(value) for name, value in looped.items()})

    def encode(self, features: Features, k: int) -> Memory:
        objects, context, motion = (
            self.dropout(features[name]) for name in ("objects", "appearance", "motion")
        )
        tokens = [
            self.object_module(objects, features["objects_mask"], torch.cat([context, motion], -1)),
            self.context_module(context),
            self.motion_module(motion),
        ]
        keys = torch.stack([layer(x) for layer, x in zip(self.keys, tokens, strict=False)], 1)
        values = torch.stack([x.to(keys.dtype) for x in tokens], 1)
        together = values.flatten(1, 2)[:, None]
        return Memory((keys, values), (self.keys[3](together), together))

    def start(self, memory: Memory, k: int) -> State:
        keys = memory.separate[0]
        shape = len(keys) * k, self.output.in_features
        # Like every later state, so that the first step needs no program of its own.
        return tuple(keys.new_zeros(shape, requires_grad=self.training) for _ in range(2))

    def read(self, memory: Memory, tokens: Tensor) -> Tensor:
        return self.word_gates(self.dropout(self.embed(tokens)))

    def step(
        self, kernels: Kernels, memory: Memory, state: State, word: Tensor
    ) -> tuple[Tensor, State]:
        hidden, cell = state
        items, _, _, width = memory.separate[0].shape
        queries = functional.linear(hidden, kernels["queries"]).view(items, -1, 4, width)
        separate, joint = queries.split([3, 1], 2)
        h = _additive(memory.joint, joint, kernels["joint_score"])
        h = functional.linear(h, kernels["widen"], kernels["widen_bias"])
        h = self.dropout(h + _additive(memory.separate, separate, kernels["scores"]))
        state = lstm_cell(
            word, functional.linear(torch.cat([h, hidden], -1), kernels["gates"]), cell
        )
        return state[0], state

    def compile_parts(self) -> None:
        super().compile_parts()
        for layer in (*self.object_module.encoder, *self.object_module.decoder):
            layer.compile(dynamic=False)
