"""Captions a split with a run's best checkpoint, and scores the captions."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from jaxcap.config import SPLITS, Config, Split
from jaxcap.config_files import as_tree, flatten
from jaxcap.data.item import Item, parse_split
from jaxcap.devices import Devices, cache_compilations
from jaxcap.errors import UserError, listing
from jaxcap.files import write_json
from jaxcap.inference.search import Search
from jaxcap.metrics.scorer import Result, Scorer
from jaxcap.preparation import Prepared, check_data, digest, feature_sources, prepare, split_digest
from jaxcap.run import Run
from jaxcap.weights import Weights

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    folder: Path
    items: list[Item]
    captions: list[str]
    result: Result

    def summary(self, examples: int = 0) -> str:
        shown = [
            f"{item.key}: {caption}\n  reference: {item.captions[0]}\n"
            for item, caption in zip(self.items[:examples], self.captions, strict=False)
        ]
        return "\n".join([*shown, self.result.table(), f"Predictions and scores: {self.folder}"])


def evaluate(
    run: Run, split: str = "test", overrides: Sequence[str] = (), output: Path | None = None
) -> Evaluation:
    """`split` may also be `all`. Overrides may change the data and the decoding, not the model."""
    config, stored = run.config(overrides), flatten(as_tree(run.config()))
    free = ("decode.", "data.", "cache_dir")
    changed = [k for k, v in flatten(as_tree(config)).items() if stored.get(k) != v]
    if fixed := [key for key in changed if not (key.startswith(free) or key.endswith(".weights"))]:
        raise UserError(f"{listing(fixed)} cannot change after training; decode.* and data.* can.")
    try:
        name = "all" if split == "all" else parse_split(split) or "test"
    except ValueError as error:
        raise UserError(f"--split: {error}, or all.") from error
    cache_compilations(config.cache_dir)
    run.check_sources(feature_sources(config))
    weights, unfinished = run.best_weights()
    prepared = prepare(config, check_data(config, _splits(name)), _splits(name))
    return evaluate_prepared(run, config, weights, unfinished, prepared, name, output)


def evaluate_prepared(
    run: Run,
    config: Config,
    weights: Weights,
    unfinished: int | None,
    prepared: Prepared,
    split: str,
    output: Path | None = None,
) -> Evaluation:
    part, system = prepared.part(*_splits(split)), run.system(config)
    if not len(part):
        raise UserError(f"the data has no {split} split. Choose another with --split, or `all`.")
    if part.shapes() != system.shapes:
        raise UserError(f"the features are {part.shapes()}, but the model reads {system.shapes}.")
    if unfinished is not None:
        logger.warning("%s has not finished training: using checkpoint %d.", run.folder, unfinished)
    found = Search(system, config.decode, Devices()).caption_part(weights, part)
    captions = list(tqdm(found, f"captioning {split}", len(part), unit="item", disable=None))
    folder = output or run.folder / _folder_name(run, config, unfinished, prepared, split)
    pairs = list(zip(part.items, captions, strict=True))
    write_json(folder / "predictions.json", [{"image_id": i.id, "caption": c} for i, c in pairs])

    references = {item.key: item.captions for item in part.items}
    scorer = Scorer(references, cache_dir=config.cache_dir, language=config.data.language)
    result = scorer.score({item.key: caption for item, caption in pairs})
    skipped = sum(item.split in _splits(split) for item in prepared.skipped)
    result = dataclasses.replace(result, items_total=len(part) + skipped)
    write_json(folder / "scores.json", result.to_json() | {"decode": as_tree(config.decode)})
    return Evaluation(folder, part.items, captions, result)


def _splits(name: str) -> tuple[Split, ...]:
    return tuple(split for split in SPLITS if name in (split, "all"))


def _folder_name(
    run: Run, config: Config, unfinished: int | None, prepared: Prepared, split: str
) -> str:
    """The split's name for the run's own result. Any other result gets a suffix."""
    own = as_tree(run.config().decode)
    decode = {k: v for k, v in as_tree(config.decode).items() if v != own[k] and k != "batch_size"}
    data = {
        f"{name} {kind}": value
        for name in _splits(split)
        for kind, value in split_digest(prepared.dataset, [name]).items()
    }
    suffixes = [f"{key}={value}" for key, value in decode.items()]
    if any(run.record.identity[key] != value for key, value in data.items()):
        suffixes.append(f"data={digest(data)[:8]}")
    if unfinished is not None:
        suffixes.append(f"checkpoint={unfinished}")
    return "-".join([split, *suffixes])
