"""Moves between padded captions and their real tokens alone."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Shaped


class Packing(NamedTuple):
    """Each shard packs its own rows, so that no token crosses between devices."""

    shape: tuple[int, ...]  # items, k, time
    real: Int[Array, "shards capacity"] | None = None  # as in `Batch`; None keeps every position

    def pack(self, x: Shaped[Array, "items k time *rest"]) -> Shaped[Array, "shards tokens *rest"]:
        """Filler is zero."""
        if self.real is None:
            return x.reshape(self.shape[0], -1, *x.shape[3:])
        return _move(x.reshape(len(self.real), -1, *x.shape[3:]), self.real, self._places())

    def unpack(self, x: Shaped[Array, "shards tokens *rest"]) -> Shaped[Array, "items k time *r"]:
        """Padding is zero."""
        spread = x if self.real is None else _move(x, self._places(), self.real)
        return spread.reshape(*self.shape, *x.shape[2:])

    def apply(
        self, f: Callable[[Array], Array], x: Shaped[Array, "items k time n"]
    ) -> Shaped[Array, "items k time m"]:
        """`f`, which treats each token alone, on the real tokens. Padding may be anything."""
        return f(x) if self.real is None else self.unpack(f(self.pack(x)))

    def _places(self) -> Int[Array, "shards positions"]:
        """The inverse of `real`."""
        assert self.real is not None
        (shards, capacity), (items, k, time) = self.real.shape, self.shape
        nowhere = jnp.full(items * k * time // shards, capacity)
        return jax.vmap(lambda real: nowhere.at[real].set(jnp.arange(capacity), mode="drop"))(
            self.real
        )


def take_rows(x: Array, rows: Int[Array, " rows"], axis: int = 0) -> Array:
    """A row that is out of range is zero."""
    return jnp.take(x, rows, axis=axis, mode="fill", fill_value=0)


_take = jax.vmap(take_rows)


@jax.custom_vjp
def _move(x: Array, rows: Array, inverse: Array) -> Array:
    """A gather whose gradient is a gather too, where autodiff would scatter."""
    return _take(x, rows)


_move.defvjp(
    lambda x, rows, inverse: (_take(x, rows), inverse),
    lambda inverse, g: (_take(g, inverse), None, None),
)
