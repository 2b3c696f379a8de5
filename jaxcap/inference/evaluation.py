"""Captions a split with a run's best checkpoint, and scores the captions."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from jaxcap.config import SPLITS, Config, Split
from jaxcap.config_files import as_tree, flatten
from jaxcap.data.dataset import Dataset
from jaxcap.data.item import Item, parse_split
from jaxcap.devices import Devices, cache_compilations
from jaxcap.errors import UserError, listing
from jaxcap.files import write_json
from jaxcap.inference.ensemble import ensemble
from jaxcap.inference.formats import Ranking, caption_fields
from jaxcap.inference.search import Search
from jaxcap.inference.sharding import UNDIVIDED, Division
from jaxcap.inference.trained import Trained, best_of_run
from jaxcap.metrics.scorer import Result, Scorer
from jaxcap.preparation import check_data, digest, feature_sources, prepare, split_digest
from jaxcap.run import Run
from jaxcap.shard import Shard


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
    evaluation = evaluate_share([run], split, overrides, output)
    assert evaluation is not None
    return evaluation


def evaluate_share(
    runs: Sequence[Run],
    split: str,
    overrides: Sequence[str],
    output: Path | None,
    division: Division = UNDIVIDED,
) -> Evaluation | None:
    """Evaluates one run, or several as an ensemble. None while other shards are unfinished."""
    try:
        split = "all" if split == "all" else parse_split(split) or "test"
    except ValueError as error:
        raise UserError(f"--split: {error}, or all.") from error
    trained, splits = ensemble([_trained(run, overrides) for run in runs]), splits_of(split)
    config = trained.system.config
    cache_compilations(config.cache_dir)
    dataset = check_data(config, splits)
    items = [item for item in dataset.items if item.split in splits]
    if not items:
        raise UserError(f"the data has no {split} split. Choose another with --split, or `all`.")
    model = f"ensemble={trained.fingerprint()[:8]}" if runs[1:] else None
    if trained.unfinished is not None and not model:
        model = f"checkpoint={trained.unfinished}"
    folder = output or result_folder(runs[0], config, dataset, split, model)

    def compute(shard: Shard) -> list[Ranking]:
        """An item that was skipped has no candidates."""
        part, system = prepare(config, dataset, splits, shard).part(*splits), trained.system
        if len(part) and part.shapes() != system.shapes:
            raise UserError(
                f"the features are {part.shapes()}, but the model reads {system.shapes}."
            )
        search = Search(system, config.decode, Devices())
        found = search.caption_part(trained.weights, part, search.batch_size(len(items)))
        bar = tqdm(found, f"captioning {split}", len(part), unit="item", disable=None)
        by_key = dict(zip((item.key for item in part.items), bar, strict=True))
        return [by_key.get(item.key, []) for item in shard.of(items)]

    job = digest([trained.fingerprint(), split_digest(dataset, splits)])
    if (found := division.results(folder / "shards", job, compute, Ranking)) is None:
        return None
    kept = [item for item, ranking in zip(items, found, strict=True) if ranking]
    skipped = len(items) - len(kept) + sum(item.split in splits for item in dataset.skipped)
    return write_results(folder, config, kept, list(filter(None, found)), skipped)


def _trained(run: Run, overrides: Sequence[str]) -> Trained:
    config, stored = run.config(overrides), flatten(as_tree(run.config()))
    free = ("decode.", "data.", "cache_dir")
    changed = [k for k, v in flatten(as_tree(config)).items() if stored.get(k) != v]
    if fixed := [key for key in changed if not (key.startswith(free) or key.endswith(".weights"))]:
        raise UserError(f"{listing(fixed)} cannot change after training; decode.* and data.* can.")
    run.check_sources(feature_sources(config))
    return best_of_run(run, config)


def write_results(
    folder: Path, config: Config, items: list[Item], found: list[Ranking], skipped: int
) -> Evaluation:
    pairs, ranked = list(zip(items, found, strict=True)), config.decode.n_best > 1
    rows = [{"image_id": item.id, **caption_fields(ranking, ranked)} for item, ranking in pairs]
    write_json(folder / "predictions.json", rows)
    references = {item.key: item.captions for item in items}
    scorer = Scorer(references, cache_dir=config.cache_dir, language=config.data.language)
    result = scorer.score({item.key: ranking[0].caption for item, ranking in pairs})
    result = dataclasses.replace(result, items_total=len(items) + skipped)
    write_json(folder / "scores.json", result.to_json() | {"decode": as_tree(config.decode)})
    return Evaluation(folder, items, [ranking[0].caption for ranking in found], result)


def splits_of(name: str) -> tuple[Split, ...]:
    return tuple(split for split in SPLITS if name in (split, "all"))


def result_folder(
    run: Run, config: Config, dataset: Dataset, split: str, model: str | None = None
) -> Path:
    """Has the split's name for the run's own result. Any other result gets a suffix."""
    own = as_tree(run.config().decode)
    decode = {k: v for k, v in as_tree(config.decode).items() if v != own[k] and k != "batch_size"}
    data = {
        f"{name} {kind}": value
        for name in splits_of(split)
        for kind, value in split_digest(dataset, [name]).items()
    }
    suffixes = [f"{key}={value}" for key, value in decode.items()]
    if any(run.record.identity[key] != value for key, value in data.items()):
        suffixes.append(f"data={digest(data)[:8]}")
    return run.folder / "-".join(filter(None, [split, *suffixes, model]))
