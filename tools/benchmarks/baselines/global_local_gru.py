"""The global-local GRU. Two GRUs are fused; the backward one reads every prefix in a loop."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tools.benchmarks.baselines.captioner import Batch, Captioner, Features, Kernels, State
from tools.benchmarks.baselines.layers import (
    Weights,
    attend,
    for_each_caption,
    fused,
    gru_cell,
    linear,
    linear_of,
    parameter,
)


class Memory(NamedTuple):
    keys: Tensor
    values: Tensor
    whole: Tensor  # the global vector
    ahead: Tensor  # its part of the forward GRU's gates, with the bias
    back: Tensor  # and of the backward GRU's


def _from_zero(gates: Tensor) -> Tensor:
    """A GRU's first state, which needs no product."""
    _, update, candidate = gates.chunk(3, -1)
    return (-update).sigmoid() * candidate.tanh()


class Model(Captioner):
    def __init__(self, weights: Weights, settings: Mapping[str, Any]) -> None:
        super().__init__(weights, settings)
        self.width, self.cell = settings["width"], gru_cell
        self.cells, self.whole, self.query, self.keys, self.skip = (
            linear(weights, name) for name in ("cells", "whole", "query", "attention/keys", "skip")
        )
        ahead, back = np.split(weights["global_gates/kernel"], [3 * self.width], axis=1)
        self.summary = fused(nn.GRU, weights, "summary")
        self.ahead = fused(nn.GRU, weights, "forward", ahead)
        self.back_gates = linear_of(weights["backward/project/kernel"])
        self.back_global = linear_of(back, weights["backward/project/bias"])
        self.looped["back"] = parameter(weights["backward/recurrent/kernel"].T)

    def encode(self, features: Features, k: int) -> Memory:
        values = self.dropout(self.cells(features["grid"]).relu())
        whole = self.dropout(self.whole(features["grid"].mean(1)).relu())
        kernel = self.ahead.weight_ih_l0[:, 2 * self.width :]
        ahead = functional.linear(whole, kernel, self.ahead.bias_ih_l0)
        by_row = (for_each_caption(x, k) for x in (whole, ahead, self.back_global(whole)))
        return Memory(self.keys(values), values, *by_row)

    def start(self, memory: Memory, k: int) -> State:
        """The summary and the forward state. Each step appends the backward GRU's input."""
        return torch.zeros_like(memory.whole), torch.zeros_like(memory.whole)

    def read(self, memory: Memory, tokens: Tensor) -> Tensor:
        return self.dropout(self.embed(tokens))

    def step(
        self, kernels: Kernels, memory: Memory, state: State, word: Tensor
    ) -> tuple[Tensor, State]:
        summary, ahead, gates, back, skip = self._step_ahead(memory, *state[:2], word)
        history = state[2].unbind(1) if state[2:] else ()
        for earlier in reversed(history):
            back = self.cell(earlier, back, kernels["back"])
        history = torch.cat([*state[2:], gates[:, None]], 1)
        return torch.cat([ahead, back], -1) + skip, (summary, ahead, history)

    def _step_ahead(self, memory: Memory, summary: Tensor, ahead: Tensor, word: Tensor) -> State:
        """The part of a step that is the same at every position."""
        gates = functional.linear(word, self.summary.weight_ih_l0, self.summary.bias_ih_l0)
        summary = gru_cell(gates, summary, self.summary.weight_hh_l0)
        query = self.query(summary).unflatten(0, (len(memory.keys), -1))
        context = attend(query, memory.keys, memory.values).flatten(0, 1)
        inputs = torch.cat([context, summary], -1)
        gates = torch.addmm(memory.ahead, inputs, self.ahead.weight_ih_l0[:, : 2 * self.width].T)
        ahead = gru_cell(gates, ahead, self.ahead.weight_hh_l0)
        gates = self.back_gates(inputs) + memory.back
        return summary, ahead, gates, _from_zero(gates), self.skip(context)

    def unroll(self, features: Features, batch: Batch, k: int) -> Tensor:
        memory, length = self.encode(features, k), len(batch.previous)
        dtype = memory.keys.dtype
        summary = self.summary(self.read(memory, batch.previous))[0].to(dtype)
        query = self.query(summary).transpose(0, 1).reshape(len(memory.keys), -1, self.width)
        context = attend(query, memory.keys, memory.values).reshape(-1, length, self.width)
        context = context.transpose(0, 1).contiguous()
        inputs = torch.cat([context, summary], -1)
        ahead, _ = self.ahead(torch.cat([inputs, memory.whole.expand(length, -1, -1)], -1))
        back = self._read_prefixes_backwards(self.back_gates(inputs) + memory.back)
        return torch.cat([ahead.to(dtype), back], -1) + self.skip(context)

    def _read_prefixes_backwards(self, gates: Tensor) -> Tensor:
        """Walks back from the last step, and all the prefixes that reach a step read it at once."""
        kernel, firsts, steps = self.kernels()["back"], _from_zero(gates).split(1), gates.unbind()
        hidden = firsts[-1]
        for t in reversed(range(len(gates) - 1)):
            torch._dynamo.maybe_mark_dynamic(hidden, 0)
            hidden = torch.cat([firsts[t], self.cell(steps[t], hidden, kernel)])
        return hidden

    def compile_parts(self) -> None:
        self.cell, self.token_loss = torch.compile(self.cell), torch.compile(self.token_loss)
        self._step_ahead = torch.compile(self._step_ahead, dynamic=False)
