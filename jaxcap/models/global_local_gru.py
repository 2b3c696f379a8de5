"""An image captioner: a bidirectional GRU reads a global vector and attended local features.

The backward GRU at step `t` reads steps `t` down to 1, so no step sees the word that it predicts.
"""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcap.batch import Features, Unordered
from jaxcap.captioner import (
    Inputs,
    Packed,
    PackedCaptioner,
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
from jaxcap.layers.packing import Packing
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
    ancestors: Int[Array, "items k time"]  # the row that held this caption at each step
    history: Unordered  # the position, and the backward GRU's gates `[time, items, k, gates]`


class Model(PackedCaptioner):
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
        history = jnp.int32(0), jnp.zeros((max_length, *rows, 3 * self.backward_width))
        return State(zeros, zeros, jnp.zeros((*rows, max_length), jnp.int32), Unordered(history))

    def step(self, memory: Memory, state: State, words: Words, key: Key) -> Stepped:
        words = dropout(words, self.rate, key, "words")
        summary = self.summary.step(state.summary, self.summary.project(words))
        inputs, skip, extras = self._attend(memory, summary, Packing((*words.shape[:2], 1)))
        ahead, back = jnp.split(memory.global_gates[:, None], [3 * self.width], axis=-1)
        hidden = forward = self.forward.step(state.forward, self.forward.project(inputs) + ahead)
        t, history = state.history.tree
        ancestors = state.ancestors.at[..., t].set(jnp.arange(words.shape[1]))
        if gru := self.backward:
            gates = gru.project(inputs) + back
            history = history.at[t].set(gates)
            backward = _read_backwards(gru, gru.step(None, gates), history, ancestors, t)
            hidden = jnp.concatenate([forward, backward], axis=-1)
        state = State(summary, forward, ancestors, Unordered((t + 1, history)))
        return dropout(hidden + skip, self.rate, key, "output"), state, extras

    def unroll_packed(
        self, memory: Memory, words: WordSequence, packing: Packing, key: Key
    ) -> Packed:
        def gates(gru: GRU, x: Array, fixed: Array | int = 0) -> Float[Array, "time items k gates"]:
            return time_major(packing.apply(gru.project, x) + fixed)

        words = dropout(words, self.rate, key, "words")
        summary = item_major(self.summary.run(gates(self.summary, words), packing))
        inputs, skip, _ = self._attend(memory, summary, packing)
        ahead, back = jnp.split(memory.global_gates[:, None, None], [3 * self.width], axis=-1)
        hidden = self.forward.run(gates(self.forward, inputs, ahead), packing)
        if gru := self.backward:
            backward = _read_prefixes_backwards(gru, gates(gru, inputs, back))
            hidden = jnp.concatenate([hidden, backward], axis=-1)
        return packing.pack(dropout(item_major(hidden) + skip, self.rate, key, "output"))

    def _attend(
        self, memory: Memory, summary: Float[Array, "items *rows width"], packing: Packing
    ) -> tuple[Array, Array | float, dict[str, Array]]:
        """The GRUs' input `[c_t, a_t]`, the output's term `W_c c_t`, and the attention weights."""
        if not (self.attention and self.query and self.skip and memory.local):
            return summary, 0.0, {}
        query = packing.apply(self.query, summary) * self.width**-0.5
        context, weights = self.attention(memory.local, query)
        inputs = jnp.concatenate([context, summary], axis=-1)
        return inputs, packing.apply(self.skip, context), {"grid": weights}


def _read_backwards(
    gru: GRU,
    hidden: Float[Array, "items k width"],
    history: Float[Array, "time items k gates"],
    ancestors: Int[Array, "items k time"],
    t: Int[Array, ""],
) -> Float[Array, "items k width"]:
    """The state after reading each caption's own gates, from step `t - 1` down to 0."""

    def gates_at(step: Array) -> Array:
        items = jnp.arange(ancestors.shape[0])[:, None]
        return history.at[step, items, ancestors[..., step]].get(mode="promise_in_bounds")

    # Gates are fetched a step ahead: fused into the GRU's equations, the fetch slows them down.
    def read(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return gru.step(*carry), gates_at(t - 2 - done)

    return jax.lax.fori_loop(0, t, read, (hidden, gates_at(t - 1)))[0]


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
