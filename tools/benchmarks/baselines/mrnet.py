"""MRNet's decoder, with its tagger frozen. No fused layer has a factored recurrence."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tools.benchmarks.baselines.captioner import Batch, Captioner, Features, Kernels, State
from tools.benchmarks.baselines.layers import (
    Weights,
    for_each_caption,
    linear,
    lstm_cell,
    parameter,
)


class Memory(NamedTuple):
    word_factors: Tensor
    hidden_factors: Tensor
    gates: Tensor
    first_input: Tensor


def _mix(factors: Tensor, kernel: Tensor) -> Tensor:
    """Each of the four gates' factors through its own kernel."""
    by_gate = factors.reshape(-1, 4, kernel.shape[1]).transpose(0, 1)
    return torch.bmm(by_gate, kernel).transpose(0, 1).reshape(*factors.shape[:-1], -1)


class Factored(nn.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.a, self.b = linear(weights, f"{name}/a"), linear(weights, f"{name}/b")
        self.c = parameter(weights[f"{name}/c/kernel"])

    def forward(self, x: Tensor, factors: Tensor) -> Tensor:
        return _mix(self.a(x) * factors, self.c)


class Model(Captioner):
    def __init__(self, weights: Weights, settings: Mapping[str, Any]) -> None:
        super().__init__(weights, settings)
        layers = (linear(weights, f"tagger/layers/{k}") for k in range(settings["tagger"]["depth"]))
        self.tagger = nn.ModuleList(layers).requires_grad_(False)
        self.first_input, self.to_word = linear(weights, "first_input"), linear(weights, "to_word")
        self.from_word = Factored(weights, "from_word")
        self.from_video = Factored(weights, "from_video")
        self.from_hidden = Factored(weights, "from_hidden")
        self.looped.update({"a": self.from_hidden.a.weight, "c": self.from_hidden.c})
        self.gate_bias = parameter(weights["gate_bias"])
        self.output_bias = parameter(weights["output_bias"])

    def encode(self, features: Features, k: int) -> Memory:
        h = v = torch.cat([features[name].mean(1) for name in sorted(features)], -1)
        for depth, layer in enumerate(self.tagger):
            h = layer(h.relu() if depth else h)
            h = h + functional.adaptive_avg_pool1d(v, h.shape[-1])
        s, v = self.dropout(h.sigmoid()), self.dropout(v)
        gates = self.from_video(v, self.from_video.b(s))
        gates = gates + self.gate_bias.to(gates.dtype)
        parts = self.from_word.b(s), self.from_hidden.b(s), gates, self.first_input(v)
        return Memory(*(for_each_caption(x, k) for x in parts))

    def start(self, memory: Memory, k: int) -> State:
        gates = self.from_word(memory.first_input, memory.word_factors)
        return lstm_cell(memory.gates, gates, gates.new_zeros(len(gates), gates.shape[1] // 4))

    def read(self, memory: Memory, tokens: Tensor) -> Tensor:
        return self.from_word(self.dropout(self.embed(tokens)), memory.word_factors) + memory.gates

    def step(
        self, kernels: Kernels, memory: Memory, state: State, word: Tensor
    ) -> tuple[Tensor, State]:
        factors = functional.linear(state[0], kernels["a"]) * memory.hidden_factors
        state = lstm_cell(word, _mix(factors, kernels["c"]), state[1])
        return state[0], state

    def unroll(self, features: Features, batch: Batch, k: int) -> Tensor:
        """Scheduled sampling. The reference words that will be read are projected at once."""
        memory, kernels, outputs = self.encode(features, k), self.kernels(), []
        given = [x for x, own in zip(batch.previous, batch.sampled, strict=True) if not own]
        words, state = iter(self.read(memory, torch.stack(given)).unbind()), self.start(memory, k)
        for own in batch.sampled:
            word = self.read(memory, self._sample(outputs[-1].detach())) if own else next(words)
            output, state = self.step(kernels, memory, state, word)
            outputs.append(output)
        return torch.stack(outputs)

    def logits(self, hidden: Tensor) -> Tensor:
        return functional.linear(self.to_word(self.dropout(hidden)), self.table, self.output_bias)

    def _sample(self, hidden: Tensor) -> Tensor:
        """Inverts the distribution function: one random number a row instead of one a word."""
        # Not under `no_grad`, where autocast would cache casts that pass no gradient.
        totals = self.logits(hidden).detach().softmax(-1, dtype=torch.float32).cumsum(-1)
        return torch.searchsorted(totals, torch.rand_like(totals[:, -1:]) * totals[:, -1:])[:, 0]
