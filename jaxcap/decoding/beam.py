"""Batched beam search in one `while_loop`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcap.batch import END, PAD, START, UNKNOWN

State = Any  # a tree of [items, beams, ...]
# Logits need not be normalised: log-probabilities will do, and so will a model's raw output.
Step = Callable[[State, Int[Array, "items beams"]], tuple[Float[Array, "items beams words"], State]]


class Hypotheses(NamedTuple):
    """Captions, best first. A score of minus infinity marks an empty place."""

    tokens: Int[Array, "items beams time"]  # words, `END`, then `PAD`
    scores: Float[Array, "items beams"]


class _Loop(NamedTuple):
    t: Int[Array, ""]
    state: State
    last: Int[Array, "items beams"]
    live: Hypotheses  # scored by log-probability
    finished: Hypotheses  # scored with the length penalty


def beam_search(
    step: Step, state: State, *, max_length: int, length_penalty: float = 0.0
) -> Hypotheses:
    """Searches captions of 1 to `max_length` words, with as many beams as `state` has.

    A caption's score is its log-probability over `tokens ** length_penalty`, counting the end
    token. It may end where the end token is among the best `beams` continuations, which makes one
    beam greedy. An item stops once no live beam can beat its best finished caption, so its result
    does not depend on the batch.
    """
    items, beams = jax.tree.leaves(state)[0].shape[:2]
    limit = max_length + 1

    def unfinished(loop: _Loop) -> Array:
        return (loop.t < limit) & jnp.isfinite(loop.live.scores[:, 0]).any()

    def advance(loop: _Loop) -> _Loop:
        logits, state = step(loop.state, loop.last)
        scores, parents, words, ending = _continuations(logits, loop.live.scores)
        ending = jnp.where((ending >= scores[:, -1:]) | (loop.t == max_length), ending, -jnp.inf)
        ending = jnp.where(loop.t > 0, ending, -jnp.inf)
        now = jnp.arange(limit) == loop.t
        ended = Hypotheses(
            jnp.where(now, END, loop.live.tokens), ending / (loop.t + 1.0) ** length_penalty
        )
        finished = _best_of(loop.finished, ended)
        # A log-probability only falls, so the longest caption gives a live beam its best score.
        reachable = scores[:, :1] / limit**length_penalty
        done = finished.scores[:, :1] >= (reachable if beams > 1 else -jnp.finfo(jnp.float32).max)
        tokens, state = _reorder((loop.live.tokens, state), parents)
        live = Hypotheses(
            jnp.where(now, words[..., None], tokens), jnp.where(done, -jnp.inf, scores)
        )
        return _Loop(loop.t + 1, state, words, live, finished)

    nothing = Hypotheses(jnp.full((items, beams, limit), PAD), jnp.full((items, beams), -jnp.inf))
    one_beam = nothing._replace(scores=nothing.scores.at[:, 0].set(0.0))
    first = _Loop(jnp.int32(0), state, jnp.full((items, beams), START), one_beam, nothing)
    return jax.lax.while_loop(unfinished, advance, first).finished


def _continuations(
    logits: Float[Array, "items beams words"], so_far: Float[Array, "items beams"]
) -> tuple[Array, Array, Array, Array]:
    """The best words' total scores, parent beams and tokens; and each beam's total if it ends."""
    items, beams, size = logits.shape
    offset = so_far - jax.nn.logsumexp(logits, axis=-1)
    each = min(beams, size)
    words_only = jnp.where(jnp.arange(size) > UNKNOWN, logits, -jnp.inf)
    best, words = jax.lax.top_k(words_only.reshape(items * beams, size), each)
    totals = best.reshape(items, beams, each) + offset[..., None]
    scores, choice = jax.lax.top_k(totals.reshape(items, beams * each), beams)
    words = jnp.take_along_axis(words.reshape(items, beams * each), choice, axis=1)
    return scores, choice // each, words, logits[..., END] + offset


def _best_of(first: Hypotheses, second: Hypotheses) -> Hypotheses:
    both = jax.tree.map(lambda a, b: jnp.concatenate([a, b], axis=1), first, second)
    scores, choice = jax.lax.top_k(both.scores, first.scores.shape[1])
    return Hypotheses(_reorder(both.tokens, choice), scores)


def _reorder(tree: Any, beams: Int[Array, "items beams"]) -> Any:
    take = jax.vmap(lambda rows, chosen: rows.at[chosen].get(mode="promise_in_bounds"))
    return jax.tree.map(lambda x: take(x, beams), tree)
