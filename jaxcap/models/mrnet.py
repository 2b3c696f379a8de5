"""MRNet: a multi-reference MLP predicts tags, which modulate every weight of an LSTM."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxcap.batch import Batch, Features
from jaxcap.captioner import Inputs, PackedCaptioner, Stepped, Words, masked_mean
from jaxcap.config import (
    Count,
    Natural,
    NonNegative,
    OptimizerConfig,
    Positive,
    Settings,
    Share,
    TrainConfig,
)
from jaxcap.errors import UserError, listing
from jaxcap.layers.linear import Dense, Init
from jaxcap.layers.noise import Key, dropout
from jaxcap.layers.recurrent import (
    RECURRENT_GAIN,
    LSTMState,
    for_each_caption,
    lstm_bias,
    lstm_update,
)
from jaxcap.objectives import tags
from jaxcap.objectives.likelihood import caption_loss, scheduled_sampling
from jaxcap.objectives.stage import Assessment, Losses, Stage, Update, captioning_stage


class TaggerConfig(Settings, frozen=True):
    tags: Count = 300  # the most frequent content words, unless `words` or `file` lists them
    words: tuple[str, ...] = ()
    file: str | None = None  # one word a line
    width: Count = 512
    depth: Annotated[int, msgspec.Meta(ge=1, le=16)] = 3
    references: Natural = 3  # how many layers, from the first, have a shortcut
    shortcut: Literal["reference", "residual"] = "reference"  # from `v`, or the layer's own input
    dropout: Share = 0.5
    epochs: Count = 1000
    batch_size: Count = 128
    optimizer: OptimizerConfig = OptimizerConfig(learning_rate=2e-4)


class Config(Settings, frozen=True):
    tagger: TaggerConfig = TaggerConfig()
    width: Count = 512
    factor_width: Count = 512
    word_width: Count = 300
    dropout: Share = 0.5
    feature_scale: Positive = 1.0  # the standard deviation of `v`'s streams
    sampling_per_epoch: Share = 0.008
    length_power: NonNegative = 0.7

    def resolved(self) -> "Config":
        if self.tagger.file is None:
            return self
        try:
            words = Path(self.tagger.file).expanduser().read_text("utf-8-sig").lower().split()
        except UnicodeDecodeError as error:
            raise UserError(f"{self.tagger.file} is not UTF-8: save it as UTF-8.") from error
        if not words:
            raise UserError(f"model.tagger.file: {self.tagger.file} lists no words.")
        tagger = msgspec.structs.replace(self.tagger, file=None, words=tuple(dict.fromkeys(words)))
        return msgspec.structs.replace(self, tagger=tagger)


def resize(x: Float[Array, "items n"], width: int) -> Float[Array, "items width"]:
    """`G`: adaptive average pooling. Output `i` averages `floor(i n / w):ceil((i+1) n / w)`."""
    n, i = x.shape[-1], np.arange(width)
    first, last = i * n // width, -(-(i + 1) * n // width)
    window = first[:, None] + np.arange((last - first).max())
    share = ((window < last[:, None]) / (last - first)[:, None]).astype(np.float32)
    return (x[:, np.minimum(window, n - 1)] * share).sum(-1)


class Tagger(nnx.Module):
    """`h_k = act(W_k h_(k-1) + b_k + G_k(v))`, with `h_0 = v`."""

    def __init__(self, config: TaggerConfig, inputs: int, tags: int, init: Init) -> None:
        self.config = config
        widths = [inputs, *[config.width] * (config.depth - 1), tags]
        self.layers = nnx.List([Dense(widths[k], widths[k + 1], init) for k in range(config.depth)])

    def __call__(self, v: Float[Array, "items width"], key: Key) -> Float[Array, "items tags"]:
        """The tags' logits."""
        h = v
        for k, layer in enumerate(self.layers):
            h = jax.nn.relu(h) if k else h
            y = layer(dropout(h, self.config.dropout, key, f"tagger {k}"))
            if k < self.config.references:
                y += resize(v if self.config.shortcut == "reference" else h, y.shape[-1])
            h = y
        return h


class Factored(nnx.Module):
    """`Wc (Wa x * Wb s)` for the four gates at once."""

    def __init__(self, inputs: int, tags: int, config: Config, init: Init, gain: float = 1) -> None:
        factors = config.factor_width
        self.a = Dense(inputs, 4 * factors, init, bias=None)
        self.b = Dense(tags, 4 * factors, init, bias=None, gain=4.0)  # most of `s` is near 0
        self.c = Dense(factors, config.width, init, bias=None, gain=gain, groups=(4,))

    def __call__(
        self, x: Float[Array, "items k inputs"], b_s: Float[Array, "items factors"]
    ) -> Float[Array, "items k gates"]:
        by_gate = jnp.stack(jnp.split(self.a(x) * b_s[:, None], 4, axis=-1))
        return jnp.concatenate(list(self.c(by_gate)), axis=-1)


