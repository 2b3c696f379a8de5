"""The shipped models with random weights, and generated data that both sides read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import msgspec
import numpy as np

from jaxcap.batch import END, Batch, Features, Masked
from jaxcap.config import DecodeConfig
from jaxcap.config_files import load_config
from jaxcap.data.batches import Batches, Layout
from jaxcap.data.corpus import Captions
from jaxcap.data.vocabulary import SPECIALS, Vocabulary
from jaxcap.devices import Devices
from jaxcap.inference.search import Search
from jaxcap.objectives.self_critical import self_critical_stage
from jaxcap.objectives.stage import Stage
from jaxcap.system import System
from jaxcap.weights import Weights, weights_of


class Text(NamedTuple):
    """A data set's captions. Their lengths in words are log-normal."""

    vocabulary: int
    captions: int  # for each item
    median_length: float
    log_deviation: float


class Setup(NamedTuple):
    config: str
    text: Text
    widths: dict[str, int]  # of the features that the config's backbones give
    overrides: tuple[str, ...] = ()


VIDEO, IMAGE = Text(12_000, 40, 6.7, 0.35), Text(5_000, 5, 10.2, 0.2)  # like MSVD and COCO
# At a real learning rate, each side's samples would drift to lengths of their own.
_COMMON = "decode.beam_size=5", "train.self_critical.optimizer.learning_rate=1e-12"
SETUPS = {
    "s2vt": Setup("msvd/s2vt", VIDEO, {"appearance": 2048}, ("streams.appearance.length=30",)),
    "mrnet": Setup("msvd/mrnet", VIDEO, {"appearance": 2048, "motion": 768}),
    "eolm_an": Setup("msvd/eolm_an", VIDEO, {"objects": 256, "appearance": 2048, "motion": 768}),
    "lstm_gan": Setup("msvd/lstm_gan", VIDEO, {"appearance": 4096}),
    "global_local_gru": Setup("coco/global_local_gru", IMAGE, {"grid": 2048}),
    "transformer": Setup(
        "msvd/transformer",
        VIDEO,
        {"appearance": 768},
        ("train.batch_size=64", "train.label_smoothing=0"),
    ),
}


@dataclass(frozen=True)
class Workload:
    name: str
    system: System
    weights: Weights
    captions: Captions
    features: Features  # of all items, in the store's float16

    @property
    def stage(self) -> Stage:
        """The stage that learns to caption."""
        return next(stage for stage in self.system.stages() if stage.assessment is None)

    @property
    def decode(self) -> DecodeConfig:
        config = self.system.config
        length = config.decode.max_length or config.text.max_length
        return msgspec.structs.replace(config.decode, max_length=length)

    @property
    def search_steps(self) -> int:
        """Every word up to the limit, and the end token."""
        return self.decode.max_length + 1

    def batches(self, k: int, count: int) -> list[Batch]:
        """Training batches as in the middle epoch, which sets MRNet's sampling rate."""
        layout = Layout(self.stage.batch_size, k, self.system.config.text.max_length)
        batches, epoch = (
            Batches(self.captions, layout),
            np.asarray(self.stage.epochs // 2, np.int32),
        )
        return [batches[step]._replace(epoch=epoch) for step in range(count)]

    @property
    def self_critical(self) -> Stage:
        return self_critical_stage(self.system.config, self.stage.updates[0].trains)

    def with_usual_lengths(self) -> "Workload":
        """Sets the end token's bias so that samples are about as long as the captions."""
        decode = DecodeConfig(method="sample", beam_size=5, max_length=self.decode.max_length)
        search, bias = Search(self.system, decode, Devices()), self.weights["output_bias"].copy()
        weights, wanted = self.weights | {"output_bias": bias}, self.captions.lengths.mean()
        features = jax.tree.map(lambda x: x[:32], self.features)
        bias[END] = np.log(len(bias) / wanted)
        for _ in range(3):
            words = (np.asarray(search.compiled(weights, features).tokens) > END).sum(-1)
            bias[END] += 1.5 * np.log(words.mean() / wanted)
        return replace(self, weights=weights)

    def item_batches(self, count: int) -> list[Batch]:
        """Batches for `self_critical`."""
        layout = Layout(self.self_critical.batch_size, 1, 1, by_item=True)
        batches = Batches(self.captions, layout)
        return [batches[step] for step in range(count)]

    def search_items(self, count: int) -> list[np.ndarray]:
        """The items of each of `count` batches to caption."""
        items = np.arange(count * self.decode.batch_size) % len(self.captions.counts)
        return np.split(items, count)


def workload(name: str, tiny: bool = False, overrides: Sequence[str] = ()) -> Workload:
    """The end token is made so unlikely that every search runs to the length limit."""
    setup, rng = SETUPS[name], np.random.default_rng(0)
    small = _tiny_overrides(setup) if tiny else []
    config = load_config(setup.config, [*setup.overrides, *_COMMON, *small, *overrides])
    text, items = (Text(40, 5, 3.0, 0.35), 16) if tiny else (setup.text, 128)
    words = [f"w{rank}" for rank in range(text.vocabulary - len(SPECIALS))]
    shapes = {stream: (20 if tiny else width,) for stream, width in setup.widths.items()}
    system = System(config, Vocabulary([*SPECIALS, *words]), shapes)
    weights = {key: np.array(value) for key, value in weights_of(system.build(0)).items()}
    weights["output_bias"][END] = -20.0
    features = {}
    for stream, settings in config.streams.items():
        values = rng.standard_normal((items, settings.length, *shapes[stream]), np.float32)
        fewest = settings.length // 2 if stream == "objects" else settings.length
        counts = rng.integers(fewest, settings.length + 1, (items, 1))
        features[stream] = Masked(values.astype(np.float16), np.arange(settings.length) < counts)
    captions = Captions(_sentences(text, words, items, rng), system.vocabulary)
    return Workload(name, system, weights, captions, features)


def _sentences(
    text: Text, words: Sequence[str], items: int, rng: np.random.Generator
) -> list[list[list[str]]]:
    """Words follow Zipf's law."""
    lengths = rng.lognormal(np.log(text.median_length), text.log_deviation, items * text.captions)
    ends = np.maximum(lengths.round(), 1).astype(int).cumsum()
    odds = 1 / np.arange(1, len(words) + 1)
    drawn = np.split(rng.choice(words, ends[-1], p=odds / odds.sum()), ends[:-1])
    starts = range(0, len(drawn), text.captions)
    return [[caption.tolist() for caption in drawn[i : i + text.captions]] for i in starts]


def _tiny_overrides(setup: Setup) -> list[str]:
    config = load_config(setup.config)
    sizes = [key for key in config.model if key.endswith(("width", "feed_forward"))]
    return [
        *(f"model.{key}={24 if key == 'word_width' else 16}" for key in sizes),
        *(f"streams.{name}.length={min(s.length, 4)}" for name, s in config.streams.items()),
        *(["model.layers=1"] if "layers" in config.model else []),
        *("text.max_length=6", "train.batch_size=10", "decode.batch_size=4"),
        "train.self_critical.batch_size=4",
    ]
