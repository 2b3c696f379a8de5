"""What a report holds. The page's script reads this as JSON, with bytes in base64."""

from typing import Literal

from msgspec import Struct

from jaxcap.vision.frames import Fit


class Scores(Struct, frozen=True):
    """A whole split's scores, on the COCO toolkit's scale."""

    values: dict[str, float]  # by label, such as `CIDEr`
    intervals: dict[str, tuple[float, float]]
    items_scored: int
    items_total: int
    signature: str
    notes: list[str]


class Curve(Struct, frozen=True):
    stage: str
    figure: str
    steps: list[int]
    values: list[float]


class RunSummary(Struct, frozen=True):
    name: str
    about: str  # the model and the search
    scores: Scores
    curves: list[Curve]
    judged_by: dict[str, str]  # for each stage, the figure that picks its best checkpoint


class Picture(Struct, frozen=True):
    """An image, or a clip's frames side by side."""

    webp: bytes
    frames: int
    width: int  # of one frame
    height: int


class Attention(Struct, frozen=True):
    """Where a caption's words looked in one stream."""

    stream: str
    over: Literal["frames", "tokens"]  # tokens have no known place in the picture
    fit: Fit  # the part of a frame that the cells cover
    side: int  # cells on each side of a frame
    heat: bytes  # [words, frames or tokens, side, side]; 255 is each word's peak


class Caption(Struct, frozen=True):
    pieces: list[str]  # one for each word; joined, they are the caption
    score: float  # CIDEr
    attention: list[Attention] = []
    tags: list[tuple[str, float]] = []  # with their probabilities, the likeliest first


class Entry(Struct, frozen=True):
    name: str
    file: str  # the media's name, without its folder
    picture: Picture | None
    references: list[str]
    captions: list[Caption]  # one for each run


class Report(Struct, frozen=True):
    split: str
    items_total: int  # of which `entries` may be a sample
    runs: list[RunSummary]
    entries: list[Entry]
