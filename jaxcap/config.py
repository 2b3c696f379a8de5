"""Typed, frozen settings. `jaxcap.config_files` reads them from YAML."""

from typing import Annotated, Any, Literal

import msgspec

Count = Annotated[int, msgspec.Meta(ge=1)]
Natural = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Split = Literal["train", "validation", "test"]
Precision = Literal["auto", "float32", "bfloat16"]

SPLITS: tuple[Split, ...] = ("train", "validation", "test")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every group of settings."""


class DataConfig(Settings, frozen=True):
    """Where the captions and media are, and how they split."""

    captions: tuple[str, ...] = ()  # caption files, or `tfds:NAME`
    media: tuple[str, ...] = ()  # folders, searched with their subfolders
    features: dict[str, str] = {}  # stream -> outside features, used in place of extraction
    synthetic: Literal["shapes"] | None = None  # draws the quick start's clips and captions
    id_column: str | None = None
    caption_columns: tuple[str, ...] = ()
    language: str = "en"  # for files that hold several
    tfds_dir: str | None = None
    split_lists: dict[Split, str] = {}  # files of ids; they override the captions' own splits
    standard_split: Literal["msvd", "msrvtt", "coco"] | None = None
    validation_share: Share = 0.1  # of the hashed split, when the data gives none
    test_share: Share = 0.1
    skip_bad: bool = False


class TextConfig(Settings, frozen=True):
    """How training captions become tokens."""

    min_count: Count = 1
    vocabulary_size: Count | None = None
    max_length: Annotated[int, msgspec.Meta(ge=1, le=256)] = 20  # words
    word_vectors: str | None = None  # a GloVe text file


class Extraction(Settings, frozen=True):
    """What is computed from a clip and kept in the feature store."""

    backbone: str = "resnet50"
    weights: str | None = None  # a hub name, a file, or `random`; None is the backbone's default
    output: Literal["pooled", "grid", "objects", "pixels"] = "pooled"
    size: Count = 224  # pixels
    frames: Count | None = None  # evenly spaced over the clip; None is every frame
    precision: Precision = "auto"


class Stream(Extraction, frozen=True):
    """A model's input: an extraction, and how its rows are reduced to at most `length`."""

    length: Count = 20
    block: Count = 1  # rows in a block; a clip with over `length` blocks gets longer ones
    pooling: Literal["sample", "mean", "max", "head"] = "mean"
    difference: bool = False  # motion, as the change from each block to the next

    @property
    def extraction(self) -> Extraction:
        return Extraction(*(getattr(self, name) for name in Extraction.__struct_fields__))


class OptimizerConfig(Settings, frozen=True):
    name: Literal["adam", "sgd"] = "adam"
    learning_rate: Positive = 1e-3
    momentum: Share = 0.9
    weight_decay: NonNegative = 0.0
    clip_norm: Positive | None = None
    schedule: Literal["constant", "cosine", "halving"] = "constant"
    halve_every: Count = 30_000  # steps
    warmup: Share = 0.0  # of the stage's steps


class TrainConfig(Settings, frozen=True):
    epochs: Count = 10
    min_steps: Natural = 0  # small data sets get more epochs, up to this many steps
    steps: Count | None = None  # the length of each stage, with no early stopping
    batch_size: Count = 64  # captions
    captions_per_item: Count = 1  # K: the captions that share one encoding of an item
    optimizer: OptimizerConfig = OptimizerConfig()
    label_smoothing: Share = 0.0
    precision: Precision = "auto"
    include_validation: bool = False  # trains on it too, and keeps the last checkpoint
    validations: Count = 10  # in each stage, evenly spaced
    validation_beam_size: Annotated[int, msgspec.Meta(ge=1, le=256)] = 3
    patience: Count | None = None  # validations without a new best that end a stage
    checkpoint_every: Count = 1000  # steps
    init_from: str | None = None  # a run or an export
    test: bool = True


class DecodeConfig(Settings, frozen=True):
    beam_size: Annotated[int, msgspec.Meta(ge=1, le=256)] = 5
    length_penalty: NonNegative = 0.0  # a score is the log-probability over length ** this
    max_length: Annotated[int, msgspec.Meta(ge=1, le=256)] | None = None  # None: text.max_length
    batch_size: Count = 64  # items


class Config(Settings, frozen=True):
    """A whole run. `model` holds `name` and the fields of that model's own Config."""

    model: dict[str, Any]
    streams: dict[str, Stream]
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    run_dir: str | None = None
    cache_dir: str | None = None
    data: DataConfig = DataConfig()
    text: TextConfig = TextConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
