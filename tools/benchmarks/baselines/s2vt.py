"""S2VT on fused LSTMs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tools.benchmarks.baselines.captioner import Batch, Captioner, Features, Kernels, State
from tools.benchmarks.baselines.layers import (
    Pair,
    Weights,
    for_each_caption,
    fused,
    linear,
    lstm_cell,
)


class Model(Captioner):
    def __init__(self, weights: Weights, settings: Mapping[str, Any]) -> None:
        super().__init__(weights, settings)
        self.width = settings["width"]
        self.frames = linear(weights, "frames")
        self.lower = fused(nn.LSTM, weights, "lower")
        self.upper = fused(nn.LSTM, weights, "upper", weights["word_gates/kernel"])

    def encode(self, features: Features, k: int) -> tuple[Pair, Pair]:
        outputs, lower = self.lower(self._frames(features))
        return lower, _run_narrow(self.upper, outputs, None)[1]

    def start(self, memory: tuple[Pair, Pair], k: int) -> State:
        return tuple(for_each_caption(x[0], k) for pair in memory for x in pair)

    def read(self, memory: tuple[Pair, Pair], tokens: Tensor) -> Tensor:
        return self.dropout(self.embed(tokens))

    def step(
        self, kernels: Kernels, memory: tuple[Pair, Pair], state: State, word: Tensor
    ) -> tuple[Tensor, State]:
        # The lower LSTM sees no words, so it runs once for all of an item's beams.
        k = len(word) // memory[0][0].shape[1]
        gates = functional.linear(state[0][::k], self.lower.weight_hh_l0)
        lower = lstm_cell(self.lower.bias_ih_l0.expand_as(gates), gates, state[1][::k])
        from_lower, from_word = self.upper.weight_ih_l0.split([self.width, word.shape[1]], dim=1)
        shared = functional.linear(lower[0], from_lower, self.upper.bias_ih_l0)
        projected = torch.addmm(for_each_caption(shared, k), word, from_word.T)
        upper = lstm_cell(projected, functional.linear(state[2], self.upper.weight_hh_l0), state[3])
        return upper[0], (*(for_each_caption(x, k) for x in lower), *upper)

    def unroll(self, features: Features, batch: Batch, k: int) -> Tensor:
        if k == 1 and self.table.is_cuda:
            return self.unroll_in_one_pass(features, batch)
        lower, upper = memory = self.encode(features, k)
        nothing = lower[0].new_zeros(len(batch.previous), len(batch.items), 8)
        outputs = for_each_caption(_run_narrow(self.lower, nothing, lower)[0], k, dim=1)
        inputs = torch.cat([outputs, self.read(memory, batch.previous).to(outputs.dtype)], -1)
        return self.upper(inputs, tuple(for_each_caption(x, k, dim=1) for x in upper))[0]

    def unroll_in_one_pass(self, features: Features, batch: Batch) -> Tensor:
        """Multiplies the zero inputs to halve the calls, which are what a GPU waits for."""
        frames, words = self._frames(features), self.dropout(self.embed(batch.previous))
        outputs, _ = self.lower(functional.pad(frames, (0, 0, 0, 0, 0, len(words))))
        words = functional.pad(words.to(outputs.dtype), (0, 0, 0, 0, len(frames), 0))
        return self.upper(torch.cat([outputs, words], -1))[0][len(frames) :]

    def _frames(self, features: Features) -> Tensor:
        return self.dropout(self.frames(features["appearance"].transpose(0, 1).contiguous()))


def _run_narrow(lstm: nn.LSTM, x: Tensor, state: Pair | None) -> tuple[Tensor, Pair]:
    """Runs on the first inputs alone, the others being zero."""
    if x.is_cuda:  # cuDNN wants the layer's own block of weights
        return lstm(functional.pad(x, (0, lstm.input_size - x.shape[-1])), state)
    state = state or (x.new_zeros(1, x.shape[1], lstm.hidden_size),) * 2
    kernel, *others = lstm.all_weights[0]
    weights = [kernel[:, : x.shape[-1]].contiguous(), *others]
    outputs, hidden, cell = torch.lstm(x, state, weights, True, 1, 0.0, lstm.training, False, False)
    return outputs, (hidden, cell)
