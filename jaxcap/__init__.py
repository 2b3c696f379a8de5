"""Video and image captioning in JAX. Importing this package imports nothing heavy."""

from jaxcap.errors import UserError
from jaxcap.score import score

__all__ = ["UserError", "score"]