class Memory(NamedTuple):
    """The terms in `s` and `v` alone, which are constant over time."""

    word_factors: Float[Array, "items factors"]  # Wb s
    hidden_factors: Float[Array, "items factors"]  # Ub s
    gates: Float[Array, "items 1 gates"]  # Cc(Ca v * Cb s) + b
    first_input: Float[Array, "items 1 word_width"]


class Model(PackedCaptioner):
    def __init__(self, config: Config, inputs: Inputs, init: Init) -> None:
        super().__init__(inputs, config.word_width, None, init)
        self.config = config
        self.streams = tuple(sorted(inputs.streams))
        self.tags = _tag_tokens(config.tagger, inputs)
        width, count = sum(map(inputs.width, self.streams)), len(self.tags)
        self.tagger = Tagger(config.tagger, width, count, init)
        self.first_input = Dense(width, config.word_width, init, gain=0.3)
        self.from_word = Factored(config.word_width, count, config, init)
        self.from_video = Factored(width, count, config, init, gain=0.3)
        self.from_hidden = Factored(config.width, count, config, init, gain=RECURRENT_GAIN)
        self.gate_bias = nnx.Param(lstm_bias(config.width).astype(np.float32))
        self.to_word = Dense(config.width, config.word_width, init, gain=0.5)

    def pooled(self, features: Features) -> Float[Array, "items width"]:
        """`v`: the mean of each stream, joined."""
        means = [masked_mean(self.read(features, stream)) for stream in self.streams]
        return self.config.feature_scale * jnp.concatenate(means, axis=-1)

    def encode(self, features: Features, key: Key) -> Memory:
        v = self.pooled(features)
        s = dropout(jax.nn.sigmoid(self.tagger(v, None)), self.config.dropout, key, "tags")
        v = dropout(v, self.config.dropout, key, "video")[:, None]
        gates = self.from_video(v, self.from_video.b(s)) + self.gate_bias.get_value()
        return Memory(self.from_word.b(s), self.from_hidden.b(s), gates, self.first_input(v))

    def start(self, memory: Memory, k: int, max_length: int) -> LSTMState:
        gates = memory.gates + self.from_word(memory.first_input, memory.word_factors)
        zeros = LSTMState.zeros(gates.shape[0], self.config.width)
        return for_each_caption(lstm_update(zeros, gates[:, 0]), k)

    def step(self, memory: Memory, state: LSTMState, words: Words, key: Key) -> Stepped:
        words = dropout(words, self.config.dropout, key, "words")
        gates = self.from_word(words, memory.word_factors)
        gates += self.from_hidden(state.hidden, memory.hidden_factors)
        state = lstm_update(state, gates + memory.gates)
        return dropout(state.hidden, self.config.dropout, key, "output"), state, {}

    def logits(self, hidden: Float[Array, "*rows hidden"]) -> Float[Array, "*rows vocabulary"]:
        return super().logits(self.to_word(hidden))


def _tag_tokens(config: TaggerConfig, inputs: Inputs) -> tuple[int, ...]:
    tokens = {word: token for token, word in enumerate(inputs.words)}
    words = config.words or tags.frequent_tags(inputs.words, config.tags)
    if unknown := [word for word in words if word not in tokens]:
        raise UserError(
            f"these tags are not in the training vocabulary: {listing(unknown)}. "
            "Remove them from the list, or lower text.min_count."
        )
    if not words:
        raise UserError("the vocabulary has no content words to use as tags: lower text.min_count.")
    return tuple(tokens[word] for word in words)


def _tagger_outputs(model: Model, batch: Batch) -> dict[str, Array]:
    return {"logits": model.tagger(model.pooled(batch.features), None), "labels": batch.labels}


def _tagger_loss(model: Model, batch: Batch) -> Losses:
    logits = model.tagger(model.pooled(batch.features), batch.key)
    return tags.tag_loss(logits, batch), {}


def _decoder_loss(model: Model, batch: Batch, *, smoothing: float) -> Losses:
    rate = model.config.sampling_per_epoch * batch.epoch
    hidden = scheduled_sampling(model, model.encode(batch.features, batch.key), batch, rate)
    loss = caption_loss(model, hidden, batch, smoothing, model.config.length_power)
    return loss, {"sampling_rate": rate * batch.rows.sum() / batch.whole.rows.sum()}


def stages(config: Config, train: TrainConfig) -> list[Stage]:
    def in_tagger(name: str) -> bool:
        return name.startswith("tagger/")

    tagger = Stage(
        "tagger",
        (Update(_tagger_loss, config.tagger.optimizer, in_tagger),),
        config.tagger.epochs,
        config.tagger.batch_size,
        Assessment(_tagger_outputs, tags.tag_scores, "tag_map"),
        by_item=True,
        labels=lambda model, items: tags.tag_labels(model.tags, items),
    )
    loss = partial(_decoder_loss, smoothing=train.label_smoothing)
    return [tagger, captioning_stage("captioner", loss, train, lambda name: not in_tagger(name))]
