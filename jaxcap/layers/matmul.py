"""Mixed-precision matrix products, and a scan that differentiates them in bulk.

Differentiating `lax.scan` adds a weight-sized outer product to each weight's gradient at every
step, which is bound by memory. `scan` instead stacks each product's inputs and output gradients,
and gets the weight's gradient from one large product after the backward loop. The stacks travel
as the cotangents of dummy scan inputs, the "slots", whose values are never read.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcap.layers.live_rows import LANES, LiveRows
from jaxcap.layers.packing import Packing

Carry = TypeVar("Carry")
Slot = tuple[Array, Array]  # a product's input and its output's gradient
Axes = Sequence[int]
Product = Callable[[Array, Array], Array]

_LARGE_MATRIX = 2**16  # values; below it, a product costs less than rearranging its rows
_FEW = range(6, 65)  # rows


def matmul(x: Float[Array, "*rows n"], w: Float[Array, "*groups n m"]) -> Float[Array, "*rows m"]:
    """`x @ w` with both operands in `w`'s type and a float32 result, backwards too.

    With groups, `x` starts with the same axes. Inside `scan`, `w` must be made outside the step.
    """
    return _current.get()(x.astype(jnp.float32), w)


def product(x: Float[Array, "*rows n"], w: Float[Array, "*groups n m"]) -> Float[Array, "*rows m"]:
    """`matmul` for a `w` that may change from one step of a `scan` to the next."""
    return _product(x.astype(jnp.float32), w)


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]],
    carry: Carry,
    xs: Any,
    packing: Packing | None = None,
) -> tuple[Carry, Any]:
    """`lax.scan` for steps that call `matmul`.

    With a `packing`, products on `[items, k]` rows may skip captions that have ended. So no
    caption may read another's row, and outputs at the padding must go unused.
    """
    calls: list[tuple[Array, tuple[int, ...]]] = []

    def record(x: Array, w: Array) -> Array:
        calls.append((w, x.shape[:-1]))
        return _dot(x, w)

    with _using(record):
        jax.eval_shape(lambda c, x: step(c, jax.tree.map(lambda a: a[0], x)), carry, xs)
    length, live = len(jax.tree.leaves(xs)[0]), LiveRows.of(packing)
    factors, slots = [], []
    for w, rows in calls:
        skips = packing and _is_large(w) and rows[w.ndim - 2 :] == packing.shape[:2]
        frozen = jax.lax.stop_gradient(w)
        factors.append(_Factor(frozen, frozen.mT, live if skips else None))
        slots.append(_open_slots(w, (length, *rows), factors[-1].live))

    def taped_step(carry: Carry, inputs: tuple[Any, list[Slot], Array]) -> tuple[Carry, Any]:
        pending = zip(factors, inputs[1], strict=True)
        with _using(lambda x, _: _taped_product(x, *next(pending), inputs[2])):
            return step(carry, inputs[0])

    return jax.lax.scan(taped_step, carry, (xs, slots, jnp.arange(length)))


def _contract(a: Array, b: Array, axes: tuple[Axes, Axes], groups: tuple[Axes, Axes]) -> Array:
    # Without HIGHEST, a GPU would round float32 operands to TensorFloat-32.
    precision = jax.lax.Precision.HIGHEST if b.dtype == jnp.float32 else None
    return jax.lax.dot_general(a.astype(b.dtype), b, (axes, groups), precision, jnp.float32)


def _dot(x: Array, w: Array) -> Array:
    groups = range(w.ndim - 2)
    return _contract(x, w, ([x.ndim - 1], [w.ndim - 2]), (groups, groups))


def _weight_gradient(x: Array, g: Array, groups: Axes) -> Array:
    rows = [axis for axis in range(x.ndim - 1) if axis not in groups]
    return _contract(x, g.astype(x.dtype), (rows, rows), (groups, groups)).astype(x.dtype)


@jax.custom_vjp
def _product(x: Array, w: Array) -> Array:
    return _dot(x, w)


def _product_backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, w = saved
    return _dot(g, w.mT), _weight_gradient(x, g, range(w.ndim - 2))


_product.defvjp(lambda x, w: (_dot(x, w), (x.astype(w.dtype), w)), _product_backward)


def stack_type(dtype: jnp.dtype) -> jnp.dtype:
    """On a CPU, bfloat16 is stacked as the float16 with the same bits.

    XLA would otherwise convert the whole stack to float32 and back at every step.
    """
    disguise = dtype == jnp.bfloat16 and jax.default_backend() == "cpu"
    return jnp.dtype(jnp.float16) if disguise else dtype


def for_stack(x: Array, dtype: jnp.dtype) -> Array:
    return x.astype(dtype).view(stack_type(dtype))


def _is_large(w: Array) -> bool:
    return w.shape[-2] * w.shape[-1] >= _LARGE_MATRIX


class _Factor(NamedTuple):
    """A matrix that every step of a scan multiplies by."""

    w: Array
    transposed: Array
    live: LiveRows | None

    def times(self, x: Array, t: Array) -> Array:
        return self.live.apply(self._times, x, t) if self.live else self._times(x)

    def _times(self, x: Array) -> Array:
        """A CPU repacks the right operand at every call, so a few rows go there instead of `w`."""
        flat = x.reshape(*self.w.shape[:-2], -1, x.shape[-1])
        *groups, rows, _ = flat.shape
        if jax.default_backend() != "cpu" or not (_is_large(self.w) and rows in _FEW):
            return _dot(x, self.w)
        columns = jnp.pad(flat, [*[(0, 0)] * len(groups), (0, -rows % LANES), (0, 0)]).mT
        keep = jax.lax.optimization_barrier  # or XLA would swap the operands back
        y = keep(_dot(keep(self.transposed), keep(columns.astype(self.w.dtype))))
        return y[..., :rows].mT.reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _taped_product(x: Array, factor: _Factor, slot: Slot, t: Array) -> Array:
    return factor.times(x, t)


def _taped_forward(x: Array, factor: _Factor, slot: Slot, t: Array) -> tuple[Array, Any]:
    back = _Factor(factor.transposed, factor.w, factor.live)
    return factor.times(x, t), (for_stack(x, factor.w.dtype), back, t)


def _taped_backward(
    saved: tuple[Array, _Factor, Array], g: Array
) -> tuple[Array, None, Slot, None]:
    x, back, t = saved
    return back.times(g, t), None, (x, for_stack(g, back.w.dtype)), None


_taped_product.defvjp(_taped_forward, _taped_backward)


def _open_slots(w: Array, rows: tuple[int, ...], live: LiveRows | None) -> Slot:
    """Slots for all steps, whose cotangents become `w`'s. `rows` starts with the time axis."""
    (*groups, n, m), dtype = w.shape, w.dtype

    def zeros(w: Array, live: LiveRows | None) -> Slot:
        return jnp.zeros((*rows, n), stack_type(dtype)), jnp.zeros((*rows, m), stack_type(dtype))

    def backward(live: LiveRows | None, stacks: Slot) -> tuple[Array, None]:
        x, g = ((live.pack(stack) if live else stack).view(dtype) for stack in stacks)
        first = 0 if live else 1
        return _weight_gradient(x, g, range(first, first + len(groups))), None

    slots = jax.custom_vjp(zeros)
    slots.defvjp(lambda w, live: (zeros(w, live), live), backward)
    return slots(w, live)


_current: ContextVar[Product] = ContextVar("product", default=_product)


@contextmanager
def _using(chosen: Product) -> Iterator[None]:
    token = _current.set(chosen)
    try:
        yield
    finally:
        _current.reset(token)
