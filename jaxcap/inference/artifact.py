"""Encoding and beam search as a `jax.export` program, which runs without jaxcap or Flax."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcap.batch import Masked
from jaxcap.devices import Devices
from jaxcap.inference.search import Search
from jaxcap.system import System
from jaxcap.weights import Weights

PLATFORMS = ("cpu", "cuda")


def serialize_search(system: System, weights: Weights) -> bytes:
    """`(weights, {stream: (values, mask)}) -> (tokens, scores)`, for any number of items.

    The weights are an argument, so only their shapes are used here.
    """
    search = Search(system, system.config.decode, Devices())

    def program(
        weights: Weights, streams: dict[str, tuple[Array, Array]]
    ) -> tuple[Int[Array, "items beams time"], Float[Array, "items beams"]]:
        found = search.hypotheses(weights, {name: Masked(*pair) for name, pair in streams.items()})
        return found.tokens, found.scores

    (items,) = jax.export.symbolic_shape("items")
    streams = {
        name: (
            jax.ShapeDtypeStruct(
                (items, stream.length, *system.shapes[name]),
                np.uint8 if stream.output == "pixels" else np.float32,
            ),
            jax.ShapeDtypeStruct((items, stream.length), np.bool_),
        )
        for name, stream in system.config.streams.items()
    }
    shapes = {name: jax.ShapeDtypeStruct(w.shape, w.dtype) for name, w in weights.items()}
    with _without_source_paths():
        exported = jax.export.export(jax.jit(program), platforms=PLATFORMS)(shapes, streams)
    return bytes(exported.serialize())


@contextmanager
def _without_source_paths() -> Iterator[None]:
    """JAX would otherwise record the path of every Python file on each operation's stack."""
    setting = "jax_traceback_in_locations_limit"
    limit = jax.config.values[setting]
    jax.config.update(setting, 0)
    try:
        yield
    finally:
        jax.config.update(setting, limit)
