"""What the PyTorch captioners share. Sequences are time-major, with `items * k` rows."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tools.benchmarks.baselines.layers import Weights, linear_of, parameter

# Standardised streams `[items, tokens, width]`. Only `objects` has padding, and `objects_mask`.
Features = dict[str, Tensor]
Memory = Any
State = tuple[Tensor, ...]  # each has the rows on its first axis
Kernels = dict[str, Tensor]


class Batch(NamedTuple):
    """All that a data loader can prepare, trimmed to the longest caption."""

    items: Tensor  # [items]
    previous: Tensor  # [time, rows]: the word that each step reads
    real: Tensor  # [tokens]: the flat positions whose target is not padding
    targets: Tensor  # [tokens]
    shares: Tensor  # [tokens]: each token's weight in the loss
    sampled: tuple[bool, ...]  # for each step, whether it reads the model's own sample


class Captioner(nn.Module, abc.ABC):
    """Built from jaxcap's weights and the `model` settings."""

    def __init__(self, weights: Weights, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.dropout = nn.Dropout(settings["dropout"])
        self.table = parameter(weights["table"])
        if "output/kernel" in weights:
            self.output = linear_of(weights["output/kernel"], weights["output_bias"])
        self.looped = nn.ParameterDict()  # the weights that a Python loop reads at every step

    @abc.abstractmethod
    def encode(self, features: Features, k: int) -> Memory:
        """All that is constant over the steps."""

    @abc.abstractmethod
    def start(self, memory: Memory, k: int) -> State: ...

    @abc.abstractmethod
    def read(self, memory: Memory, tokens: Tensor) -> Tensor:
        """The part of a step that needs only the word, for one step or for all at once."""

    @abc.abstractmethod
    def step(
        self, kernels: Kernels, memory: Memory, state: State, word: Tensor
    ) -> tuple[Tensor, State]:
        """The output and the next state, for a word that `read` made."""

    def unroll(self, features: Features, batch: Batch, k: int) -> Tensor:
        """Every step's output in training."""
        memory, kernels, outputs = self.encode(features, k), self.kernels(), []
        state = self.start(memory, k)
        for word in self.read(memory, batch.previous).unbind():
            output, state = self.step(kernels, memory, state, word)
            outputs.append(output)
        return torch.stack(outputs)

    def embed(self, tokens: Tensor) -> Tensor:
        return nn.functional.embedding(tokens, self.table)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(self.dropout(hidden))

    def kernels(self) -> Kernels:
        """Cast once for a whole loop: a compiled step would not use autocast's cache."""
        device = self.table.device.type
        mixed = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if mixed else self.table.dtype
        return {name: weight.to(dtype) for name, weight in self.looped.items()}

    def loss(self, features: Features, batch: Batch) -> Tensor:
        """`features` holds all items, and the batch picks its own."""
        chosen = {name: x.index_select(0, batch.items) for name, x in features.items()}
        hidden = self.unroll(chosen, batch, batch.previous.shape[1] // len(batch.items))
        hidden = hidden.flatten(0, 1).index_select(0, batch.real)
        for x in (hidden, batch.targets, batch.shares):
            torch._dynamo.maybe_mark_dynamic(x, 0)
        return self.token_loss(hidden, batch.targets, batch.shares)

    def token_loss(self, hidden: Tensor, targets: Tensor, shares: Tensor) -> Tensor:
        losses = nn.functional.cross_entropy(self.logits(hidden), targets, reduction="none")
        return (losses * shares).sum()

    def compile_parts(self) -> None:
        """Compiles the parts whose programs do not depend on a caption's length."""
        self.step = torch.compile(self.step, dynamic=False)
        self.token_loss = torch.compile(self.token_loss)
