"""One training step, as a pure function."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxcap.batch import DIVIDED, Batch, Features
from jaxcap.config import OptimizerConfig
from jaxcap.devices import Devices
from jaxcap.objectives.stage import Losses, Stage, Update
from jaxcap.weights import Skeleton, Weights

Figures = dict[str, Float[Array, ""]]


class TrainState(NamedTuple):
    weights: Weights
    optimizers: tuple[optax.OptState, ...]  # one for each of the stage's updates


class Resident(NamedTuple):
    """What stays on every device for a whole stage."""

    features: Features  # all items', or none if they come with each batch
    tables: Any = None


def schedule(config: OptimizerConfig, steps: int) -> optax.Schedule:
    rate, warmup = config.learning_rate, int(config.warmup * steps)
    main = {
        "constant": optax.constant_schedule(rate),
        "cosine": optax.cosine_decay_schedule(rate, steps - warmup),
        "halving": optax.exponential_decay(rate, config.halve_every, 0.5, staircase=True),
    }[config.schedule]
    if not warmup:
        return main
    return optax.join_schedules(
        [optax.linear_schedule(rate / warmup, rate, warmup), main], [warmup]
    )


def optimizer(config: OptimizerConfig, steps: int) -> optax.GradientTransformation:
    """Weight decay is decoupled, and acts on matrices only."""
    parts = [optax.clip_by_global_norm(config.clip_norm)] if config.clip_norm else []
    adam = config.name == "adam"
    parts.append(optax.scale_by_adam(config.momentum) if adam else optax.trace(config.momentum))
    if config.weight_decay:
        matrices = lambda weights: jax.tree.map(lambda w: w.ndim > 1, weights)  # noqa: E731
        parts.append(optax.add_decayed_weights(config.weight_decay, matrices))
    return optax.chain(*parts, optax.scale_by_learning_rate(schedule(config, steps)))


def with_resident(batch: Batch, resident: Resident) -> Batch:
    """Adds the stage's tables, and gathers the batch's features if they stay on the device."""
    gathered = jax.tree.map(
        lambda x: x.at[batch.items].get(mode="promise_in_bounds"), resident.features
    )
    return batch._replace(features=batch.features | gathered, tables=resident.tables)


def accumulated(work: Callable[[Batch], Any], batch: Batch, passes: int, devices: int) -> Any:
    """The sum of `work` over parts of the batch. Each device cuts its own rows."""
    if passes == 1:
        return work(batch)

    def cut(x: Array) -> Array:
        by_pass = x.reshape(devices, passes, -1, *x.shape[1:]).swapaxes(0, 1)
        return jax.lax.collapse(by_pass, 1, 3)

    def one(rows: dict[str, Any]) -> Any:
        return work(batch._replace(**rows, part_of=batch))

    parts = jax.tree.map(cut, {name: getattr(batch, name) for name in ("features", *DIVIDED)})
    shapes = jax.eval_shape(one, jax.tree.map(lambda x: x[0], parts))
    zeros = jax.tree.map(jnp.zeros_like, shapes)
    return jax.lax.scan(lambda sums, rows: (optax.tree.add(sums, one(rows)), None), zeros, parts)[0]


class Step:
    """A stage's updates, compiled. The state passed to a call is donated."""

    def __init__(
        self, skeleton: Skeleton, stage: Stage, steps: int, devices: Devices, passes: int = 1
    ) -> None:
        self._skeleton, self._updates = skeleton, stage.updates
        self._passes, self._devices = passes, devices.count
        self._optimizers = [optimizer(update.optimizer, steps) for update in stage.updates]
        self._initial = jax.jit(self._initial_optimizers, out_shardings=devices.everywhere)
        self._compiled = jax.jit(
            self._advance,
            in_shardings=(devices.everywhere, devices.batch, devices.everywhere),
            out_shardings=devices.everywhere,
            donate_argnums=0,
        )

    def initial(self, weights: Weights) -> TrainState:
        return TrainState(weights, self._initial(weights))

    def __call__(
        self, state: TrainState, batch: Batch, resident: Resident
    ) -> tuple[TrainState, Figures]:
        """`loss` among the figures is the first update's."""
        return self._compiled(state, batch, resident)

    def _trained(self, update: Update, weights: Weights) -> Weights:
        return {name: weights[name] for name in self._skeleton.parameters if update.trains(name)}

    def _initial_optimizers(self, weights: Weights) -> tuple[optax.OptState, ...]:
        pairs = zip(self._updates, self._optimizers, strict=True)
        return tuple(rule.init(self._trained(update, weights)) for update, rule in pairs)

    def _advance(
        self, state: TrainState, batch: Batch, resident: Resident
    ) -> tuple[TrainState, Figures]:
        weights, memories, figures = state.weights, [], Figures()

        def losses(trained: Weights, rest: Weights, update: Update, part: Batch) -> Losses:
            return update.objective(self._skeleton(rest | trained), with_resident(part, resident))

        for update, rule, memory in zip(
            self._updates, self._optimizers, state.optimizers, strict=True
        ):
            trained = self._trained(update, weights)
            work = partial(jax.value_and_grad(losses, has_aux=True), trained, weights, update)
            (loss, own), gradients = accumulated(work, batch, self._passes, self._devices)
            changes, memory = rule.update(gradients, memory, trained)
            weights = weights | optax.apply_updates(trained, changes)
            memories.append(memory)
            figures = {"loss": loss} | own | figures
        return TrainState(weights, tuple(memories)), figures
