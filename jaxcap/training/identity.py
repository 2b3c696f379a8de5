"""What makes two jobs the same run: settings and content, but not where files lie."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from jaxcap.config import SPLITS, Config, Stream
from jaxcap.config_files import as_tree, flatten
from jaxcap.data.dataset import Dataset
from jaxcap.errors import UserError, listing
from jaxcap.files import checksum
from jaxcap.inference.trained import Trained
from jaxcap.layers.precision import resolve_precision
from jaxcap.preparation import extraction_digest, split_digest
from jaxcap.run import Run

# `data` and a stream's weights count by their content instead.
_NOT_PART = ("run_dir", "cache_dir", "train.checkpoint_every", "train.test", "decode.", "data.")
_BY_CONTENT = (".weights", "text.word_vectors", "train.init_from")


def identify(
    config: Config, dataset: Dataset, sources: dict[str, str], start: Trained | None
) -> dict[str, Any]:
    identity = _settings(config)
    for split in SPLITS:
        identity |= {f"{split} {k}": v for k, v in split_digest(dataset, [split]).items()}
    for name, stream in config.streams.items():
        trained = stream.output == "pixels"  # its backbone starts inside the model
        source = extraction_digest(replace(stream, output="pooled")) if trained else sources[name]
        identity[f"{name} extraction"] = source
    if config.text.word_vectors:
        identity["word vectors"] = checksum(config.text.word_vectors)
    if start:
        identity["starting weights"] = start.fingerprint()
    return identity


def _settings(config: Config) -> dict[str, Any]:
    return {
        key: value
        for key, value in flatten(as_tree(config)).items()
        if not (key.startswith(_NOT_PART) or key.endswith(_BY_CONTENT))
    }


def check_same(run: Run, identity: dict[str, Any]) -> None:
    # A setting that is newer than the run counts as having had its default.
    stored = _settings(run.config()) | run.record.identity
    changes = [
        f"the {key}" if " " in key else f"{key} (was {stored.get(key)}, now {identity.get(key)})"
        for key in sorted({*stored, *identity})
        if stored.get(key) != identity.get(key)
    ]
    if changes:
        raise UserError(
            f"{run.folder} holds another run. These differ: {listing(changes)}. "
            "Choose another run_dir, or leave it out."
        )


def with_absolute_paths(config: Config) -> Config:
    """So that the run can be evaluated from any working directory."""

    def absolute(path: Any) -> Any:
        return path and (
            path if path.startswith("tfds:") else str(Path(path).expanduser().absolute())
        )

    def located(stream: Stream) -> Stream:
        local = (
            stream.weights not in (None, "random")
            and Path(str(stream.weights)).expanduser().exists()
        )
        return replace(stream, weights=absolute(stream.weights)) if local else stream

    data = config.data
    return replace(
        config,
        cache_dir=absolute(config.cache_dir),
        streams={name: located(stream) for name, stream in config.streams.items()},
        data=replace(
            data,
            captions=tuple(map(absolute, data.captions)),
            media=tuple(map(absolute, data.media)),
            features={name: absolute(path) for name, path in data.features.items()},
            split_lists={split: absolute(path) for split, path in data.split_lists.items()},
            tfds_dir=absolute(data.tfds_dir),
        ),
        text=replace(config.text, word_vectors=absolute(config.text.word_vectors)),
        train=replace(config.train, init_from=absolute(config.train.init_from)),
    )


def with_precisions(config: Config, recorded: Config | None) -> Config:
    """Replaces `auto` by what the run recorded, or for a new run by what suits the device."""
    source = recorded or config
    streams = {
        name: replace(stream, precision=resolve_precision(source.streams[name].precision))
        for name, stream in config.streams.items()
    }
    train = replace(config.train, precision=resolve_precision(source.train.precision))
    return replace(config, streams=streams, train=train)
