"""Typed, frozen settings. `jaxcap.config_files` reads them from YAML."""

from typing import Annotated, Any, Literal

import msgspec

Count = Annotated[int, msgspec.Meta(ge=1)]
Natural = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]
LONGEST_CAPTION = 256  # words
Length = Annotated[int, msgspec.Meta(ge=1, le=LONGEST_CAPTION)]
Beams = Annotated[int, msgspec.Meta(ge=1, le=256)]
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
    max_length: Length = 20  # words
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
    grid_side: Count | None = None  # a grid's cells are first averaged to this many on a side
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


class SelfCriticalConfig(Settings, frozen=True):
    """A last stage that raises the CIDEr-D of the model's own samples."""

    epochs: NonNegative = 0.0  # each visits every item once; 0 leaves the stage out
    batch_size: Count = 32  # items
    samples: Beams = 5
    temperature: Positive = 1.0  # of the policy that is sampled and trained
    baseline: Literal["mean", "greedy"] = "mean"  # of the other samples, or the greedy caption
    optimizer: OptimizerConfig = OptimizerConfig(learning_rate=1e-4, clip_norm=1.0)

    def __post_init__(self) -> None:
        if self.baseline == "mean" and self.samples < 2:
            raise ValueError("the mean baseline needs 2 samples or more")


class TrainConfig(Settings, frozen=True):
    epochs: Natural = 10  # 0 goes from `init_from` straight to self-critical training
    min_steps: Natural = 0  # small data sets get more epochs, up to this many steps
    steps: Count | None = None  # the length of each stage, with no early stopping
    batch_size: Count = 64  # captions
    captions_per_item: Count = 1  # K: the captions that share one encoding of an item
    accumulate: Count = 1  # passes that a batch is divided into, to save memory
    optimizer: OptimizerConfig = OptimizerConfig()
    label_smoothing: Share = 0.0
    averaging: Share = 0.0  # the share of a stage's steps that the weights are averaged over
    self_critical: SelfCriticalConfig = SelfCriticalConfig()
    precision: Precision = "auto"
    include_validation: bool = False  # trains on it too, and keeps the last checkpoint
    validations: Count = 10  # in each stage, evenly spaced
    validation_beam_size: Beams = 3
    patience: Count | None = None  # validations without a new best that end a stage
    checkpoint_every: Count = 1000  # steps
    init_from: str | None = None  # a run or an export
    test: bool = True

    def __post_init__(self) -> None:
        if not (self.epochs or (self.init_from and self.self_critical.epochs)):
            raise ValueError("epochs can be 0 only with init_from and self_critical.epochs")


class DecodeConfig(Settings, frozen=True):
    method: Literal["beam", "sample"] = "beam"
    beam_size: Beams = 5  # beams, or samples
    length_penalty: NonNegative = 0.0  # a score is the log-probability over length ** this
    min_length: Length = 1
    max_length: Length | None = None  # None: text.max_length
    no_repeat_ngram: Annotated[int, msgspec.Meta(ge=0, le=16)] = 0  # words; 0 allows repeats
    n_best: Beams = 1  # candidates in the output
    consensus: bool = False  # ranks the candidates by their agreement
    groups: Beams = 1  # of diverse beams
    diversity: NonNegative = 0.5
    temperature: Positive = 1.0
    top_k: Count | None = None
    top_p: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    batch_size: Count = 64  # items

    def __post_init__(self) -> None:
        if self.n_best > self.beam_size:
            raise ValueError("n_best cannot be more than beam_size")
        if self.method == "sample" and self.groups > 1:
            raise ValueError("groups needs method=beam")
        if self.beam_size % self.groups:
            raise ValueError("beam_size must be a multiple of groups")
        if self.method == "beam" and (self.temperature, self.top_k, self.top_p) != (1, None, 1):
            raise ValueError("temperature, top_k and top_p need method=sample")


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

    def __post_init__(self) -> None:
        if self.decode.min_length > (self.decode.max_length or self.text.max_length):
            raise ValueError("decode.min_length is more than the longest caption allowed")
