"""Judges a stage's weights on held-out items."""

from collections.abc import Callable

import jax
import numpy as np

from jaxcap.batch import Batch
from jaxcap.cluster import value_of_first
from jaxcap.config import DecodeConfig
from jaxcap.devices import Devices
from jaxcap.inference.search import Search, caption_together
from jaxcap.metrics.scorer import Scorer
from jaxcap.objectives.stage import Stage
from jaxcap.system import System
from jaxcap.training.material import Material
from jaxcap.weights import Weights

Judge = Callable[[Weights], dict[str, float]]


def caption_judge(system: System, held_out: Material) -> Judge:
    """Scores beam-search captions. `decode.*` has no part in it, so it cannot change a run."""
    decode = DecodeConfig(beam_size=system.config.train.validation_beam_size)
    search, items = Search(system, decode, Devices()), held_out.part.items
    scorer = Scorer({item.key: item.captions for item in items}, ("bleu", "rouge_l", "cider"))

    def judge(weights: Weights) -> dict[str, float]:
        captions = [found[0].caption for found in caption_together(search, weights, held_out.part)]
        return scorer.score(dict(zip((item.key for item in items), captions, strict=True))).scores

    return judge


def assessment_judge(system: System, stage: Stage, held_out: Material) -> Judge:
    """An assessment is brief, so the first process makes it alone."""
    devices = Devices()
    assessment, batches = stage.assessment, held_out.batches(system, stage, devices, None)
    assert assessment is not None

    def outputs(weights: Weights, batch: Batch) -> dict[str, jax.Array]:
        return assessment.outputs(system.skeleton(weights), batch)

    compiled = jax.jit(outputs, in_shardings=(devices.everywhere, devices.batch))

    def assess(weights: Weights) -> dict[str, float]:
        parts, weights = [], devices.replicate(weights)
        for batch in batches.read(range(batches.steps(1)), held_out.part):
            real = batch.rows[:, 0]
            found = compiled(weights, devices.put(batch, devices.batch))
            parts.append({name: np.asarray(rows)[real] for name, rows in found.items()})
        return assessment.summarize({k: np.concatenate([p[k] for p in parts]) for k in parts[0]})

    return lambda weights: value_of_first(lambda: assess(weights), dict[str, float])
