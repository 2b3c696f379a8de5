"""A trained model, read from a run folder."""

from dataclasses import dataclass
from pathlib import Path

from jaxcap.run import Run
from jaxcap.system import System
from jaxcap.weights import Weights


@dataclass(frozen=True)
class Trained:
    system: System
    weights: Weights  # on the host
    sources: dict[str, str]  # what each stream was extracted with


def load_trained(path: str | Path) -> Trained:
    run = Run.open(path)
    return Trained(run.system(), run.best_weights()[0], run.record.sources)
