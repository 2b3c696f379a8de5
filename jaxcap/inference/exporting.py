"""Writes a run's best checkpoint as a self-contained folder."""

import os
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
import yaml
from safetensors import SafetensorError

from jaxcap.config import DecodeConfig, Extraction
from jaxcap.config_files import as_tree
from jaxcap.errors import UserError, listing
from jaxcap.features.extractor import Extractor
from jaxcap.files import checksum, write_json, write_text
from jaxcap.inference.artifact import serialize_search
from jaxcap.inference.card import model_card, published_weights
from jaxcap.inference.export_folder import (
    CHECKSUMS,
    FORMAT,
    RECORD,
    WEIGHTS,
    Export,
    Record,
    captioning_settings,
)
from jaxcap.inference.trained import Trained, from_run
from jaxcap.metrics.result import LABELS
from jaxcap.preparation import OUTSIDE, digest
from jaxcap.run import Run, read_versioned

PROGRAM = "search.jaxexport"
# The notes are left out, since they can name items.
_SCORE_KEYS = (*LABELS, "items_scored", "items_total", "intervals", "signature", "decode")


def export_run(run: Run, output: Path, overrides: list[str] | None = None) -> Path:
    """The folder appears whole or not at all, and replaces only an untouched export of this run."""
    folder, identity = output.expanduser().resolve(), digest(run.record.identity)
    _check_replaceable(folder, identity)
    trained = from_run(run, overrides or (), check_backbones=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as temporary:
        # A subfolder gets the usual permissions, where the temporary folder is private.
        draft, earlier = Path(temporary, "new"), Path(temporary, "earlier")
        draft.mkdir()
        _write(draft, trained, identity, _test_scores(run, trained))
        _check_replaceable(folder, identity)
        try:
            if folder.exists():
                folder.rename(earlier)
            draft.rename(folder)
        finally:
            if earlier.exists() and not folder.exists():
                earlier.rename(folder)
    return folder


def _check_replaceable(folder: Path, identity: str) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    cure = "Choose another --output, or delete it."
    if not (folder / RECORD).is_file():
        raise UserError(f"{folder} exists and is not an export. {cure}")
    export = Export.open(folder)
    if export.record.run != identity:
        raise UserError(f"{folder} holds the export of another run. {cure}")
    names = sorted(path.name for path in folder.iterdir() if path.name != CHECKSUMS)
    if changed := [name for name in names if not export.is_intact(name)]:
        raise UserError(f"{folder} has files that were added or edited: {listing(changed)}. {cure}")


def _write(folder: Path, trained: Trained, identity: str, scores: dict[str, Any] | None) -> None:
    system = trained.system
    (folder / PROGRAM).write_bytes(serialize_search(system, trained.weights))
    try:
        arrays = {name: np.asarray(w, order="C") for name, w in trained.weights.items()}
        safetensors.numpy.save_file(arrays, folder / WEIGHTS)
    except SafetensorError as error:
        raise UserError(f"cannot write {WEIGHTS}: {error}. Check the disk's space.") from error
    settings, backbones = captioning_settings(system.config), _write_backbones(folder, trained)
    words = system.vocabulary.words
    record = Record(FORMAT, identity, settings, backbones, trained.sources, system.shapes, words)
    write_json(folder / RECORD, msgspec.to_builtins(record))
    config = yaml.safe_dump(_public_settings(trained), sort_keys=False, allow_unicode=True)
    write_text(folder / "config.yaml", config)
    write_text(folder / "README.md", model_card(trained, scores))
    if scores:
        write_json(folder / "scores.json", scores)
    files = sorted(folder.iterdir())
    for path in files:
        shutil.copymode(folder / RECORD, path)  # safetensors makes its files private
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    write_json(folder / CHECKSUMS, {"xxh3_128": {path.name: checksum(path) for path in files}})


def _write_backbones(folder: Path, trained: Trained) -> dict[str, str]:
    """Each stream's file. A file is named by its content, so equal backbones share one."""

    @cache
    def written(extraction: Extraction) -> str:
        Extractor(extraction).save_weights(draft := folder / "backbone")
        name = f"{extraction.backbone}-{checksum(draft)[:8]}.safetensors"
        return draft.replace(folder / name).name

    return {
        name: written(stream.extraction)
        for name, stream in trained.system.config.streams.items()
        if trained.sources[name] != OUTSIDE and stream.output != "pixels"
    }


def _public_settings(trained: Trained) -> dict[str, Any]:
    """The run's settings for people to read, without those that name the trainer's files."""
    config = trained.system.config
    tree = as_tree(config)
    del tree["run_dir"], tree["cache_dir"], tree["text"]["word_vectors"], tree["train"]["init_from"]
    tree["data"] = {key: tree["data"][key] for key in ("language", "standard_split", "synthetic")}
    for name, stream in config.streams.items():
        outside = trained.sources[name] == OUTSIDE
        tree["streams"][name]["weights"] = None if outside else published_weights(stream)
    return tree


def _test_scores(run: Run, trained: Trained) -> dict[str, Any] | None:
    """The run's test scores, if they were measured with these weights and this decoding."""
    path = run.folder / "test" / "scores.json"
    if trained.unfinished is not None or not path.is_file():
        return None
    scores = read_versioned(path, FORMAT, dict[str, Any])
    ignored = {"batch_size": None}
    measured = as_tree(DecodeConfig()) | scores.get("decode", {})
    if measured | ignored != as_tree(trained.system.config.decode) | ignored:
        return None
    return {key: scores[key] for key in _SCORE_KEYS if key in scores}
