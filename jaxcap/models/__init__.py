"""One module for each system, found by its name.

A module has `Config` (its settings), `Model(config, inputs, init)` (a `Captioner`) and, unless it
trains on likelihood alone, `stages(config, train)`. A `Config` that names files has `resolved()`,
which returns it with their content in their place.
"""

import importlib
import pkgutil
from types import ModuleType

from jaxcap.errors import UserError, listing


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def find(name: str) -> ModuleType:
    """One of `names()`, or a user's module by its dotted path."""
    path = f"{__name__}.{name}" if name in names() else name
    if "." not in path.strip(".") or path.startswith("."):
        raise UserError(
            f"model.name: there is no model {name!r}. Choose from {listing(names())}, "
            "or give your own module's dotted path, such as my_project.my_model."
        )
    try:
        module = importlib.import_module(path)
    except ModuleNotFoundError as error:
        raise UserError(f"model.name: cannot import {name!r}: {error}") from error
    if not (hasattr(module, "Config") and hasattr(module, "Model")):
        raise UserError(f"model.name: {name!r} must define `Config` and `Model`.")
    return module
