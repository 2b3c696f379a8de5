"""The format of an export. Every later jaxcap must open it, so it holds little."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import safetensors.numpy

from jaxcap.config import Config
from jaxcap.config_files import as_tree
from jaxcap.errors import UserError
from jaxcap.files import checksum
from jaxcap.run import read_versioned
from jaxcap.weights import Weights

FORMAT = 1
RECORD = "export.json"
CHECKSUMS = "checksums.json"
WEIGHTS = "weights.safetensors"

FileName = Annotated[str, msgspec.Meta(pattern=r"^[\w-]+\.safetensors$")]


class Record(msgspec.Struct, frozen=True):
    """`export.json`."""

    format: int
    run: str  # a digest of the run's identity
    config: dict[str, Any]  # as `captioning_settings` gives it
    backbones: dict[str, FileName]  # by stream, for those that run one outside the model
    sources: dict[str, str]  # what each stream was extracted with in training
    shapes: dict[str, tuple[int, ...]]
    vocabulary: tuple[str, ...]


class Checksums(msgspec.Struct, frozen=True):
    """`checksums.json`: a hash of every other file, as it was written."""

    xxh3_128: dict[str, str]


def captioning_settings(config: Config) -> dict[str, Any]:
    """The settings that decide a trained model's captions. They name no file."""
    streams = {name: as_tree(stream) | {"weights": None} for name, stream in config.streams.items()}
    return {
        "model": config.model,
        "streams": streams,
        "text": {"max_length": config.text.max_length},
        "train": {"precision": config.train.precision},
        "decode": as_tree(config.decode),
    }


@dataclass(frozen=True)
class Export:
    folder: Path
    record: Record
    checksums: dict[str, str]

    @classmethod
    def open(cls, folder: Path) -> "Export":
        record = read_versioned(folder / RECORD, FORMAT, Record)
        return cls(folder, record, read_versioned(folder / CHECKSUMS, FORMAT, Checksums).xxh3_128)

    def is_intact(self, name: str) -> bool:
        path = self.folder / name
        return path.is_file() and checksum(path) == self.checksums.get(name)

    def weights(self) -> Weights:
        return safetensors.numpy.load_file(self._checked(WEIGHTS))

    def backbone_overrides(self) -> list[str]:
        """Points each stream at its backbone, wherever the folder lies now."""
        paths = {name: self._checked(name) for name in set(self.record.backbones.values())}
        return [f"streams.{s}.weights={paths[name]}" for s, name in self.record.backbones.items()]

    def _checked(self, name: str) -> Path:
        if not self.is_intact(name):
            raise UserError(
                f"{self.folder / name} is missing, or is not the file that was exported. "
                "Copy the whole folder again."
            )
        return self.folder / name
