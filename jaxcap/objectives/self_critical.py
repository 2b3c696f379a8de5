"""Self-critical sequence training (Rennie et al., 2017), with no trip to the host."""

import math
from collections.abc import Callable
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcap.batch import END, PAD, UNKNOWN, Batch
from jaxcap.captioner import Captioner, Memory, next_logits
from jaxcap.config import Config, DecodeConfig, SelfCriticalConfig
from jaxcap.decoding.sampling import sample
from jaxcap.layers.noise import fold
from jaxcap.layers.packing import Packing
from jaxcap.objectives.likelihood import cross_entropy, previous_words
from jaxcap.objectives.reward import cider_reward, reward_tables
from jaxcap.objectives.stage import Losses, Stage, Update

_HEADROOM = 1.15  # the room for samples' tokens, over the references' mean length
_WORTHWHILE_SHARE = 0.8  # of the padded tokens; above it, packing saves too little


def self_critical_stage(config: Config, trains: Callable[[str], bool]) -> Stage:
    own = config.train.self_critical
    loss = partial(self_critical_loss, config=own, max_length=config.text.max_length)
    update = Update(loss, own.optimizer, trains)
    return Stage(
        "self_critical",
        (update,),
        own.epochs,
        own.batch_size,
        by_item=True,
        must_improve=True,
        tables=reward_tables,
    )


def self_critical_loss(
    model: Captioner, batch: Batch, *, config: SelfCriticalConfig, max_length: int
) -> Losses:
    """There is no dropout, so that the gradient is that of the policy that drew the samples."""
    memory, k = model.encode(batch.features, None), config.samples
    rows = k + (config.baseline == "greedy")
    frozen, fixed = jax.lax.stop_gradient((model, memory))
    tokens, _ = sample(
        partial(next_logits, frozen, fixed),
        frozen.start(fixed, rows, max_length + 1),
        cast(Array, fold(batch.key, "samples")),
        DecodeConfig(
            method="sample", beam_size=rows, max_length=max_length, temperature=config.temperature
        ),
        greedy=jnp.arange(rows) == k if rows > k else None,
        force_end=False,
    )
    rewards = cider_reward(batch.tables, batch.items, tokens)
    own = rewards[:, :k]
    baseline = rewards[:, k:] if rows > k else (own.sum(1, keepdims=True) - own) / (k - 1)
    share = batch.rows[:, :1] / (k * batch.whole.rows[:, 0].sum())
    tokens, advantages = tokens[:, :k], (own - baseline) * share
    loss = partial(policy_loss, model, memory, tokens, advantages, config.temperature)
    packed = _packed_if_it_fits(loss, tokens, len(batch.real), len(batch.tables.usual))
    return packed, {"reward": (own * share).sum()}


def _packed_if_it_fits(
    loss: Callable[[Packing], Float[Array, ""]],
    tokens: Int[Array, "items k time"],
    shards: int,
    usual_length: int,
) -> Float[Array, ""]:
    """Skips the padding while samples are about as long as the references. No token is dropped."""
    padded, real = Packing(tokens.shape), (tokens != PAD).reshape(shards, -1)
    share = _HEADROOM * usual_length / tokens.shape[-1]
    if share > _WORTHWHILE_SHARE:
        return loss(padded)
    capacity = math.ceil(share * real.shape[1])
    places = jax.vmap(partial(jnp.flatnonzero, size=capacity, fill_value=real.shape[1]))(real)
    # Without the checkpoint, the usual branch would write zeros for all that the rare one saves.
    return jax.lax.cond(
        real.sum(-1).max() <= capacity,
        lambda: loss(Packing(tokens.shape, places)),
        jax.checkpoint(lambda: loss(padded)),
    )


def policy_loss(
    model: Captioner,
    memory: Memory,
    tokens: Int[Array, "items k time"],
    advantages: Float[Array, "items k"],
    temperature: float,
    packing: Packing,
) -> Float[Array, ""]:
    """Minus the samples' log-probabilities, each times its advantage."""
    logits = model.logits(model.unroll_packed(memory, previous_words(model, tokens), packing, None))
    words, times = jnp.arange(logits.shape[-1]), packing.pack(jnp.indices(tokens.shape)[2])
    drawable = (words > UNKNOWN) | ((words == END) & (times[..., None] > 0))
    logits = jnp.where(drawable, logits / temperature, -1e30)
    losses = cross_entropy(logits, packing.pack(tokens), 0.0)
    return jnp.where(tokens == PAD, 0, packing.unpack(losses) * advantages[..., None]).sum()
