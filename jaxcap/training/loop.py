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

import jax
import numpy as np
from msgspec.structs import replace
from tqdm import tqdm

from jaxcap import checkpoints
from jaxcap.batch import PAD, Batch, Features
from jaxcap.checkpoints import CheckpointWriter, Progress
from jaxcap.data.batches import Batches
from jaxcap.devices import Devices
from jaxcap.errors import UserError
from jaxcap.objectives.stage import Stage
from jaxcap.system import System
from jaxcap.training.log import Log
from jaxcap.training.material import Material
from jaxcap.training.step import Step, TrainState
from jaxcap.training.validation import Judge, assessment_judge, caption_judge
from jaxcap.weights import Weights

WINDOW = 10  # steps that are queued on the device before the host looks at any of them
logger = logging.getLogger(__name__)


def _whole_windows(steps: float) -> int:
    return math.ceil(steps / WINDOW) * WINDOW


@dataclass
class Trainer:
    system: System
    folder: Path
    devices: Devices
    train: Material
    validation: Material | None  # without it, a stage's last checkpoint is its best

    def fit(self, initial_weights: Callable[[], Weights]) -> None:
        """Runs whatever is left of the stages."""
        stages, progress = (
            self.system.stages(),
            checkpoints.latest_progress(self._saved) or Progress(),
        )
        if progress.number:
            logger.info("Resuming after step %d of %s", progress.step, stages[progress.stage].name)
        with CheckpointWriter(self._saved) as writer, closing(Log(self.folder, progress)) as log:
            while not (progress.done and progress.stage == len(stages) - 1):
                number = progress.chosen if progress.done else progress.number
                weights = (
                    checkpoints.load_weights(self._saved, number) if number else initial_weights()
                )
                if progress.done:
                    progress = Progress(progress.stage + 1, offset=progress.number)
                progress = self._run(stages[progress.stage], progress, weights, writer, log)
                writer.wait()

    @property
    def _saved(self) -> Path:
        return self.folder / "checkpoints"

    def _judge(self, stage: Stage) -> Judge | None:
        if self.validation is None:
            return None
        if stage.assessment is None:
            return self._caption_judge
        return assessment_judge(self.system, stage, self.validation, self.devices)

    @cached_property
    def _caption_judge(self) -> Judge:
        assert self.validation is not None
        return caption_judge(self.system, self.validation, self.devices)

    def _length(self, stage: Stage, batches: Batches) -> int:
        train = self.system.config.train
        floor = 0 if stage.labels else math.ceil(train.min_steps * stage.epochs / train.epochs)
        return train.steps or max(batches.steps(stage.epochs), floor)

    def _first_state(self, step: Step, progress: Progress, weights: Weights) -> TrainState:
        state = step.initial(self.devices.replicate(weights))
        if not progress.step:
            return state
        saved = checkpoints.load_optimizers(self._saved, progress.number, state.optimizers)
        return state._replace(optimizers=self.devices.replicate(saved))

    def _run(
        self, stage: Stage, progress: Progress, weights: Weights, writer: CheckpointWriter, log: Log
    ) -> Progress:
        train, judge = self.system.config.train, self._judge(stage)
        batches = self.train.batches(self.system, stage, self.devices, progress.stage)
        total = self._length(stage, batches)
        step = Step(self.system.skeleton, stage, total, self.devices)
        state = self._first_state(step, progress, weights)
        shares = range(1, train.validations + 1)
        validations = {min(_whole_windows(total * i / train.validations), total) for i in shares}
        source = self.train.read(batches, range(progress.step, total))
        with tqdm(None, stage.name, total, initial=progress.step, unit="step", disable=None) as bar:
            while not progress.done:
                count = min(WINDOW, total - progress.step)
                window = itertools.islice(source, count)
                state, figures = _run_window(step, state, window, self.train.resident)
                progress = replace(progress, step=progress.step + count)
                self._check(stage, progress, figures)
                bar.set_postfix(loss=f"{figures['loss']:.3f}", refresh=False)
                bar.update(count)
                due = progress.step % _whole_windows(train.checkpoint_every) == 0
                if not (due or progress.step in validations):
                    log.write(stage.name, progress, figures)
                    continue
                # A copy, because the next step overwrites the device's arrays during the save.
                host = jax.tree.map(np.array, jax.device_get(state))
                self._check(stage, progress, host)
                if judge and progress.step in validations:
                    scores = judge(state.weights)
                    progress = _ranked(stage, progress, scores)
                    figures |= {f"validation_{name}": score for name, score in scores.items()}
                log.write(stage.name, progress, figures)
                tired = not train.steps and progress.stale >= (train.patience or math.inf)
                progress = replace(
                    progress, done=progress.step == total or tired, log_bytes=log.size
                )
                writer.save(progress, *host)
        return progress

    def _check(self, stage: Stage, progress: Progress, tree: object) -> None:
        if not all(np.isfinite(value).all() for value in jax.tree.leaves(tree)):
            raise UserError(
                f"the loss or the weights are not finite by step {progress.step} of {stage.name}. "
                f"Any checkpoints in {self.folder} are from before that. Lower the learning rate "
                "or set the optimizer's clip_norm."
            )


def _run_window(
    step: Step, state: TrainState, batches: Iterable[Batch], resident: Features
) -> tuple[TrainState, dict[str, float]]:
    """Queues all the steps, and only then waits for their mean figures."""
    start, captions, queued = time.perf_counter(), 0, []
    for batch in batches:
        state, figures = step(state, batch, resident)
        captions += int((batch.targets[..., 0] != PAD).sum())
        queued.append(figures)
    values = jax.device_get(queued)
    means = {name: float(np.mean([step[name] for step in values])) for name in values[0]}
    return state, means | {
        "captions_per_second": round(captions / (time.perf_counter() - start), 2)
    }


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
