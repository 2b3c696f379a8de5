"""A model as a flat dictionary of arrays, which is how it is trained, saved and exported."""

from typing import Any

import jax.numpy as jnp
from flax import nnx

from jaxcap.captioner import Captioner
from jaxcap.layers.linear import Kernel

Weights = dict[str, Any]  # "encoder/project/kernel" -> array


def _variables(model: nnx.Module) -> dict[str, tuple[tuple[Any, ...], nnx.Variable]]:
    flat = nnx.to_flat_state(nnx.state(model))
    return {"/".join(map(str, path)): (path, variable) for path, variable in flat}


def weights_of(model: nnx.Module) -> Weights:
    return {name: variable.get_value() for name, (_, variable) in _variables(model).items()}


class Skeleton:
    """A model without its weights. Split once, so that plain `jax.jit` sees only arrays."""

    def __init__(self, model: Captioner, precision: str) -> None:
        self._graph = nnx.graphdef(model)
        self._kinds = {name: (path, type(v)) for name, (path, v) in _variables(model).items()}
        self._dtype = jnp.dtype(precision)
        self.parameters = [
            name for name, (_, kind) in self._kinds.items() if issubclass(kind, nnx.Param)
        ]

    def __call__(self, weights: Weights) -> Captioner:
        """The model with these weights, its kernels cast to the run's precision."""
        flat = [
            (path, kind(jnp.asarray(weights[name], self._dtype if kind is Kernel else None)))
            for name, (path, kind) in self._kinds.items()
        ]
        model = nnx.merge(self._graph, nnx.from_flat_state(flat))
        model.cast_table(self._dtype)
        return model
