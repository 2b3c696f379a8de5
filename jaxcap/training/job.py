"""A training job from settings to test scores."""

import logging
import sys
from contextlib import nullcontext
from pathlib import Path

from msgspec.structs import replace

from jaxcap import cluster
from jaxcap.config import SPLITS, Config
from jaxcap.data.corpus import Captions, Part
from jaxcap.data.dataset import Dataset
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.devices import Devices, cache_compilations
from jaxcap.errors import UserError
from jaxcap.files import write_json
from jaxcap.inference.evaluation import Evaluation, result_folder, write_results
from jaxcap.inference.search import Search, caption_together
from jaxcap.inference.trained import load_trained
from jaxcap.metrics.tokenizer import tokenize
from jaxcap.preparation import Prepared, check_data, digest, feature_sources, prepare
from jaxcap.run import Record, Run, claim, new_record
from jaxcap.system import System
from jaxcap.training.identity import check_same, identify, with_absolute_paths, with_precisions
from jaxcap.training.initial import initial_weights
from jaxcap.training.loop import Trainer
from jaxcap.training.material import Material, resident_features
from jaxcap.training.validation import assessment_judge
from jaxcap.weights import Weights

logger = logging.getLogger(__name__)


def train(config: Config, name: str = "run") -> tuple[Run, Evaluation | None]:
    """Extracts, trains or resumes, and scores the test split. `name` is for the default folder.

    All processes of a job call this, and only the first gets the evaluation.
    """
    config = with_absolute_paths(config)
    cache_compilations(config.cache_dir)
    with cluster.first_goes_first():
        dataset, sources = check_data(config), feature_sources(config)
        start = load_trained(config.train.init_from) if config.train.init_from else None
        identity = identify(config, dataset, sources, start)
    if not any(item.split == "train" for item in dataset.items):
        raise UserError("the data has no training items. Add their captions to data.captions.")
    if len(set(cluster.exchange(digest(identity), str))) > 1:
        raise UserError("the job's processes have different settings or data. Give all the same.")
    folder = Path(config.run_dir or f"runs/{name}-{digest(identity)[:8]}").expanduser().absolute()
    with claim(folder) if cluster.is_first() else nullcontext() as found:
        logger.info("Run folder: %s", folder)
        record = cluster.value_of_first(lambda: found and found.record, Record)
        if earlier := Run(folder, record) if record else None:
            check_same(earlier, identity)
        # The first process chooses the precisions, since another's device may differ.
        own = with_precisions(config, earlier.config() if earlier else None)
        config = with_precisions(config, cluster.value_of_first(lambda: own, Config))
        prepared = _prepare_together(config, dataset)
        # The run keeps its first decoding settings, since `test/` holds their results.
        kept = replace(
            config, run_dir=None, decode=earlier.config().decode if earlier else config.decode
        )
        trainer = _trainer(kept, prepared, folder, earlier)
        run = Run(folder, new_record(trainer.system, identity, sources))
        if cluster.is_first():
            run.write()
            if prepared.skipped:
                write_json(folder / "skipped.json", [item._asdict() for item in prepared.skipped])
        weights = trainer.fit(lambda: initial_weights(trainer.system, trainer.train.part, start))
        if cluster.is_first():
            trainer.system.skeleton(weights).save_parts(folder)
        return run, _test(run, config, trainer, weights, prepared) if config.train.test else None


def _prepare_together(config: Config, dataset: Dataset) -> Prepared:
    splits = SPLITS if config.train.test else SPLITS[:2]
    if (share := cluster.own_share()).total > 1:
        prepare(config, dataset, splits, share)
        cluster.wait_for_all()
    return prepare(config, dataset, splits)


def _test(
    run: Run, config: Config, trainer: Trainer, weights: Weights, prepared: Prepared
) -> Evaluation | None:
    if not len(test := prepared.part("test")):
        logger.warning("The data has no test split, so there is nothing to score.")
        return None
    _assess_stages(trainer, weights, test)
    found = caption_together(Search(run.system(config), config.decode, Devices()), weights, test)
    if not cluster.is_first():
        return None
    folder = result_folder(run, config, prepared.dataset, "test")
    skipped = sum(item.split == "test" for item in prepared.skipped)
    return write_results(folder, config, test.items, found, skipped)


def _trainer(config: Config, prepared: Prepared, folder: Path, earlier: Run | None) -> Trainer:
    both = config.train.include_validation
    part = prepared.part("train", "validation") if both else prepared.part("train")
    words = _words(part)
    if earlier:
        vocabulary = Vocabulary(earlier.record.vocabulary)
    else:
        vocabulary = Vocabulary.count((c for item in words for c in item), config.text)
    system, devices = System(config, vocabulary, part.shapes()), Devices(all_processes=True)
    system.skeleton  # noqa: B018  (a model's objections come before anything is written)
    logger.info(
        "Training %s with %d words, in %s on %s",
        *(config.model["name"], len(vocabulary.words), config.train.precision, devices),
    )
    material = Material(part, Captions(words, vocabulary), resident_features(part, devices))
    held_out = prepared.part("validation")
    validation = None if both or not len(held_out) else _held_out(held_out, vocabulary)
    return Trainer(system, folder, devices, material, validation)


def _words(part: Part) -> list[list[list[str]]]:
    return [
        [list(map(sys.intern, tokenize(text))) for text in item.captions] for item in part.items
    ]


def _held_out(part: Part, vocabulary: Vocabulary) -> Material:
    return Material(part, Captions(_words(part), vocabulary), {})


def _assess_stages(trainer: Trainer, weights: Weights, test: Part) -> None:
    """Writes the test figures of the parts that write no captions, such as a tagger."""
    system, held_out = trainer.system, _held_out(test, trainer.system.vocabulary)
    figures = {
        stage.name: assessment_judge(system, stage, held_out)(weights)
        for stage in system.stages()
        if stage.assessment
    }
    for name, scores in figures.items():
        logger.info(
            "%s on test: %s", name, ", ".join(f"{k} {100 * v:.1f}" for k, v in scores.items())
        )
    if figures and cluster.is_first():
        write_json(trainer.folder / "test" / "stages.json", figures)
