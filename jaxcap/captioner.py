"""The contract between a model and everything else.

Decoder arrays have the axes `[items, k, ...]`: K is an item's captions in training and its beams
in search. The encoder's output, the memory, has no K axis and is never tiled or reordered.
Modules hold weights only. State and dropout keys are arguments, and a key of None means no dropout.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxcap.batch import START, Features, Masked
from jaxcap.config import Stream
from jaxcap.errors import UserError, listing
from jaxcap.layers.linear import Dense, Init, Standardize
from jaxcap.layers.matmul import matmul, scan
from jaxcap.layers.noise import Key, fold
from jaxcap.layers.packing import Packing

Memory = Any  # a tree of [items, ...]
State = Any  # a tree of [items, k, ...], and of any `Unordered` parts
Words = Float[Array, "items k word_width"]
Hidden = Float[Array, "items k hidden"]
WordSequence = Float[Array, "items k time word_width"]
HiddenSequence = Float[Array, "items k time hidden"]
Packed = Float[Array, "shards tokens hidden"]  # the output at the real tokens
Stepped = tuple[Hidden, State, dict[str, Array]]  # the last holds attention weights by stream


@dataclass(frozen=True)
class Inputs:
    """What a model is built to read and write."""

    words: Sequence[str]  # the vocabulary, special tokens first and then by falling frequency
    streams: Mapping[str, Stream]
    shapes: Mapping[str, tuple[int, ...]]  # of one token of each stream

    def width(self, stream: str) -> int:
        return self.shapes[stream][-1]

    def require(self, *streams: str) -> None:
        if set(streams) != set(self.streams):
            raise UserError(
                f"this model reads the streams {listing(streams)}, but the settings give "
                f"{listing(self.streams)}. Add a stream under `streams`, or set it to null."
            )


class Captioner(nnx.Module, abc.ABC):
    """A model implements `encode`, `start` and `step`. The rest has defaults."""

    def __init__(self, inputs: Inputs, word_width: int, hidden: int | None, init: Init) -> None:
        """With `hidden` of None the output is tied to the word table, and `word_width` wide."""
        size = len(inputs.words)
        self.table = nnx.Param(init((size, word_width), 0.3))
        self.output = None if hidden is None else Dense(hidden, size, init, bias=None, gain=0.5)
        self.output_bias = nnx.Param(np.zeros(size, np.float32))
        self.norms = nnx.Dict(
            {name: Standardize(*shape) for name, shape in inputs.shapes.items() if len(shape) == 1}
        )

    @abc.abstractmethod
    def encode(self, features: Features, key: Key) -> Memory:
        """Everything that is the same for all of an item's captions, attention keys included."""

    @abc.abstractmethod
    def start(self, memory: Memory, k: int, max_length: int) -> State:
        """The state before the first of at most `max_length` steps."""

    @abc.abstractmethod
    def step(self, memory: Memory, state: State, words: Words, key: Key) -> Stepped:
        """Reads one word of each caption."""

    def unroll(self, memory: Memory, words: WordSequence, key: Key) -> HiddenSequence:
        """Teacher forcing. A model may override this with something faster and equal."""
        return _teacher_forced(self, memory, words, None, key)

    def unroll_packed(
        self, memory: Memory, words: WordSequence, packing: Packing, key: Key
    ) -> Packed:
        """`unroll` at the real tokens. A model may override this to skip the padding's work."""
        return packing.pack(self.unroll(memory, words, key))

    def embed(self, tokens: Int[Array, "*rows"]) -> Float[Array, "*rows word_width"]:
        return jnp.take(self.table.get_value(), tokens, axis=0, mode="clip")

    def embed_soft(
        self, weights: Float[Array, "*rows vocabulary"]
    ) -> Float[Array, "*rows word_width"]:
        """The mixture of word vectors; equal to `embed` for one-hot weights."""
        return matmul(weights, self.table_kernel)

    def logits(self, hidden: Float[Array, "*rows hidden"]) -> Float[Array, "*rows vocabulary"]:
        """Apart from `step`, so that training computes them for real tokens only."""
        scores = matmul(hidden, self.tied_kernel) if self.output is None else self.output(hidden)
        return scores + self.output_bias.get_value()

    def cast_table(self, dtype: jnp.dtype) -> None:
        """Makes the word table's matrix forms, outside any loop. Look-ups stay in float32."""
        self.table_kernel = nnx.data(jnp.asarray(self.table.get_value(), dtype))
        self.tied_kernel = nnx.data(self.table_kernel.T)

    def read(self, features: Features, stream: str) -> Masked:
        """A stream, standardised, with zeros in place of padding."""
        values, mask = features[stream]
        return Masked(jnp.where(mask[..., None], self.norms[stream](values), 0), mask)

    def save_parts(self, folder: Path) -> None:
        """Writes any trained parts that are of use without the rest of the model."""


