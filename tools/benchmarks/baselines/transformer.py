"""The transformer on fused attention, with a key-value cache in search."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear as affine
from torch.nn.functional import scaled_dot_product_attention

from jaxcap.config import LONGEST_CAPTION
from jaxcap.layers.multi_head import sinusoids
from tools.benchmarks.baselines.captioner import Batch, Captioner, Features, Kernels, State
from tools.benchmarks.baselines.layers import Pair, Weights, layer_norm, linear, parameter


class Memory(NamedTuple):
    sources: list[Pair]  # each decoder layer's keys and values


class Sublayer(nn.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.norm = layer_norm(weights, f"{name}/norm")
        self.into, self.out = (linear(weights, f"{name}/{part}") for part in ("into", "out"))

    def forward(self, x: Tensor) -> Tensor:
        return self.into(self.norm(x))


class Layer(nn.Module):
    def __init__(self, weights: Weights, name: str, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.heads, self.dropout = settings["heads"], nn.Dropout(settings["dropout"])
        self.attention = Sublayer(weights, f"{name}/attention")
        self.feed_forward = Sublayer(weights, f"{name}/feed_forward")
        if name.startswith("decoder"):
            self.cross = Sublayer(weights, f"{name}/cross")
            self.source = linear(weights, f"{name}/source")

    def split(self, x: Tensor, parts: int) -> tuple[Tensor, ...]:
        return x.unflatten(-1, (parts, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()

    def forward(
        self, x: Tensor, source: Pair | None = None, cache: Pair | None = None
    ) -> tuple[Tensor, Pair]:
        """`x` is `[rows, time, width]`. An item's rows read its untiled `source` together."""
        query, keys, values = self.split(self.attention(x), 3)
        if cache is not None:
            keys, values = torch.cat([cache[0], keys], 2), torch.cat([cache[1], values], 2)
        causal = source is not None and cache is None
        context = scaled_dot_product_attention(query, keys, values, is_causal=causal)
        x = x + self.dropout(self.attention.out(context.transpose(1, 2).flatten(2)))
        if source is not None:
            (query,) = self.split(self.cross(x).reshape(len(source[0]), -1, x.shape[-1]), 1)
            context = scaled_dot_product_attention(query, *source).transpose(1, 2)
            x = x + self.dropout(self.cross.out(context.reshape(x.shape)))
        return x + self.dropout(self.feed_forward.out(self.feed_forward(x).relu())), (keys, values)


class Model(Captioner):
    def __init__(self, weights: Weights, settings: Mapping[str, Any]) -> None:
        super().__init__(weights, settings)
        self.width, self.feature_dropout = (
            settings["width"],
            nn.Dropout(settings["feature_dropout"]),
        )
        self.project = linear(weights, "project/appearance")
        self.places, self.bias = parameter(weights["places"]), parameter(weights["output_bias"])
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(weights, f"{name}/{n}", settings) for n in range(settings[count]))
            for name, count in (("encoder", "encoder_layers"), ("decoder", "layers"))
        )
        self.encoder_norm = layer_norm(weights, "encoder_norm")
        self.decoder_norm = layer_norm(weights, "decoder_norm")
        times = 0.3 * sinusoids(np.arange(LONGEST_CAPTION + 1), self.width)
        self.register_buffer("times", torch.from_numpy(times))

    def encode(self, features: Features, k: int) -> Memory:
        x = self.project(self.feature_dropout(features["appearance"])) + self.places
        for layer in self.encoder:
            x, _ = layer(x)
        x = self.encoder_norm(x)
        return Memory([layer.split(layer.source(x), 2) for layer in self.decoder])

    def start(self, memory: Memory, k: int) -> State:
        items, heads, _, depth = (keys := memory.sources[0][0]).shape
        return (keys.new_zeros(items * k, heads, 0, depth),) * (2 * len(self.decoder))

    def read(self, memory: Memory, tokens: Tensor) -> Tensor:
        return self.embed(tokens)

    def step(
        self, kernels: Kernels, memory: Memory, state: State, word: Tensor
    ) -> tuple[Tensor, State]:
        x, caches = (word + self.times[state[0].shape[2]])[:, None], []
        for n, layer in enumerate(self.decoder):
            x, cache = layer(x, memory.sources[n], state[2 * n : 2 * n + 2])
            caches += cache
        return x[:, 0], tuple(caches)

    def unroll(self, features: Features, batch: Batch, k: int) -> Tensor:
        x = self.dropout(self.embed(batch.previous.T) + self.times[: len(batch.previous)])
        for layer, source in zip(self.decoder, self.encode(features, k).sources, strict=True):
            x, _ = layer(x, source)
        return x.transpose(0, 1)

    def logits(self, hidden: Tensor) -> Tensor:
        return affine(self.decoder_norm(hidden) * (4 * self.width**-0.5), self.table, self.bias)

    def compile_parts(self) -> None:
        """All layers share one program for each kind of call, whatever the length."""
        for layer in (*self.encoder, *self.decoder):
            layer.compile()
        self.token_loss = torch.compile(self.token_loss)
