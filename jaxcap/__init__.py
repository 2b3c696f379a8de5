"""Video and image captioning in JAX. Importing this package imports nothing heavy."""

from pathlib import Path
from typing import TYPE_CHECKING

from jaxcap.errors import UserError
from jaxcap.score import score

if TYPE_CHECKING:
    from jaxcap.inference.model import Model

__all__ = ["UserError", "load", "score"]


def load(path: str | Path, *overrides: str) -> "Model":
    """Opens a run folder or an export for captioning. An override is like `decode.beam_size=3`."""
    from jaxcap.inference.model import Model
    from jaxcap.inference.trained import load_trained

    return Model(load_trained(path, overrides, check_backbones=True))
