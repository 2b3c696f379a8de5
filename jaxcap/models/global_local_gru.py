"""An image captioner: a bidirectional GRU reads a global vector and attended local features.

The backward GRU at step `t` reads steps `t` down to 1, so no step sees the word that it predicts.
"""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcap.batch import Features
from jaxcap.captioner import (
    Captioner,
    HiddenSequence,
    Inputs,
    Stepped,
    Words,
    WordSequence,
    item_major,
    masked_mean,
    time_major,
)
from jaxcap.config import Count, Settings, Share
from jaxcap.layers.attention import DotAttention, Source
from jaxcap.layers.linear import Dense, Init
from jaxcap.layers.noise import Key, dropout
from jaxcap.layers.recurrent import GRU


class Config(Settings, frozen=True):
    width: Count = 512
    backward_width: Count = 512
    word_width: Count = 512
    dropout: Share = 0.5
    features: Literal["both", "global", "local"] = "both"
    bidirectional: bool = True


class Memory(NamedTuple):
    global_gates: Float[Array, "items gates"]  # V_g's part of the GRUs' inputs; zero without it
    local: Source | None  # V_l


class State(NamedTuple):
    summary: Float[Array, "items k width"]  # a_t
    forward: Float[Array, "items k width"]
    history: Float[Array, "items k time gates"]  # the backward GRU's projected inputs
    position: Int[Array, "items k"]


class Model(Captioner):
    def __init__(self, config: Config, inputs: Inputs, init: Init) -> None:
        inputs.require("grid")
        width, grid = config.width, inputs.width("grid")
        local, whole = config.features != "global", config.features != "local"
        self.backward_width = config.backward_width * config.bidirectional
        joined = width + self.backward_width
        super().__init__(inputs, config.word_width, joined, init)
        self.rate, self.width = config.dropout, width
        self.summary = GRU(config.word_width, width, init)
        self.cells = Dense(grid, width, init) if local else None
        self.query = Dense(width, width, init, bias=None) if local else None  # W_a
        self.attention = DotAttention(width, width, init) if local else None  # W_v
        self.skip = Dense(width, joined, init, bias=None, gain=0.3) if local else None  # W_c
        self.whole = Dense(grid, width, init) if whole else None
        self.global_gates = Dense(width, 3 * joined, init, bias=None, gain=0.5) if whole else None
        reads = width + width * local
        self.forward = GRU(reads, width, init)
        self.backward = GRU(reads, self.backward_width, init) if config.bidirectional else None

    def encode(self, features: Features, key: Key) -> Memory:
        grid, local = self.read(features, "grid"), None
        gates = jnp.zeros((grid.mask.shape[0], 3 * (self.width + self.backward_width)))
        if self.whole and self.global_gates:
            whole = jax.nn.relu(self.whole(masked_mean(grid)))
            gates = self.global_gates(dropout(whole, self.rate, key, "global"))
        if self.cells and self.attention:
            cells = dropout(jax.nn.relu(self.cells(grid.values)), self.rate, key, "local")
            local = self.attention.source(cells, grid.mask)
        return Memory(gates, local)

    def start(self, memory: Memory, k: int, max_length: int) -> State:
        rows = memory.global_gates.shape[0], k
        zeros = jnp.zeros((*rows, self.width))
        history = jnp.zeros((*rows, max_length, 3 * self.backward_width))
        return State(zeros, zeros, history, jnp.zeros(rows, jnp.int32))

    def step(self, memory: Memory, state: State, words: Words, key: Key) -> Stepped:
        words = dropout(words, self.rate, key, "words")
        summary = self.summary.step(state.summary, self.summary.project(words))
        inputs, skip, extras = self._attend(memory, summary)
        ahead, back = jnp.split(memory.global_gates[:, None], [3 * self.width], axis=-1)
        hidden = forward = self.forward.step(state.forward, self.forward.project(inputs) + ahead)
        history, t = state.history, state.position[0, 0]
        if gru := self.backward:
            gates = gru.project(inputs) + back
            history = history.at[:, :, t].set(gates)
            backward = jax.lax.fori_loop(
                0, t, lambda i, h: gru.step(h, history[:, :, t - 1 - i]), gru.step(None, gates)
            )
            hidden = jnp.concatenate([forward, backward], axis=-1)
        state = State(summary, forward, history, state.position + 1)
        return dropout(hidden + skip, self.rate, key, "output"), state, extras

    def unroll(self, memory: Memory, words: WordSequence, key: Key) -> HiddenSequence:
        words = time_major(dropout(words, self.rate, key, "words"))
        summary = item_major(self.summary.run(self.summary.project(words)))
        inputs, skip, _ = self._attend(memory, summary)
        inputs = time_major(inputs)
        ahead, back = jnp.split(memory.global_gates[:, None], [3 * self.width], axis=-1)
        hidden = self.forward.run(self.forward.project(inputs) + ahead)
        if gru := self.backward:
            backward = _read_prefixes_backwards(gru, gru.project(inputs) + back)
            hidden = jnp.concatenate([hidden, backward], axis=-1)
        return dropout(item_major(hidden) + skip, self.rate, key, "output")

    def _attend(
        self, memory: Memory, summary: Float[Array, "items *rows width"]
    ) -> tuple[Array, Array | float, dict[str, Array]]:
        """The GRUs' input `[c_t, a_t]`, the output's term `W_c c_t`, and the attention weights."""
        if not (self.attention and self.query and self.skip and memory.local):
            return summary, 0.0, {}
        context, weights = self.attention(memory.local, self.query(summary) * self.width**-0.5)
        return jnp.concatenate([context, summary], axis=-1), self.skip(context), {"grid": weights}


def _read_prefixes_backwards(
    gru: GRU, gates: Float[Array, "time *rows gates"]
) -> Float[Array, "time *rows width"]:
    """For every `t`, the state after reading `gates[t]` down to `gates[0]`.

    All prefixes advance together, and the shortest unfinished one drops out at each step.
    """
    hidden = gru.step(None, gates)
    finished = [hidden[0]]
    for done in range(1, len(gates)):
        hidden = gru.step(hidden[1:], gates[:-done])
        finished.append(hidden[0])
    return jnp.stack(finished)
