"""Which captions of a batch are still being read at each step, so that a CPU skips the others."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcap.layers.packing import Packing, take_rows

_EIGHTHS = (1, 2, 3, 4, 6, 8)  # of the rows, for which a product is compiled
LANES = 8  # products are fastest on whole vector registers of rows


class LiveRows(NamedTuple):
    """A row is one caption. Arrays may have axes of groups before `[items, k]`."""

    order: Int[Array, " rows"]  # the longest caption first
    places: Int[Array, " rows"]  # the inverse of `order`
    counts: Int[Array, " time"]
    tokens: Int[Array, " capacity"]  # the real ones' flat places in `[time, rows]`, then filler

    @staticmethod
    def of(packing: Packing | None) -> "LiveRows | None":
        """None where skipping does not pay: a GPU waits for the host at every branch."""
        if packing is None or packing.real is None:
            return None
        if jax.default_backend() != "cpu" or len(packing.real) > 1:
            return None
        items, k, time = packing.shape
        row, t = jnp.divmod(packing.real[0], time)
        lengths = jnp.zeros(items * k, jnp.int32).at[row].max(t + 1, mode="drop")
        order = jnp.argsort(-lengths)
        counts = (lengths > jnp.arange(time)[:, None]).sum(-1)
        tokens = jnp.where(row < items * k, t, time) * items * k + row
        return LiveRows(order, jnp.argsort(order), counts, tokens)

    def apply(
        self, f: Callable[[Array], Array], x: Float[Array, "*groups items k n"], t: Int[Array, ""]
    ) -> Float[Array, "*groups items k m"]:
        """`f` on the rows that are live at step `t`. Any of the others may come back as zeros."""
        rows = len(self.order)
        rounded = (-(-rows * n // (8 * LANES)) * LANES for n in _EIGHTHS)
        sizes = sorted({min(size, rows) for size in rounded})

        def longest(size: int, x: Array) -> Array:
            if size == rows:
                return f(x)
            return take_rows(f(take_rows(x, self.order[:size], -2)), self.places, -2)

        branch = (self.counts[t] > jnp.array(sizes)).sum()
        flat = x.reshape(*x.shape[:-3], rows, -1)
        y = jax.lax.switch(branch, [partial(longest, size) for size in sizes], flat)
        return y.reshape(*x.shape[:-1], -1)

    def pack(
        self, stack: Float[Array, "time *groups items k n"]
    ) -> Float[Array, "*groups capacity n"]:
        """Filler is zero."""
        flat = jnp.moveaxis(stack, 0, -4).reshape(*stack.shape[1:-3], -1, stack.shape[-1])
        return take_rows(flat, self.tokens, -2)
