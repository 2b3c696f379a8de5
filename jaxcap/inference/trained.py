"""A trained model, read from a run folder or an export."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import xxhash

from jaxcap.config import Config
from jaxcap.config_files import config_from_tree, override
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.errors import UserError, listing
from jaxcap.inference import export_folder
from jaxcap.inference.export_folder import Export, captioning_settings
from jaxcap.preparation import digest, feature_sources
from jaxcap.run import RECORD, Run
from jaxcap.system import System
from jaxcap.weights import Weights

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    system: System
    weights: Weights  # on the host
    sources: dict[str, str]  # what each stream was extracted with
    unfinished: int | None = None  # the checkpoint's number, if its run has steps left to take

    def fingerprint(self) -> str:
        """A digest of all that decides the captions. A run and its export have the same one."""
        settings = captioning_settings(self.system.config)
        del settings["decode"]["batch_size"]
        hashes = {name: xxhash.xxh3_64_hexdigest(w.tobytes()) for name, w in self.weights.items()}
        return digest([settings, hashes, self.sources, self.system.vocabulary.words])


def load_trained(
    path: str | Path, overrides: Sequence[str] = (), *, check_backbones: bool = False
) -> Trained:
    """With `check_backbones`, refuses a run whose backbones' weights have changed since."""
    folder = Path(path).expanduser().absolute()
    if (folder / export_folder.RECORD).is_file():
        return _from_export(Export.open(folder), overrides)
    if not (folder / RECORD).is_file():
        raise UserError(
            f"{path} is neither a run folder nor an export: it has no {RECORD} or "
            f"{export_folder.RECORD}. Name the folder that train or export printed."
        )
    return from_run(Run.open(folder), overrides, check_backbones=check_backbones)


def from_run(run: Run, overrides: Sequence[str] = (), *, check_backbones: bool) -> Trained:
    """The run's best checkpoint. An override may say where a backbone's weights have moved to."""
    _check_overrides(overrides, r"streams\.[^.]+\.weights")
    config = run.config(overrides)
    if check_backbones:
        run.check_sources(feature_sources(config))
    return best_of_run(run, config)


def best_of_run(run: Run, config: Config) -> Trained:
    weights, unfinished = run.best_weights()
    if unfinished is not None:
        logger.warning("%s has not finished training: using checkpoint %d.", run.folder, unfinished)
    return Trained(run.system(config), weights, run.record.sources, unfinished)


def _from_export(export: Export, overrides: Sequence[str]) -> Trained:
    _check_overrides(overrides)
    record = export.record
    config = config_from_tree(override(record.config, [*export.backbone_overrides(), *overrides]))
    system = System(config, Vocabulary(record.vocabulary), record.shapes)
    return Trained(system, export.weights(), record.sources)


def _check_overrides(overrides: Sequence[str], *also_free: str) -> None:
    free = "|".join([r"decode(\..*)?", "cache_dir", *also_free])
    keys = [text.partition("=")[0] for text in overrides]
    if fixed := [key for key in keys if not re.fullmatch(free, key)]:
        raise UserError(
            f"{listing(fixed)} cannot be set for a trained model; decode.* and cache_dir can, "
            "as in decode.beam_size=3."
        )
