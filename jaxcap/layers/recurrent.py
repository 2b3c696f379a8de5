"""LSTM and GRU layers.

Each layer keeps its input projection apart from its step, so that a whole sequence is projected
in one product and only the recurrent product stays in the loop. Sequences are time-major.
"""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxcap.layers.linear import Dense, Init
from jaxcap.layers.matmul import scan
from jaxcap.layers.packing import Packing

Tree = TypeVar("Tree")
RECURRENT_GAIN = 3**-0.5  # uniform within 1 / sqrt(width)


class LSTMState(NamedTuple):
    hidden: Float[Array, "*rows width"]
    cell: Float[Array, "*rows width"]

    @staticmethod
    def zeros(*shape: int) -> "LSTMState":
        return LSTMState(jnp.zeros(shape), jnp.zeros(shape))


def lstm_bias(width: int) -> Float[np.ndarray, " gates"]:
    """Biases for the input, forget, candidate and output gates that start by remembering."""
    return np.repeat([0.0, 1.0, 0.0, 0.0], width)


def lstm_update(state: LSTMState, gates: Float[Array, "*rows gates"]) -> LSTMState:
    """The LSTM's equations, given the four gates' summed inputs."""
    i, f, g, o = jnp.split(gates, 4, axis=-1)
    cell = jax.nn.sigmoid(f) * state.cell + jax.nn.sigmoid(i) * jnp.tanh(g)
    return LSTMState(jax.nn.sigmoid(o) * jnp.tanh(cell), cell)


def for_each_caption(tree: Tree, k: int) -> Tree:
    """Turns `[items, ...]` into `[items, k, ...]`."""
    return jax.tree.map(lambda x: jnp.repeat(x[:, None], k, axis=1), tree)


def _run_lstm(
    recurrent: Dense,
    state: LSTMState,
    projected: Array,
    mask: Array | None,
    packing: Packing | None = None,
) -> tuple[LSTMState, Array]:
    def step(state: LSTMState, inputs: tuple[Array, Array | None]) -> tuple[LSTMState, Array]:
        gates, real = inputs
        new = lstm_update(state, gates + recurrent(state.hidden))
        if real is not None:
            new = jax.tree.map(lambda a, b: jnp.where(real[..., None], a, b), new, state)
        return new, new.hidden

    return scan(step, state, (projected, mask), packing)


class LSTM(nnx.Module):
    def __init__(self, inputs: int, width: int, init: Init) -> None:
        self.width = width
        self.project = Dense(inputs, 4 * width, init, bias=lstm_bias(width))
        self.recurrent = Dense(width, 4 * width, init, bias=None, gain=RECURRENT_GAIN)

    def step(self, state: LSTMState, projected: Float[Array, "*rows gates"]) -> LSTMState:
        return lstm_update(state, projected + self.recurrent(state.hidden))

    def run(
        self,
        projected: Float[Array, "time *rows gates"],
        state: LSTMState | None = None,
        mask: Bool[Array, "time *rows"] | None = None,
        packing: Packing | None = None,
    ) -> tuple[LSTMState, Float[Array, "time *rows width"]]:
        """The last state and every output. A masked step leaves the state as it was.

        `packing` is as in `scan`.
        """
        state = state or LSTMState.zeros(*projected.shape[1:-1], self.width)
        return _run_lstm(self.recurrent, state, projected, mask, packing)


class BiLSTM(nnx.Module):
    """Both directions advance in one loop, as a grouped product."""

    def __init__(self, inputs: int, width: int, init: Init) -> None:
        self.width = width
        self.project = Dense(inputs, 8 * width, init, bias=np.tile(lstm_bias(width), 2))
        self.recurrent = Dense(width, 4 * width, init, bias=None, gain=RECURRENT_GAIN, groups=(2,))

    def __call__(
        self, x: Float[Array, "items time inputs"], mask: Bool[Array, "items time"]
    ) -> Float[Array, "items time 2*width"]:
        ahead, back = jnp.split(self.project(x.swapaxes(0, 1)), 2, axis=-1)
        _, outputs = _run_lstm(
            self.recurrent,
            LSTMState.zeros(2, x.shape[0], self.width),
            jnp.stack([ahead, back[::-1]], axis=1),
            jnp.stack([mask.T, mask.T[::-1]], axis=1),
        )
        return jnp.concatenate([outputs[:, 0], outputs[::-1, 1]], axis=-1).swapaxes(0, 1)


class GRU(nnx.Module):
    """The reset gate acts after the recurrent product, so one product serves all three gates."""

    def __init__(self, inputs: int, width: int, init: Init) -> None:
        self.width = width
        self.project = Dense(inputs, 3 * width, init)
        self.recurrent = Dense(width, 3 * width, init, bias=None, gain=RECURRENT_GAIN)

    def step(
        self, hidden: Float[Array, "*rows width"] | None, projected: Float[Array, "*rows gates"]
    ) -> Float[Array, "*rows width"]:
        """`hidden` is None for the zero state, which needs no product."""
        reset, update, candidate = jnp.split(projected, 3, axis=-1)
        if hidden is None:
            return jax.nn.sigmoid(-update) * jnp.tanh(candidate)
        from_reset, from_update, from_candidate = jnp.split(self.recurrent(hidden), 3, axis=-1)
        candidate = jnp.tanh(candidate + jax.nn.sigmoid(reset + from_reset) * from_candidate)
        return candidate + jax.nn.sigmoid(update + from_update) * (hidden - candidate)

    def run(
        self, projected: Float[Array, "time *rows gates"], packing: Packing | None = None
    ) -> Float[Array, "time *rows width"]:
        """Every output, from the zero state. `packing` is as in `scan`."""

        def step(hidden: Array, gates: Array) -> tuple[Array, Array]:
            hidden = self.step(hidden, gates)
            return hidden, hidden

        return scan(step, jnp.zeros((*projected.shape[1:-1], self.width)), projected, packing)[1]
