"""EOLM-AN: a gated transformer over detected objects, and an attention network over it,
the 2D context and the motion."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxcap.batch import Features, Masked
from jaxcap.captioner import Inputs, PackedCaptioner, Stepped, Words
from jaxcap.config import Count, Settings, Share
from jaxcap.errors import UserError
from jaxcap.layers.attention import AdditiveAttention, Source
from jaxcap.layers.gated_transformer import GatedLayer
from jaxcap.layers.linear import Dense, Init, LayerNorm
from jaxcap.layers.noise import Key, dropout, fold
from jaxcap.layers.recurrent import LSTM, BiLSTM, LSTMState

STREAMS = ("objects", "appearance", "motion")  # O, C and A


class Config(Settings, frozen=True):
    width: Count = 512  # of the transformer, and of H_o, H_c and H_a
    heads: Count = 8
    feed_forward: Count = 2048
    layers: Count = 2  # in the transformer's encoder, and in its decoder
    bilstm_width: Count = 512
    attention_width: Count = 512
    decoder_width: Count = 512
    word_width: Count = 300
    dropout: Share = 0.2
    gates: bool = True  # false: plain residual layers
    attention_network: bool = True  # false: H_x alone

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")


class ObjectModule(nnx.Module):
    """The gated encoder turns `O` into `O'`. The gated decoder reads it with `V`, giving `H_o`."""

    def __init__(self, config: Config, inputs: Inputs, init: Init) -> None:
        def stack() -> nnx.List:
            sizes = config.width, config.heads, config.feed_forward, config.dropout
            return nnx.List([GatedLayer(*sizes, config.gates, init) for _ in range(config.layers)])

        self.objects = Dense(inputs.width("objects"), config.width, init)
        self.queries = Dense(
            inputs.width("appearance") + inputs.width("motion"), config.width, init
        )
        self.encoder, self.encoder_norm = stack(), LayerNorm(config.width)
        self.decoder, self.decoder_norm = stack(), LayerNorm(config.width)

    def __call__(
        self, objects: Masked, video: Float[Array, "items frames _"], key: Key
    ) -> Float[Array, "items frames width"]:
        o, v = self.objects(objects.values), self.queries(video)
        for index, layer in enumerate(self.encoder):
            o = layer(o, None, objects.mask, fold(key, f"encoder {index}"))
        o = self.encoder_norm(o)
        for index, layer in enumerate(self.decoder):
            v = layer(v, o, objects.mask, fold(key, f"decoder {index}"))
        return self.decoder_norm(v)


class SequenceModule(nnx.Module):
    """A BiLSTM between two projections: `H_c` or `H_a`."""

    def __init__(self, config: Config, inputs: int, init: Init) -> None:
        self.project = Dense(inputs, config.width, init)
        self.bilstm = BiLSTM(config.width, config.bilstm_width, init)
        self.out = Dense(2 * config.bilstm_width, config.width, init)

    def __call__(self, stream: Masked) -> Float[Array, "items frames width"]:
        return self.out(self.bilstm(self.project(stream.values), stream.mask))


class Memory(NamedTuple):
    separate: tuple[Source, ...]  # H_o, H_c and H_a
    joint: Source | None  # all their tokens together


class Model(PackedCaptioner):
    def __init__(self, config: Config, inputs: Inputs, init: Init) -> None:
        inputs.require(*STREAMS)
        if inputs.streams["appearance"].length != inputs.streams["motion"].length:
            raise UserError("streams.appearance.length and streams.motion.length must be equal.")
        super().__init__(inputs, config.word_width, config.decoder_width, init)
        self.config = config
        width, network = config.width, config.attention_network
        self.object_module = ObjectModule(config, inputs, init)
        self.context_module = SequenceModule(config, inputs.width("appearance"), init)
        self.motion_module = SequenceModule(config, inputs.width("motion"), init)
        count = len(STREAMS) + network
        self.queries = Dense(config.decoder_width, count * config.attention_width, init, bias=None)
        self.attentions = nnx.List(
            [AdditiveAttention(width, config.attention_width, init) for _ in range(count)]
        )
        self.widen = Dense(width, 3 * width, init) if network else None
        self.decoder = LSTM(3 * width + config.word_width, config.decoder_width, init)

    def encode(self, features: Features, key: Key) -> Memory:
        def read(name: str) -> Masked:
            values, mask = self.read(features, name)
            return Masked(dropout(values, self.config.dropout, key, name), mask)

        objects, context, motion = map(read, STREAMS)
        video = jnp.concatenate([context.values, motion.values], axis=-1)
        tokens = [
            self.object_module(objects, video, key),
            self.context_module(context),
            self.motion_module(motion),
        ]
        masks = [context.mask, context.mask, motion.mask]
        separate = tuple(map(AdditiveAttention.source, self.attentions, tokens, masks))
        if self.widen is None:
            return Memory(separate, None)
        joint = self.attentions[-1].source(jnp.concatenate(tokens, 1), jnp.concatenate(masks, 1))
        return Memory(separate, joint)

    def start(self, memory: Memory, k: int, max_length: int) -> LSTMState:
        return LSTMState.zeros(memory.separate[0].mask.shape[0], k, self.config.decoder_width)

    def step(self, memory: Memory, state: LSTMState, words: Words, key: Key) -> Stepped:
        queries = jnp.split(self.queries(state.hidden), len(self.attentions), axis=-1)
        attended = map(AdditiveAttention.__call__, self.attentions, memory.separate, queries)
        contexts, weights = zip(*attended, strict=True)
        h = jnp.concatenate(contexts, axis=-1)  # H_x
        if self.widen and memory.joint:
            h += self.widen(self.attentions[-1](memory.joint, queries[-1])[0])  # H_y
        inputs = dropout(jnp.concatenate([h, words], axis=-1), self.config.dropout, key, "inputs")
        state = self.decoder.step(state, self.decoder.project(inputs))
        hidden = dropout(state.hidden, self.config.dropout, key, "output")
        return hidden, state, dict(zip(STREAMS, weights, strict=True))
