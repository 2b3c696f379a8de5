"""A clip or an image with its captions, and the names that splits go by."""

import functools
import re

import msgspec

from jaxcap.config import Split

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# A YouTube id, whose last character holds only four bits, then a start and an end.
MSVD_NAME = re.compile(r"([\w-]{10}[AEIMQUYcgkosw048])_(\d{1,4})_(\d{1,4})(?:\.avi)?", re.ASCII)


class Item(msgspec.Struct, frozen=True, gc=False):
    """What one id stands for. A reader yields one for each row; `read_captions` joins them."""

    id: str | int  # as the user wrote it
    captions: tuple[str, ...]
    names: tuple[str, ...] = ()  # other spellings that may name its media or features
    split: Split | None = None
    group: str | None = None  # items of one group share a hashed split
    start: float | None = None  # seconds
    end: float | None = None
    second_split: Split | None = None  # set when the files put it in two splits
    unlisted: bool = False  # there are split lists, and it is in none of them

    @property
    def key(self) -> str:
        """The id as text, by which ids are compared: 42 and "42" are one, "007" and 7 are two."""
        return str(self.id)

    @property
    def is_segment(self) -> bool:
        """Whether it is only a part of its file."""
        return self.start is not None or self.end is not None

    @property
    def spellings(self) -> tuple[str, ...]:
        """The names to look it up by, the most specific first."""
        return (*self.names, self.key)


@functools.lru_cache
def parse_split(text: str | None) -> Split | None:
    """The split that `text` spells, or None if it is blank. Raises ValueError for other text."""
    name = (text or "").strip().lower()
    if name and name not in SPLIT_NAMES:
        raise ValueError(f"{text!r} is not a split. Write train, validation or test")
    return SPLIT_NAMES.get(name)
