"""Batched beam search in one `while_loop`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcap.batch import END, PAD, START
from jaxcap.config import DecodeConfig
from jaxcap.decoding.rules import Hypotheses, State, Step, likeliest_words, reorder, without_repeats


class _Loop(NamedTuple):
    t: Int[Array, ""]
    state: State
    last: Int[Array, "items beams"]
    live: Hypotheses  # scored by log-probability
    finished: Hypotheses  # scored with the length penalty, best first in each group


def beam_search(step: Step, state: State, items: int, decode: DecodeConfig) -> Hypotheses:
    """Searches with `decode.beam_size` beams, and gives as many places, best first.

    A caption's score is its log-probability over `tokens ** length_penalty`, counting the end
    token. It may end where the end token is among its group's best continuations, which makes one
    beam greedy. An item stops once no live beam can enter its `n_best`, so its result does not
    depend on the batch.
    """
    assert decode.max_length
    beams, groups, limit = decode.beam_size, decode.groups, decode.max_length + 1
    size = beams // groups
    wanted = size if decode.consensus else math.ceil(decode.n_best / groups)

    def by_group(x: Array) -> Array:
        return x.reshape(items * groups, size, *x.shape[2:])

    def unfinished(loop: _Loop) -> Array:
        return (loop.t < limit) & jnp.isfinite(loop.live.scores).any()

    def advance(loop: _Loop) -> _Loop:
        logits, state = step(loop.state, loop.last)
        offset = loop.live.scores - jax.nn.logsumexp(logits, axis=-1)
        allowed = without_repeats(logits, loop.live.tokens, loop.t, decode.no_repeat_ngram)
        scores, parents, words = _continuations(allowed, offset, decode)
        scores, ending = by_group(scores), by_group(logits[..., END] + offset)
        ends = (ending >= scores.min(-1, keepdims=True)) | (loop.t == decode.max_length)
        ending = jnp.where(ends & (loop.t >= decode.min_length), ending, -jnp.inf)
        now = jnp.arange(limit) == loop.t
        ended = Hypotheses(
            by_group(jnp.where(now, END, loop.live.tokens)),
            ending / (loop.t + 1.0) ** decode.length_penalty,
        )
        both = jax.tree.map(lambda a, b: jnp.concatenate([a, b], axis=1), loop.finished, ended)
        finished = both.best(size)
        # A log-probability only falls, so the longest caption gives a live beam its best score.
        reachable = scores.max(-1, keepdims=True) / limit**decode.length_penalty
        bar = reachable if size > 1 else -jnp.finfo(jnp.float32).max
        scores = jnp.where(finished.scores[:, wanted - 1 : wanted] >= bar, -jnp.inf, scores)
        tokens, state = reorder((loop.live.tokens, state), parents)
        live = Hypotheses(jnp.where(now, words[..., None], tokens), scores.reshape(items, beams))
        return _Loop(loop.t + 1, state, words, live, finished)

    nothing = Hypotheses(jnp.full((items, beams, limit), PAD), jnp.full((items, beams), -jnp.inf))
    one_beam = nothing._replace(scores=nothing.scores.at[:, ::size].set(0.0))
    start = jnp.full((items, beams), START)
    first = _Loop(jnp.int32(0), state, start, one_beam, jax.tree.map(by_group, nothing))
    tokens, scores = jax.lax.while_loop(unfinished, advance, first).finished
    if groups == 1:
        return Hypotheses(tokens, scores)
    scores = jnp.where(jnp.arange(size) < wanted, scores, -jnp.inf)
    merged = Hypotheses(tokens.reshape(items, beams, limit), scores.reshape(items, beams))
    return merged.distinct().best(beams)


def _continuations(
    logits: Float[Array, "items beams words"],
    offset: Float[Array, "items beams"],
    decode: DecodeConfig,
) -> tuple[Array, Array, Array]:
    """The next beams' total scores, parents and words.

    A group ranks a word lower by `diversity` for each beam of an earlier group that takes it now
    (Vijayakumar et al., 2018). The penalty does not enter the scores.
    """
    items, beams, vocabulary = logits.shape
    each, size = min(beams, vocabulary), beams // decode.groups
    best, words = likeliest_words(logits.reshape(items * beams, vocabulary), each)
    totals = best.reshape(items, beams, each) + offset[..., None]
    totals, words = (x.reshape(items, decode.groups, size * each) for x in (totals, words))
    chosen: list[tuple[Array, Array, Array]] = []
    for group in range(decode.groups):
        ranks = totals[:, group]
        for scores, _, taken in chosen:
            same = (words[:, group, :, None] == taken[:, None]) & jnp.isfinite(scores)[:, None]
            ranks -= decode.diversity * same.sum(-1)
        choice = jax.lax.top_k(ranks, size)[1]
        scores, taken = reorder((totals[:, group], words[:, group]), choice)
        chosen.append((scores, group * size + choice // each, taken))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *chosen)
