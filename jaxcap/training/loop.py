"""The one host loop. Logs, validation and saves happen between windows of steps."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from msgspec.structs import replace
from tqdm import tqdm

from jaxcap import cluster
from jaxcap.batch import Batch
from jaxcap.checkpoints import Progress
from jaxcap.data.batches import Batches
from jaxcap.devices import Devices, memory_cure
from jaxcap.errors import Stopped, UserError
from jaxcap.objectives.stage import Stage
from jaxcap.system import System
from jaxcap.training.archive import Archive
from jaxcap.training.material import Material
from jaxcap.training.step import Resident, Step, TrainState
from jaxcap.training.validation import Judge, assessment_judge, caption_judge
from jaxcap.weights import Weights, weights_of

WINDOW = 10  # steps that are queued on the device before the host looks at any of them
logger = logging.getLogger(__name__)
_blend = jax.jit(optax.incremental_update)


def _whole_windows(steps: float) -> int:
    return math.ceil(steps / WINDOW) * WINDOW


class _State(NamedTuple):
    train: TrainState
    average: Weights  # empty unless the run averages its weights

    def stored(self) -> tuple[Weights, Any]:
        """The weights that are judged and used, and the rest of what resuming needs."""
        weights, optimizers = self.train
        return (self.average, (optimizers, weights)) if self.average else (weights, optimizers)


@dataclass
class Trainer:
    system: System
    folder: Path
    devices: Devices
    train: Material
    validation: Material | None  # without it, a stage's last checkpoint is its best

    def fit(self, initial_weights: Callable[[], Weights]) -> Weights:
        """Runs whatever is left of the stages, and returns the last one's best weights."""
        stages = self.system.stages()
        with (
            cluster.stop_requests() as stop_request,
            closing(Archive(self.folder, lambda: weights_of(self.system.build(None)))) as archive,
            memory_cure("Raise train.accumulate, or lower train.batch_size."),
        ):
            if (progress := archive.resumed).number:
                name = stages[progress.stage].name
                logger.info("Resuming after step %d of %s", progress.step, name)
            while True:
                number = progress.chosen if progress.done else progress.number
                weights = archive.weights(number, initial_weights)
                if progress.done and progress.stage == len(stages) - 1:
                    break
                if progress.done:
                    progress = _entering(stages[progress.stage + 1], progress)
                progress = self._run(
                    stages[progress.stage], progress, weights, archive, stop_request
                )
            if stop := stop_request():
                raise Stopped(stop)
        return weights

    def _judge(self, stage: Stage) -> Judge | None:
        if self.validation is None:
            return None
        if stage.assessment is None:
            return self._caption_judge
        return assessment_judge(self.system, stage, self.validation)

    @cached_property
    def _caption_judge(self) -> Judge:
        assert self.validation is not None
        return caption_judge(self.system, self.validation)

    def _length(self, stage: Stage, batches: Batches) -> int:
        train = self.system.config.train
        floor = 0 if stage.by_item else math.ceil(train.min_steps * stage.epochs / train.epochs)
        return train.steps or max(batches.steps(stage.epochs), floor)

    def _first_state(
        self, step: Step, progress: Progress, weights: Weights, archive: Archive
    ) -> _State:
        put, averages = self.devices.replicate, self.system.config.train.averaging
        # The average is a copy, because a step's own weights are donated.
        average = put(jax.tree.map(np.array, weights)) if averages else {}
        state = _State(step.initial(put(weights)), average)
        if not progress.step:
            return state
        saved = put(archive.optimizers(progress.number, state.stored()[1]))
        train = (
            TrainState(saved[1], saved[0]) if averages else TrainState(state.train.weights, saved)
        )
        return _State(train, average)

    def _run(
        self,
        stage: Stage,
        progress: Progress,
        weights: Weights,
        archive: Archive,
        stop_request: Callable[[], int],
    ) -> Progress:
        train, judge = self.system.config.train, self._judge(stage)
        batches = self.train.batches(self.system, stage, self.devices, progress.stage)
        total = self._length(stage, batches)
        step = Step(self.system.skeleton, stage, total, self.devices, train.accumulate)
        state = self._first_state(step, progress, weights, archive)
        tables = stage.tables and self.devices.replicate(stage.tables(self.train.captions))
        resident = Resident(self.train.resident, tables)
        shares = range(1, train.validations + 1)
        validations = {min(_whole_windows(total * i / train.validations), total) for i in shares}
        source = self.train.read(batches, range(progress.step, total))
        hidden = None if cluster.is_first() else True
        with tqdm(
            None, stage.name, total, initial=progress.step, unit="step", disable=hidden
        ) as bar:
            while not progress.done:
                count = min(WINDOW, total - progress.step)
                progress = replace(progress, step=progress.step + count)
                window = itertools.islice(source, count)
                trained, figures = self._window(step, state.train, window, resident)
                # A plain mean at first, and an exponential one once that spans enough steps.
                rate = min(1.0, count / (min(progress.step, train.averaging * total) or count))
                state = _State(
                    trained, state.average and _blend(trained.weights, state.average, rate)
                )
                self._check(stage, progress, figures)
                bar.set_postfix(loss=f"{figures['loss']:.3f}", refresh=False)
                bar.update(count)
                stop = stop_request()
                due = progress.step % _whole_windows(train.checkpoint_every) == 0
                if not (stop or due or progress.step in validations):
                    archive.log(stage.name, progress, figures)
                    continue
                # A copy, because the next step overwrites the device's arrays during the save.
                host = jax.tree.map(np.array, jax.device_get(state.stored()))
                self._check(stage, progress, host)
                if judge and progress.step in validations:
                    scores = judge(host[0])
                    progress = _ranked(stage, progress, scores)
                    figures |= {f"validation_{name}": score for name, score in scores.items()}
                archive.log(stage.name, progress, figures)
                tired = not train.steps and progress.stale >= (train.patience or math.inf)
                progress = replace(progress, done=progress.step == total or tired)
                archive.save(progress, *host)
                if stop:
                    raise Stopped(stop)
        return progress

    def _window(
        self, step: Step, state: TrainState, batches: Iterable[Batch], resident: Resident
    ) -> tuple[TrainState, dict[str, float]]:
        """Queues all the steps, and only then waits for their mean figures."""
        start, captions, queued = time.perf_counter(), 0, []
        for batch in batches:
            state, figures = step(state, self.devices.assemble(batch), resident)
            captions += int(batch.rows.sum())
            queued.append(figures)
        values = jax.device_get(queued)
        means = {name: float(np.mean([step[name] for step in values])) for name in values[0]}
        rate = sum(cluster.exchange(captions, int)) / (time.perf_counter() - start)
        return state, means | {"captions_per_second": round(rate, 2)}

    def _check(self, stage: Stage, progress: Progress, tree: object) -> None:
        if not all(np.isfinite(value).all() for value in jax.tree.leaves(tree)):
            raise UserError(
                f"the loss or the weights are not finite by step {progress.step} of {stage.name}. "
                f"Any checkpoints in {self.folder} are from before that. Lower the learning rate "
                "or set the optimizer's clip_norm."
            )


def _entering(stage: Stage, before: Progress) -> Progress:
    start = Progress(before.stage + 1, offset=before.number)
    if stage.must_improve:
        return replace(start, best=before.best, best_score=before.best_score)
    return start


def _ranked(stage: Stage, progress: Progress, scores: dict[str, float]) -> Progress:
    """A tie goes to the later checkpoint, but does not renew the patience."""
    metric = stage.assessment.metric if stage.assessment else "cider"
    score, best = scores[metric], progress.best_score
    with tqdm.external_write_mode():
        logger.info(
            "%s step %d: validation %s %.1f", stage.name, progress.step, metric, 100 * score
        )
    stale = 0 if best is None or score > best else progress.stale + 1
    if best is None or score >= best:
        progress = replace(progress, best=progress.number, best_score=score)
    return replace(progress, stale=stale)
