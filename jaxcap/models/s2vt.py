"""S2VT: two stacked LSTMs that read the frames and then write the words.

DFS-CM is this model on densely pooled features, so it is a setting of the `appearance` stream.
Zero inputs are never multiplied: a zero word while encoding and a zero frame while decoding
contribute only the bias.
"""

from typing import NamedTuple

import jax.numpy as jnp

from jaxcap.batch import Features
from jaxcap.captioner import (
    Inputs,
    Packed,
    PackedCaptioner,
    Stepped,
    Words,
    WordSequence,
    item_major,
    time_major,
)
from jaxcap.config import Count, Settings, Share
from jaxcap.layers.linear import Dense, Init
from jaxcap.layers.noise import Key, dropout
from jaxcap.layers.packing import Packing
from jaxcap.layers.recurrent import LSTM, LSTMState, for_each_caption


class Config(Settings, frozen=True):
    width: Count = 1000  # of the frames' projection and both LSTMs
    word_width: Count = 500
    dropout: Share = 0.5


class States(NamedTuple):
    lower: LSTMState  # reads frames
    upper: LSTMState  # reads the lower LSTM and the previous word


class Model(PackedCaptioner):
    def __init__(self, config: Config, inputs: Inputs, init: Init) -> None:
        inputs.require("appearance")
        super().__init__(inputs, config.word_width, config.width, init)
        self.rate = config.dropout
        self.frames = Dense(inputs.width("appearance"), config.width, init)
        self.lower = LSTM(config.width, config.width, init)
        self.upper = LSTM(config.width, config.width, init)
        self.word_gates = Dense(config.word_width, 4 * config.width, init, bias=None)

    def encode(self, features: Features, key: Key) -> States:
        values, mask = self.read(features, "appearance")
        frames = dropout(self.frames(values), self.rate, key, "frames").swapaxes(0, 1)
        lower, outputs = self.lower.run(self.lower.project(frames), mask=mask.T)
        upper, _ = self.upper.run(self.upper.project(outputs), mask=mask.T)
        return States(lower, upper)

    def start(self, memory: States, k: int, max_length: int) -> States:
        return for_each_caption(memory, k)

    def step(self, memory: States, state: States, words: Words, key: Key) -> Stepped:
        # The lower LSTM sees no words, so one of its K equal states stands for all.
        lower = LSTMState(*(x[:, 0] for x in state.lower))
        lower = self.lower.step(lower, self.lower.project.bias.get_value())
        words = dropout(words, self.rate, key, "words")
        gates = self.upper.project(lower.hidden)[:, None] + self.word_gates(words)
        upper = self.upper.step(state.upper, gates)
        state = States(for_each_caption(lower, words.shape[1]), upper)
        return dropout(upper.hidden, self.rate, key, "output"), state, {}

    def unroll_packed(
        self, memory: States, words: WordSequence, packing: Packing, key: Key
    ) -> Packed:
        _, k, length, _ = words.shape
        bias = jnp.tile(self.lower.project.bias.get_value(), (length, 1, 1, 1))
        lower = item_major(
            self.lower.run(bias, for_each_caption(memory.lower, 1), packing=packing)[1]
        )
        gates = packing.apply(self.upper.project, lower) if k == 1 else self.upper.project(lower)
        gates += packing.apply(self.word_gates, dropout(words, self.rate, key, "words"))
        _, upper = self.upper.run(
            time_major(gates), for_each_caption(memory.upper, k), packing=packing
        )
        return packing.pack(dropout(item_major(upper), self.rate, key, "output"))
