"""LSTM-GAN: an encoder-decoder LSTM, trained against a convolutional discriminator."""

from functools import partial
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import msgspec
from flax import nnx
from jaxtyping import Array, Float

from jaxcap.batch import Features
from jaxcap.captioner import Inputs, PackedCaptioner, Stepped, Words
from jaxcap.config import (
    Count,
    NonNegative,
    OptimizerConfig,
    Positive,
    Settings,
    Share,
    TrainConfig,
)
from jaxcap.layers.attention import DotAttention, Source
from jaxcap.layers.linear import Dense, Init
from jaxcap.layers.noise import Key, dropout
from jaxcap.layers.recurrent import LSTM, LSTMState, for_each_caption
from jaxcap.objectives import adversarial
from jaxcap.objectives.likelihood import likelihood
from jaxcap.objectives.stage import Assessment, Stage, Update, captioning_stage


class DiscriminatorConfig(Settings, frozen=True):
    windows: Annotated[tuple[Count, ...], msgspec.Meta(min_length=1)] = (3, 4, 5)
    filters: Count = 300
    pooling: Literal["max", "mean"] = "max"
    width: Count = 512  # of the layer that joins text and video
    epochs: Positive = 2.0  # of pre-training
    optimizer: OptimizerConfig = OptimizerConfig(learning_rate=5e-4)


class AdversarialConfig(Settings, frozen=True):
    sharpness: Positive = 10.0  # L
    weight: NonNegative = 0.1
    likelihood_weight: NonNegative = 1.0
    epochs: Positive = 5.0
    optimizer: OptimizerConfig = OptimizerConfig(learning_rate=5e-5, clip_norm=5.0)


class Config(Settings, frozen=True):
    width: Count = 1024
    word_width: Count = 1024
    attention: bool = True
    dropout: Share = 0.5
    discriminator: DiscriminatorConfig = DiscriminatorConfig()
    adversarial: AdversarialConfig = AdversarialConfig()


class Discriminator(nnx.Module):
    def __init__(self, config: Config, init: Init) -> None:
        own = self.config = config.discriminator
        self.convolutions = nnx.List(
            [Dense(window * config.word_width, own.filters, init) for window in own.windows]
        )
        self.from_text = Dense(len(own.windows) * own.filters, own.width, init)
        self.from_video = Dense(config.width, own.width, init, bias=None)
        self.verdict = Dense(own.width, 1, init)

    def read(self, text: adversarial.Text) -> Float[Array, "items k width"]:
        """Convolves and pools the windows that start at each real word."""
        mask, length = text.mask[..., None], text.mask.shape[-1]
        after = ((0, 0), (0, 0), (0, max(self.config.windows) - 1), (0, 0))
        words = jnp.pad(jnp.where(mask, text.words, 0), after)
        pooled = []
        for window, convolution in zip(self.config.windows, self.convolutions, strict=True):
            spans = jnp.concatenate([words[:, :, i : i + length] for i in range(window)], axis=-1)
            maps = jnp.where(mask, jax.nn.relu(convolution(spans)), 0)
            is_max = self.config.pooling == "max"
            pooled.append(maps.max(2) if is_max else maps.sum(2) / jnp.maximum(mask.sum(2), 1))
        return self.from_text(jnp.concatenate(pooled, axis=-1))

    def judge(
        self, reading: Float[Array, "items k width"], video: Float[Array, "items video"]
    ) -> Float[Array, "items k"]:
        """The logit that a caption is a real one of this video."""
        return self.verdict(jax.nn.relu(reading + self.from_video(video)[:, None]))[..., 0]


class Memory(NamedTuple):
    last: LSTMState
    outputs: Source | None


class Model(PackedCaptioner):
    def __init__(self, config: Config, inputs: Inputs, init: Init) -> None:
        inputs.require("appearance")
        super().__init__(inputs, config.word_width, config.width, init)
        self.rate, width = config.dropout, config.width
        self.frames = Dense(inputs.width("appearance"), width, init)
        self.encoder = LSTM(width, width, init)
        self.attention = DotAttention(width, width, init, gain=0.1) if config.attention else None
        self.decoder = LSTM(config.word_width + width * config.attention, width, init)
        self.discriminator = Discriminator(config, init)

    def encode(self, features: Features, key: Key) -> Memory:
        values, mask = self.read(features, "appearance")
        frames = self.frames(dropout(values, self.rate, key, "frames").swapaxes(0, 1))
        last, outputs = self.encoder.run(self.encoder.project(frames), mask=mask.T)
        if self.attention is None:
            return Memory(last, None)
        return Memory(last, self.attention.source(outputs.swapaxes(0, 1), mask))

    def video_vector(self, memory: Memory) -> Float[Array, "items width"]:
        return memory.last.hidden

    def start(self, memory: Memory, k: int, max_length: int) -> LSTMState:
        return for_each_caption(memory.last, k)

    def step(self, memory: Memory, state: LSTMState, words: Words, key: Key) -> Stepped:
        inputs, extras = words, {}
        if self.attention is not None and memory.outputs is not None:
            context, extras["appearance"] = self.attention(memory.outputs, state.hidden)
            inputs = jnp.concatenate([words, context], axis=-1)
        gates = self.decoder.project(dropout(inputs, self.rate, key, "inputs"))
        state = self.decoder.step(state, gates)
        return dropout(state.hidden, self.rate, key, "output"), state, extras


def stages(config: Config, train: TrainConfig) -> list[Stage]:
    def in_discriminator(name: str) -> bool:
        return name.startswith("discriminator/")

    def in_generator(name: str) -> bool:
        return not in_discriminator(name)

    game, smoothing = config.adversarial, train.label_smoothing
    fool = partial(
        adversarial.generator_loss,
        sharpness=game.sharpness,
        adversarial_weight=game.weight,
        likelihood_weight=game.likelihood_weight,
        smoothing=smoothing,
    )
    detect = partial(adversarial.discriminator_loss, sharpness=game.sharpness)
    generator = Update(fool, game.optimizer, in_generator)
    discriminator = Update(detect, config.discriminator.optimizer, in_discriminator)
    assessment = Assessment(
        partial(adversarial.discriminator_outputs, sharpness=game.sharpness),
        adversarial.discriminator_scores,
        "discriminator_accuracy",
    )
    size = train.batch_size
    return [
        captioning_stage(
            "generator", partial(likelihood, smoothing=smoothing), train, in_generator
        ),
        Stage(
            "discriminator",
            (discriminator,),
            config.discriminator.epochs,
            size,
            assessment,
            paired=True,
        ),
        Stage("adversarial", (generator, discriminator), game.epochs, size, paired=True),
    ]
