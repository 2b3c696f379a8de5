"""A run folder: its settings, vocabulary, identity and checkpoints."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import msgspec
import yaml

from jaxcap.config import Config
from jaxcap.config_files import as_tree, config_from_tree, override
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.errors import UserError, listing
from jaxcap.files import write_json, write_text
from jaxcap.system import System
from jaxcap.weights import Weights

FORMAT = 1
RECORD = "run.json"
_OWN_FILES = ("config.yaml", "metrics.jsonl", "skipped.json", "checkpoints", "tensorboard", "test")


class Record(msgspec.Struct, frozen=True):
    """`run.json`, which is all that jaxcap reads back. `config.yaml` is a copy for people."""

    format: int
    config: dict[str, Any]  # with absolute paths, and the precisions that were chosen
    identity: dict[str, Any]  # the settings and digests that a resumed job must match
    sources: dict[str, str]  # what each stream was extracted with
    shapes: dict[str, tuple[int, ...]]
    vocabulary: tuple[str, ...]


def read_versioned(path: Path, newest: int, kind: type[Any]) -> Any:
    """Reads a JSON record, refusing a later format before anything else in it is looked at."""
    try:
        tree = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if isinstance(tree.get("format"), int) and tree["format"] > newest:
            raise UserError(
                f"{path.parent} has format {tree['format']}, but this jaxcap reads up to {newest}. "
                "Upgrade jaxcap."
            )
        return msgspec.convert(tree, kind)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged: {error}.") from error


@dataclass(frozen=True)
class Run:
    folder: Path
    record: Record

    @classmethod
    def open(cls, folder: str | Path) -> "Run":
        path = Path(folder).expanduser().absolute()
        if not (path / RECORD).is_file():
            raise UserError(f"{folder} is not a run folder: it has no {RECORD}.")
        return cls(path, read_versioned(path / RECORD, FORMAT, Record))

    def write(self) -> None:
        write_json(self.folder / RECORD, msgspec.to_builtins(self.record))
        text = yaml.safe_dump(self.record.config, sort_keys=False, allow_unicode=True)
        write_text(self.folder / "config.yaml", text)

    def config(self, overrides: Sequence[str] = ()) -> Config:
        return config_from_tree(override(self.record.config, overrides))

    def system(self, config: Config | None = None) -> System:
        vocabulary = Vocabulary(self.record.vocabulary)
        return System(config or self.config(), vocabulary, self.record.shapes)

    def best_weights(self) -> tuple[Weights, int | None]:
        """The chosen checkpoint, and its number if training has not finished."""
        from jaxcap import checkpoints  # Orbax is slow to import

        saved = self.folder / "checkpoints"
        progress, stages = checkpoints.latest_progress(saved), self.system().stages()
        if progress is None or (stages[progress.stage].assessment and progress.stage == 0):
            raise UserError(f"{self.folder} has no captioner's checkpoint yet: train it further.")
        finished = progress.done and progress.stage == len(stages) - 1
        return checkpoints.load_weights(
            saved, progress.chosen
        ), None if finished else progress.chosen

    def check_sources(self, sources: dict[str, str]) -> None:
        """Refuses features other than those that the model was trained on."""
        if changed := [name for name in sources if sources[name] != self.record.sources[name]]:
            raise UserError(
                f"the features of {listing(changed)} would not be made as they were for "
                f"{self.folder}. Restore the backbone's weights, or data.features."
            )


def new_record(system: System, identity: dict[str, Any], sources: dict[str, str]) -> Record:
    config, words = as_tree(system.config), system.vocabulary.words
    return Record(FORMAT, config, identity, sources, system.shapes, words)


@contextmanager
def claim(folder: Path) -> Iterator[Run | None]:
    """Holds the folder against other training jobs. Gives the run that is in it, if any."""
    if not (folder / RECORD).exists() and (
        taken := [n for n in _OWN_FILES if (folder / n).exists()]
    ):
        raise UserError(
            f"{folder} is not a run folder, and its {listing(taken)} would be overwritten. "
            "Choose another run_dir."
        )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"another job is training in {folder}. Wait, or set run_dir.") from None
    with held:
        yield Run.open(folder) if (folder / RECORD).exists() else None
