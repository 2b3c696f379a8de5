"""Video and image captioning in JAX. Importing this package imports nothing heavy."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcap.errors import UserError
from jaxcap.score import score

if TYPE_CHECKING:
    from jaxcap.inference.model import Model

__all__ = ["UserError", "load", "score"]


def load(path: str | Path | Sequence[str | Path], *overrides: str) -> "Model":
    """Opens a run folder or an export for captioning, or several as an ensemble.

    An override is like `decode.beam_size=3`.
    """
    from jaxcap.inference.model import load_model

    return load_model([path] if isinstance(path, str | Path) else path, overrides)
