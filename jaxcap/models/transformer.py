"""A pre-norm transformer (Vaswani et al., 2017) that reads any streams, for images and video.

Training runs every product on real tokens only. In search, an item's beams share one key-value
cache, which is never reordered: each beam marks the entries that its own words wrote.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxcap.batch import Features, Unordered
from jaxcap.captioner import Inputs, PackedCaptioner, Stepped, Words, WordSequence
from jaxcap.config import LONGEST_CAPTION, Count, Natural, Settings, Share
from jaxcap.layers.linear import Dense, Init, LayerNorm
from jaxcap.layers.matmul import for_stack, stack_type
from jaxcap.layers.multi_head import Heads, attend, heads_of, sinusoids
from jaxcap.layers.noise import Key, dropout, fold, spread
from jaxcap.layers.packing import Packing

Tokens = Float[Array, "groups tokens width"]


class Config(Settings, frozen=True):
    width: Count = 512
    heads: Count = 8
    feed_forward: Count = 2048
    layers: Count = 3  # of the decoder
    encoder_layers: Natural = 3
    dropout: Share = 0.1
    feature_dropout: Share = 0.3

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the number of heads")


class Memory(NamedTuple):
    sources: list[list[Heads]]  # each decoder layer's keys and values
    mask: Bool[Array, "items 1 1 tokens"]


class State(NamedTuple):
    own: Bool[Array, "items k entries"]  # the cache entries of each caption's words
    cache: Unordered  # the position, and each layer's transposed keys and its values


class Sublayer(nnx.Module):
    """`x + out(mix(into(LN(x))))`, where `mix` is attention or the feed-forward activation."""

    def __init__(self, config: Config, inner: int, parts: int, init: Init) -> None:
        self.rate = config.dropout
        self.norm = LayerNorm(config.width)
        self.into = Dense(config.width, parts * inner, init)
        self.out = Dense(inner, config.width, init, gain=0.5)

    def __call__(self, x: Tokens, mix: Callable[[Array], Array], key: Key, name: str) -> Tokens:
        return x + dropout(self.out(mix(self.into(self.norm(x)))), self.rate, key, name)


class Layer(nnx.Module):
    def __init__(self, config: Config, init: Init, *, cross: bool) -> None:
        self.attention = Sublayer(config, config.width, 3, init)
        if cross:
            self.cross = Sublayer(config, config.width, 1, init)
            self.source = Dense(config.width, 2 * config.width, init)
        self.feed_forward = Sublayer(config, config.feed_forward, 1, init)


class Model(PackedCaptioner):
    def __init__(self, config: Config, inputs: Inputs, init: Init) -> None:
        super().__init__(inputs, config.width, None, init)
        self.config, width = config, config.width
        self.lengths = tuple((name, inputs.streams[name].length) for name in sorted(inputs.streams))
        self.project = nnx.Dict({n: Dense(inputs.width(n), width, init) for n, _ in self.lengths})
        self.places = nnx.Param(init((sum(length for _, length in self.lengths), width), 0.02))
        encoder = (Layer(config, init, cross=False) for _ in range(config.encoder_layers))
        self.encoder, self.encoder_norm = nnx.List(encoder), LayerNorm(width)
        self.decoder = nnx.List(Layer(config, init, cross=True) for _ in range(config.layers))
        self.decoder_norm = LayerNorm(width)

    def encode(self, features: Features, key: Key) -> Memory:
        parts = [
            self.project[name](
                dropout(self.read(features, name).values, self.config.feature_dropout, key, name)
            )
            for name, _ in self.lengths
        ]
        x = jnp.concatenate(parts, axis=1) + self.places.get_value()
        mask = jnp.concatenate([features[name].mask for name, _ in self.lengths], 1)[:, None, None]
        for number, layer in enumerate(self.encoder):
            own = fold(key, f"encoder {number}")
            x = layer.attention(x, partial(self._attend_within, mask=mask), own, "self")
            x = layer.feed_forward(x, jax.nn.relu, own, "feed")
        x = self.encoder_norm(x)
        return Memory([self._heads(layer.source(x), 2) for layer in self.decoder], mask)

    def start(self, memory: Memory, k: int, max_length: int) -> State:
        keys = memory.sources[0][0]
        items, heads, _, depth = keys.shape
        entries = -(-max_length * k // 16) * 16  # whole vector registers
        empty = jnp.zeros((items, heads, entries, depth), stack_type(keys.dtype))
        cache = Unordered((jnp.int32(0), [[empty.mT, empty] for _ in self.decoder]))
        return State(jnp.zeros((items, k, entries), bool), cache)

    def step(self, memory: Memory, state: State, words: Words, key: Key) -> Stepped:
        (t, before), k, after = state.cache.tree, words.shape[1], []
        own = state.own | (jnp.arange(state.own.shape[-1]) == t * k + jnp.arange(k)[:, None])

        def look_back(y: Array, number: int) -> Array:
            query, keys, values = self._heads(y, 3)
            after.append(
                [
                    jax.lax.dynamic_update_slice_in_dim(old, for_stack(x, x.dtype), t * k, axis)
                    for old, x, axis in zip(before[number], (keys.mT, values), (3, 2), strict=True)
                ]
            )
            keys, values = (x.view(query.dtype) for x in after[-1])
            return attend(query, keys.mT, values, own[:, None])[0]

        packing = Packing((*words.shape[:2], 1))
        hidden, weights = self._decode(memory, words, t, packing, look_back, key)
        names, lengths = zip(*self.lengths, strict=True)
        by_stream = jnp.split(weights.mean(1), list(accumulate(lengths))[:-1], axis=-1)
        return (
            hidden,
            State(own, Unordered((t + 1, after))),
            dict(zip(names, by_stream, strict=True)),
        )

    def unroll_packed(
        self, memory: Memory, words: WordSequence, packing: Packing, key: Key
    ) -> Tokens:
        causal = np.tri(packing.shape[-1], dtype=bool)

        def look_back(y: Array, number: int) -> Array:
            return packing.pack(self._attend_within(packing.unpack(y), causal))

        times = packing.pack(jnp.broadcast_to(jnp.arange(len(causal)), packing.shape))
        keys = None if key is None else packing.pack(spread(key, packing.shape))
        return self._decode(memory, packing.pack(words), times, packing, look_back, keys)[0]

    def _decode(
        self,
        memory: Memory,
        words: Tokens,
        times: Int[Array, "*tokens"],
        packing: Packing,
        look_back: Callable[..., Array],
        key: Key,
    ) -> tuple[Tokens, Float[Array, "items heads queries tokens"]]:
        """The packed tokens' output, and the last layer's attention over the memory."""
        width, weights = self.config.width, []

        def look_across(y: Array, number: int) -> Array:
            (query,) = self._heads(packing.unpack(y).reshape(packing.shape[0], -1, width), 1)
            keys, values = memory.sources[number]
            context, own = attend(query, keys, values, memory.mask)
            weights.append(own)
            return packing.pack(context.reshape(*packing.shape, width))

        places = jnp.take(sinusoids(np.arange(LONGEST_CAPTION + 1), width), times, 0, mode="clip")
        x = dropout(words + 0.3 * places, self.config.dropout, key, "words")
        for number, layer in enumerate(self.decoder):
            own = fold(key, f"decoder {number}")
            x = layer.attention(x, partial(look_back, number=number), own, "self")
            x = layer.cross(x, partial(look_across, number=number), own, "cross")
            x = layer.feed_forward(x, jax.nn.relu, own, "feed")
        # The table's rows are as long as those of the other models, which do not tie the output.
        return self.decoder_norm(x) * (4 * width**-0.5), weights[-1]

    def _attend_within(
        self, x: Float[Array, "*rows tokens 3*width"], mask: Bool[Array | np.ndarray, "..."]
    ) -> Float[Array, "*rows tokens width"]:
        query, keys, values = self._heads(x, 3)
        return attend(query, keys, values, mask)[0]

    def _heads(self, x: Float[Array, "*rows tokens parts*width"], parts: int) -> list[Heads]:
        dtype = self.decoder[0].source.dtype
        return [heads_of(y, self.config.heads) for y in jnp.split(x.astype(dtype), parts, axis=-1)]
