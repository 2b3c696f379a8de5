"""A training job from settings to test scores."""

import logging
from pathlib import Path

from msgspec.structs import replace

from jaxcap.config import Config, Split
from jaxcap.data.corpus import Captions, Part
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.devices import Devices, cache_compilations
from jaxcap.errors import UserError
from jaxcap.files import write_json
from jaxcap.inference.evaluation import Evaluation, evaluate_prepared
from jaxcap.inference.trained import load_trained
from jaxcap.metrics.tokenizer import tokenize
from jaxcap.preparation import Prepared, check_data, digest, feature_sources, prepare
from jaxcap.run import Run, claim, new_record
from jaxcap.system import System
from jaxcap.training.identity import check_same, identify, with_absolute_paths, with_precisions
from jaxcap.training.initial import initial_weights
from jaxcap.training.loop import Trainer
from jaxcap.training.material import Material, resident_features
from jaxcap.training.validation import assessment_judge
from jaxcap.weights import Weights

logger = logging.getLogger(__name__)


def train(config: Config, name: str = "run") -> tuple[Run, Evaluation | None]:
    """Extracts, trains or resumes, and scores the test split. `name` is for the default folder."""
    config = with_absolute_paths(config)
    cache_compilations(config.cache_dir)
    dataset, sources = check_data(config), feature_sources(config)
    if not any(item.split == "train" for item in dataset.items):
        raise UserError("the data has no training items. Add their captions to data.captions.")
    start = load_trained(config.train.init_from) if config.train.init_from else None
    identity = identify(config, dataset, sources, start)
    folder = Path(config.run_dir or f"runs/{name}-{digest(identity)[:8]}").expanduser().absolute()
    with claim(folder) as earlier:
        logger.info("Run folder: %s", folder)
        if earlier:
            check_same(earlier, identity)
        config = with_precisions(config, earlier.config() if earlier else None)
        splits: list[Split] = ["train", "validation", "test"]
        prepared = prepare(config, dataset, splits if config.train.test else splits[:2])
        # The run keeps its first decoding settings, since `test/` holds their results.
        kept = replace(
            config, run_dir=None, decode=earlier.config().decode if earlier else config.decode
        )
        trainer = _trainer(kept, prepared, folder, earlier)
        run = Run(folder, new_record(trainer.system, identity, sources))
        run.write()
        if prepared.skipped:
            write_json(folder / "skipped.json", [item._asdict() for item in prepared.skipped])

        def first_weights() -> Weights:
            return initial_weights(trainer.system, trainer.train.part, start)

        trainer.fit(first_weights)
        weights, _ = run.best_weights()
        trainer.system.skeleton(weights).save_parts(folder)
        if not config.train.test:
            return run, None
        if not len(test := prepared.part("test")):
            logger.warning("The data has no test split, so there is nothing to score.")
            return run, None
        _assess_stages(trainer, weights, test)
        return run, evaluate_prepared(run, config, weights, None, prepared, "test")


def _trainer(config: Config, prepared: Prepared, folder: Path, earlier: Run | None) -> Trainer:
    both = config.train.include_validation
    part = prepared.part("train", "validation") if both else prepared.part("train")
    words = _words(part)
    if earlier:
        vocabulary = Vocabulary(earlier.record.vocabulary)
    else:
        vocabulary = Vocabulary.count((c for item in words for c in item), config.text)
    system, devices = System(config, vocabulary, part.shapes()), Devices()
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
    return [[tokenize(caption) for caption in item.captions] for item in part.items]


def _held_out(part: Part, vocabulary: Vocabulary) -> Material:
    return Material(part, Captions(_words(part), vocabulary), {})


def _assess_stages(trainer: Trainer, weights: Weights, test: Part) -> None:
    """Writes the test figures of the parts that write no captions, such as a tagger."""
    system, held_out = trainer.system, _held_out(test, trainer.system.vocabulary)
    figures = {
        stage.name: assessment_judge(system, stage, held_out, trainer.devices)(weights)
        for stage in system.stages()
        if stage.assessment
    }
    for name, scores in figures.items():
        logger.info(
            "%s on test: %s", name, ", ".join(f"{k} {100 * v:.1f}" for k, v in scores.items())
        )
    if figures:
        write_json(trainer.folder / "test" / "stages.json", figures)
