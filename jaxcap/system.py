"""A run's model and stages, built from its settings."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import msgspec

from jaxcap import models
from jaxcap.captioner import Captioner, Inputs
from jaxcap.config import Config
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.layers.linear import Init
from jaxcap.layers.precision import resolve_precision
from jaxcap.objectives.likelihood import likelihood
from jaxcap.objectives.self_critical import self_critical_stage
from jaxcap.objectives.stage import Stage, captioning_stage
from jaxcap.weights import Skeleton


@dataclass(frozen=True)
class System:
    """All that is needed, besides weights, to turn features into captions."""

    config: Config
    vocabulary: Vocabulary
    shapes: dict[str, tuple[int, ...]]  # of one token of each stream

    def build(self, seed: int | None) -> Captioner:
        """A new model. Without a seed its weights are placeholders."""
        module, own = self._model()
        inputs = Inputs(self.vocabulary.words, self.config.streams, self.shapes)
        return module.Model(own, inputs, Init(seed))

    @cached_property
    def skeleton(self) -> Skeleton:
        return Skeleton(self.build(None), resolve_precision(self.config.train.precision))

    def stages(self) -> list[Stage]:
        (module, own), train = self._model(), self.config.train
        if hasattr(module, "stages"):
            stages = module.stages(own, train)
        else:
            loss = partial(likelihood, smoothing=train.label_smoothing)
            stages = [captioning_stage("captioner", loss, train)]
        if not train.self_critical.epochs:
            return stages
        captioner = next(stage for stage in stages if stage.assessment is None)
        last = self_critical_stage(self.config, captioner.updates[0].trains)
        return [*stages, last] if train.epochs else [last]

    def _model(self) -> tuple[Any, Any]:
        settings = dict(self.config.model)
        module = models.find(settings.pop("name"))
        return module, msgspec.convert(settings, module.Config)
