"""The one host loop. Logs, validation and saves happen between windows of steps."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import jax
import numpy as np
from msgspec.structs import replace
from tqdm import tqdm

from jaxcap import checkpoints
from jaxcap.batch import PAD, Batch
from jaxcap.checkpoints import CheckpointWriter, Progress
from jaxcap.data.batches import Batches
from jaxcap.devices import Devices
from jaxcap.errors import UserError
from jaxcap.objectives.stage import Stage
from jaxcap.system import System
from jaxcap.training.log import Log
from jaxcap.training.material import Material
from jaxcap.training.step import Figures, Step, TrainState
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
        stages, saved = self.system.stages(), self.folder / "checkpoints"
        with CheckpointWriter(saved) as writer:
            progress = checkpoints.latest_progress(saved) or Progress()
            if progress.number:
                logger.info(
                    "Resuming after step %d of %s", progress.step, stages[progress.stage].name
                )
            with closing(Log(self.folder, progress)) as log:
                while not (progress.done and progress.stage == len(stages) - 1):
                    source = progress.chosen if progress.done else progress.number
                    weights = (
                        checkpoints.load_weights(saved, source) if source else initial_weights()
                    )
                    if progress.done:
                        progress = Progress(progress.stage + 1, offset=progress.number)
                    progress = self._run(stages[progress.stage], progress, weights, writer, log)
                    writer.wait()

    def judge(self, stage: Stage, held_out: Material) -> Judge:
        assert stage.assessment is not None
        return assessment_judge(self.system, stage, stage.assessment, held_out, self.devices)

    @cached_property
    def _caption_judge(self) -> Judge:
        assert self.validation is not None
        return caption_judge(self.system, self.validation, self.devices)

    def _length(self, stage: Stage, batches: Batches) -> int:
        train = self.system.config.train
        floor = 0 if stage.labels else math.ceil(train.min_steps * stage.epochs / train.epochs)
        return train.steps or max(batches.steps(stage.epochs), floor)

    def _run(
        self, stage: Stage, progress: Progress, weights: Weights, writer: CheckpointWriter, log: Log
    ) -> Progress:
        train = self.system.config.train
        batches = self.train.batches(self.system, stage, self.devices, progress.stage)
        total = self._length(stage, batches)
        step = Step(self.system.skeleton, stage, total, self.devices)
        state = step.initial(self.devices.replicate(weights))
        if progress.step:
            saved = self.folder / "checkpoints", progress.number, state.optimizers
            state = state._replace(
                optimizers=self.devices.replicate(checkpoints.load_optimizers(*saved))
            )
        judge = None
        if self.validation is not None:
            judge = self.judge(stage, self.validation) if stage.assessment else self._caption_judge
        shares = range(1, train.validations + 1) if judge else ()
        validations = {min(_whole_windows(total * i / train.validations), total) for i in shares}
        every = _whole_windows(train.checkpoint_every)
        stops = sorted({total, *validations, *range(every, total, every)})
        source = self.train.read(batches, range(progress.step, total))
        with tqdm(
            desc=stage.name, initial=progress.step, total=total, unit="step", disable=None
        ) as bar:
            for stop in (stop for stop in stops if stop > progress.step):
                windows = _Windows(step, state, self.train, source)
                for reached, figures in windows.run(progress.step, stop):
                    self._check(stage, reached, list(figures.values()))
                    bar.update(reached - progress.step)
                    bar.set_postfix(loss=f"{figures['loss']:.3f}", refresh=False)
                    progress = replace(progress, step=reached)
                    if reached < stop:
                        log.write(stage.name, progress, figures)
                state = windows.state
                # A copy, because the next step overwrites the device's arrays during the save.
                host = jax.tree.map(np.array, jax.device_get(state))
                self._check(stage, stop, jax.tree.leaves(host))
                if judge and stop in validations:
                    scores = judge(state.weights)
                    progress = self._rank(stage, progress, scores, bar)
                    figures |= {f"validation_{name}": score for name, score in scores.items()}
                log.write(stage.name, progress, figures)
                tired = not train.steps and progress.stale >= (train.patience or math.inf)
                progress = replace(progress, done=stop == total or tired, log_bytes=log.size)
                writer.save(progress, *host)
                if progress.done:
                    break
        return progress

    def _rank(
        self, stage: Stage, progress: Progress, scores: dict[str, float], bar: tqdm
    ) -> Progress:
        """A tie goes to the later checkpoint, but does not renew the patience."""
        metric = stage.assessment.metric if stage.assessment else "cider"
        score, best = scores[metric], progress.best_score
        with bar.external_write_mode():
            logger.info(
                "%s step %d: validation %s %.1f", stage.name, progress.step, metric, 100 * score
            )
        stale = 0 if best is None or score > best else progress.stale + 1
        if best is None or score >= best:
            progress = replace(progress, best=progress.number, best_score=score)
        return replace(progress, stale=stale)

    def _check(self, stage: Stage, step: int, values: list) -> None:
        if not all(np.isfinite(value).all() for value in values):
            raise UserError(
                f"the loss or the weights are not finite by step {step} of {stage.name}. "
                f"Any checkpoints in {self.folder} are from before that. Lower the learning rate "
                "or set the optimizer's clip_norm."
            )


@dataclass
class _Windows:
    step: Step
    state: TrainState
    material: Material
    source: Iterator[Batch]

    def run(self, start: int, stop: int) -> Iterator[tuple[int, dict[str, float]]]:
        """Each window's last step and mean figures, read a window late to keep the device busy."""
        edges = [*range(start, stop, WINDOW), stop]
        queued = itertools.starmap(self._queue, itertools.pairwise(edges))
        clock = time.perf_counter()
        for (end, captions, figures), _ in itertools.pairwise(itertools.chain(queued, [None])):
            values = jax.device_get(figures)
            means = {name: float(np.mean([v[name] for v in values])) for name in values[0]}
            then, clock = clock, time.perf_counter()
            yield end, means | {"captions_per_second": round(captions / (clock - then), 1)}

    def _queue(self, start: int, end: int) -> tuple[int, int, list[Figures]]:
        captions, window = 0, []
        for batch in itertools.islice(self.source, end - start):
            self.state, figures = self.step(self.state, batch, self.material.resident)
            captions += int((batch.targets[..., 0] != PAD).sum())
            window.append(figures)
        return end, captions, window