class PackedCaptioner(Captioner):
    """A model that skips the padding's work. In `step`, no caption may read another's row."""

    def unroll(self, memory: Memory, words: WordSequence, key: Key) -> HiddenSequence:
        packing = Packing(words.shape[:3])
        return packing.unpack(self.unroll_packed(memory, words, packing, key))

    def unroll_packed(
        self, memory: Memory, words: WordSequence, packing: Packing, key: Key
    ) -> Packed:
        """A model may override this with something faster and equal."""
        return packing.pack(_teacher_forced(self, memory, words, packing, key))


def _teacher_forced(
    model: Captioner, memory: Memory, words: WordSequence, packing: Packing | None, key: Key
) -> HiddenSequence:
    def step(state: State, inputs: tuple[Words, Array]) -> tuple[State, Hidden]:
        hidden, state, _ = model.step(memory, state, inputs[0], fold(key, inputs[1]))
        return state, hidden

    _, k, length, _ = words.shape
    inputs = time_major(words), jnp.arange(length)
    return item_major(scan(step, model.start(memory, k, length), inputs, packing)[1])


def next_logits(
    model: Captioner, memory: Memory, state: State, tokens: Int[Array, "items k"]
) -> tuple[Float[Array, "items k vocabulary"], State]:
    """With the first two arguments bound, this is all that decoding sees of a model."""
    hidden, state, _ = model.step(memory, state, model.embed(tokens), None)
    return model.logits(hidden), state


def rollout(
    model: Captioner,
    memory: Memory,
    choose: Callable[[Hidden, Array], tuple[Words, Any]],
    shape: tuple[int, int, int],
    key: Key,
    packing: Packing | None = None,
) -> Any:
    """Runs `[items, k, time]` steps, each reading the word that `choose` made from the last.

    `choose(hidden, t)` also returns what to keep of step `t`; that comes back with a time axis.
    `packing` is as in `scan`.
    """
    items, k, length = shape

    def step(carry: tuple[State, Words], t: Array) -> tuple[tuple[State, Words], Any]:
        hidden, state, _ = model.step(memory, *carry, fold(key, t))
        words, kept = choose(hidden, t)
        return (state, words), kept

    first = model.start(memory, k, length), model.embed(jnp.full((items, k), START))
    return jax.tree.map(item_major, scan(step, first, jnp.arange(length), packing)[1])


def time_major(x: Float[Array, "items k time *rest"]) -> Float[Array, "time items k *rest"]:
    return jnp.moveaxis(x, 2, 0)


def item_major(x: Float[Array, "time items k *rest"]) -> Float[Array, "items k time *rest"]:
    return jnp.moveaxis(x, 0, 2)


def masked_mean(stream: Masked) -> Float[Array, "items width"]:
    """The mean of the real tokens of a stream that `Captioner.read` gave."""
    return stream.values.sum(1) / stream.mask.sum(1, keepdims=True)
