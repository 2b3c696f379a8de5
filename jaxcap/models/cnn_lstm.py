"""An image captioner that trains its backbone: DFS-CM's transfer step.

The LSTM learns on the frozen backbone first, so that its early gradients do not damage the
backbone. The run leaves `backbone.safetensors`, which any stream can name as its `weights`.
"""

from functools import partial
from pathlib import Path

import jax.numpy as jnp
from jaxtyping import Array, Float
from msgspec.structs import replace

from jaxcap.batch import Features, Masked
from jaxcap.captioner import Captioner, Inputs, Stepped, Words, masked_mean
from jaxcap.config import Count, OptimizerConfig, Positive, Settings, Share, TrainConfig
from jaxcap.errors import UserError
from jaxcap.layers.linear import Dense, Init, LayerNorm
from jaxcap.layers.noise import Key, dropout
from jaxcap.layers.recurrent import LSTM, LSTMState
from jaxcap.objectives.likelihood import likelihood
from jaxcap.objectives.stage import Stage, Update, captioning_stage
from jaxcap.vision.backbones import load_backbone, save_backbone
from jaxcap.vision.backbones.catalog import outline_backbone

Gates = Float[Array, "items gates"]
# Image vectors share a large mean. At full scale, Adam's first steps along it saturate the gates.
_IMAGE_GAIN = 0.1


class FineTuneConfig(Settings, frozen=True):
    epochs: Positive = 5.0
    optimizer: OptimizerConfig = OptimizerConfig(learning_rate=1e-5, clip_norm=10.0)


class Config(Settings, frozen=True):
    width: Count = 1000
    word_width: Count = 500
    dropout: Share = 0.5
    fine_tune: FineTuneConfig = FineTuneConfig()


class Model(Captioner):
    def __init__(self, config: Config, inputs: Inputs, init: Init) -> None:
        inputs.require("pixels")
        if inputs.streams["pixels"].output != "pixels":
            raise UserError(
                "this model runs the backbone itself: set streams.pixels.output=pixels."
            )
        super().__init__(inputs, config.word_width, config.width, init)
        self.rate = config.dropout
        extraction = replace(inputs.streams["pixels"].extraction, output="pooled")
        self.backbone = (outline_backbone if init.rng is None else load_backbone)(extraction)
        self.image_norm = LayerNorm(self.backbone.width, _IMAGE_GAIN)
        self.image = Dense(self.backbone.width, config.width, init)
        self.image_gates = Dense(config.width, 4 * config.width, init, bias=None, gain=0.5)
        self.decoder = LSTM(config.word_width, config.width, init)

    def encode(self, features: Features, key: Key) -> Gates:
        pixels, mask = features["pixels"]
        vectors = self.backbone(pixels.reshape(-1, *pixels.shape[2:])).reshape(*mask.shape, -1)
        image = self.image_norm(masked_mean(Masked(jnp.where(mask[..., None], vectors, 0), mask)))
        return self.image_gates(self.image(dropout(image, self.rate, key, "image")))

    def start(self, memory: Gates, k: int, max_length: int) -> LSTMState:
        return LSTMState.zeros(memory.shape[0], k, self.decoder.width)

    def step(self, memory: Gates, state: LSTMState, words: Words, key: Key) -> Stepped:
        gates = self.decoder.project(dropout(words, self.rate, key, "words")) + memory[:, None]
        state = self.decoder.step(state, gates)
        return dropout(state.hidden, self.rate, key, "output"), state, {}

    def save_parts(self, folder: Path) -> None:
        save_backbone(self.backbone, folder / "backbone.safetensors")


def stages(config: Config, train: TrainConfig) -> list[Stage]:
    loss, tune = partial(likelihood, smoothing=train.label_smoothing), config.fine_tune
    return [
        captioning_stage("captioner", loss, train, lambda name: not name.startswith("backbone/")),
        Stage("fine_tune", (Update(loss, tune.optimizer),), tune.epochs, train.batch_size),
    ]
