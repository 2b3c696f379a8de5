"""Mixed-precision matrix products, and a scan that differentiates them in bulk.

Differentiating `lax.scan` adds a weight-sized outer product to each weight's gradient at every
step, which is bound by memory. `scan` instead stacks each product's inputs and output gradients,
and gets the weight's gradient from one large product after the backward loop. The stacks travel
as the cotangents of dummy scan inputs, the "slots", whose values are never read.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Carry = TypeVar("Carry")
Slot = tuple[Array, Array]  # a product's input and its output's gradient
Axes = Sequence[int]
Product = Callable[[Array, Array], Array]


def matmul(x: Float[Array, "*rows n"], w: Float[Array, "*groups n m"]) -> Float[Array, "*rows m"]:
    """`x @ w` with both operands in `w`'s type and a float32 result, backwards too.

    With groups, `x` starts with the same axes. Inside `scan`, `w` must be made outside the step.
    """
    return _current.get()(x.astype(jnp.float32), w)


def product(x: Float[Array, "*rows n"], w: Float[Array, "*groups n m"]) -> Float[Array, "*rows m"]:
    """`matmul` for a `w` that may change from one step of a `scan` to the next."""
    return _product(x.astype(jnp.float32), w)


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]], carry: Carry, xs: Any
) -> tuple[Carry, Any]:
    """`lax.scan` for steps that call `matmul`."""
    calls: list[tuple[Array, tuple[int, ...]]] = []

    def record(x: Array, w: Array) -> Array:
        calls.append((w, x.shape[:-1]))
        return _dot(x, w)

    with _using(record):
        jax.eval_shape(lambda c, x: step(c, jax.tree.map(lambda a: a[0], x)), carry, xs)
    length = len(jax.tree.leaves(xs)[0])
    slots = [_open_slots(w, (length, *rows)) for w, rows in calls]
    frozen = [jax.lax.stop_gradient(w) for w, _ in calls]
    transposed = [w.mT for w in frozen]

    def taped_step(carry: Carry, inputs: tuple[Any, list[Slot]]) -> tuple[Carry, Any]:
        pending = zip(frozen, transposed, inputs[1], strict=True)
        with _using(lambda x, _: _taped_product(x, *next(pending))):
            return step(carry, inputs[0])

    return jax.lax.scan(taped_step, carry, (xs, slots))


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


@jax.custom_vjp
def _taped_product(x: Array, w: Array, transposed: Array, slot: Slot) -> Array:
    return _dot(x, w)


def _taped_forward(x: Array, w: Array, transposed: Array, slot: Slot) -> tuple[Array, Slot]:
    return _dot(x, w), (for_stack(x, w.dtype), transposed)


def _taped_backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, None, None, Slot]:
    x, transposed = saved
    return _dot(g, transposed), None, None, (x, for_stack(g, transposed.dtype))


_taped_product.defvjp(_taped_forward, _taped_backward)


def _open_slots(w: Array, rows: tuple[int, ...]) -> Slot:
    """Slots for all steps, whose cotangents become `w`'s. `rows` starts with the time axis."""
    (*_, n, m), dtype, groups = w.shape, w.dtype, range(1, w.ndim - 1)

    def zeros(w: Array) -> Slot:
        return jnp.zeros((*rows, n), stack_type(dtype)), jnp.zeros((*rows, m), stack_type(dtype))

    def backward(saved: None, stacks: Slot) -> tuple[Array]:
        return (_weight_gradient(stacks[0].view(dtype), stacks[1].view(dtype), groups),)

    slots = jax.custom_vjp(zeros)
    slots.defvjp(lambda w: (zeros(w), None), backward)
    return slots(w)


_current: ContextVar[Product] = ContextVar("product", default=_product)


@contextmanager
def _using(chosen: Product) -> Iterator[None]:
    token = _current.set(chosen)
    try:
        yield
    finally:
        _current.reset(token)
