"""LSTM-GAN's generator. Attention feeds the decoder's recurrence, so only the encoder is fused."""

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
    attend,
    for_each_caption,
    fused,
    linear,
    linear_of,
    lstm_cell,
    parameter,
)


class Memory(NamedTuple):
    last: Pair
    keys: Tensor
    values: Tensor


class Model(Captioner):
    def __init__(self, weights: Weights, settings: Mapping[str, Any]) -> None:
        super().__init__(weights, settings)
        self.frames, self.keys = linear(weights, "frames"), linear(weights, "attention/keys")
        self.encoder = fused(nn.LSTM, weights, "encoder")
        word, context = np.split(weights["decoder/project/kernel"], [settings["word_width"]])
        self.word_gates = linear_of(word, weights["decoder/project/bias"])
        self.looped["gates"] = parameter(
            np.vstack([context, weights["decoder/recurrent/kernel"]]).T
        )

    def encode(self, features: Features, k: int) -> Memory:
        frames = self.dropout(features["appearance"].transpose(0, 1).contiguous())
        outputs, last = self.encoder(self.frames(frames))
        values = outputs.transpose(0, 1).contiguous()
        keys = self.keys(values)
        hidden, cell = (x[0].to(keys.dtype) for x in last)
        return Memory((hidden, cell), keys, values.to(keys.dtype))

    def start(self, memory: Memory, k: int) -> State:
        return tuple(for_each_caption(x, k) for x in memory.last)

    def read(self, memory: Memory, tokens: Tensor) -> Tensor:
        return self.word_gates(self.dropout(self.embed(tokens)))

    def step(
        self, kernels: Kernels, memory: Memory, state: State, word: Tensor
    ) -> tuple[Tensor, State]:
        hidden, cell = state
        query = hidden.unflatten(0, (len(memory.keys), -1))
        context = self.dropout(attend(query, memory.keys, memory.values, 1.0).flatten(0, 1))
        gates = functional.linear(torch.cat([context, hidden], -1), kernels["gates"])
        state = lstm_cell(word, gates, cell)
        return state[0], state
