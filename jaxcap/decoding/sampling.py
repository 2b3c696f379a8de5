"""Draws captions word by word, in one `while_loop`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxcap.batch import END, PAD, START
from jaxcap.config import DecodeConfig
from jaxcap.decoding.rules import Hypotheses, Logits, State, Step, without_repeats, words_only
from jaxcap.layers.noise import categorical, fold


class _Loop(NamedTuple):
    t: Int[Array, ""]
    state: State
    last: Int[Array, "items k"]
    drawn: Hypotheses  # scored by log-probability


def sample(
    step: Step,
    state: State,
    key: UInt32[Array, " items"],
    decode: DecodeConfig,
    *,
    greedy: Bool[Array, " k"] | None = None,
    force_end: bool = True,
) -> Hypotheses:
    """`decode.beam_size` independent captions for each item, scored as in beam search.

    Rows marked `greedy` take the likeliest word. Without `force_end`, a caption that reaches the
    length limit has one more word in place of the end token.
    """
    assert decode.max_length
    shape, limit = (key.shape[0], decode.beam_size), decode.max_length + 1

    def unfinished(loop: _Loop) -> Array:
        return (loop.t < limit) & ((loop.last != END) & (loop.last != PAD)).any()

    def advance(loop: _Loop) -> _Loop:
        logits, state = step(loop.state, loop.last)
        allowed = without_repeats(logits, loop.drawn.tokens, loop.t, decode.no_repeat_ngram)
        tokens = jnp.arange(logits.shape[-1])
        ending = (tokens == END) & (loop.t >= decode.min_length)
        allowed = jnp.where(ending, logits, words_only(allowed, tokens))
        words = categorical(fold(key, loop.t), truncated(allowed / decode.temperature, decode))
        if greedy is not None:
            words = jnp.where(greedy, allowed.argmax(-1), words)
        if force_end:
            words = jnp.where(loop.t == decode.max_length, END, words)
        # Special tokens come up only when the rules leave no word at all.
        words = jnp.where(words < END, END, words)
        words = jnp.where((loop.last == END) | (loop.last == PAD), PAD, words)
        chance = jnp.take_along_axis(logits, words[..., None], -1)[..., 0]
        gain = jnp.where(words == PAD, 0, chance - jax.nn.logsumexp(logits, axis=-1))
        drawn = Hypotheses(loop.drawn.tokens.at[..., loop.t].set(words), loop.drawn.scores + gain)
        return _Loop(loop.t + 1, state, words, drawn)

    nothing = Hypotheses(jnp.full((*shape, limit), PAD), jnp.zeros(shape))
    first = _Loop(jnp.int32(0), state, jnp.full(shape, START), nothing)
    tokens, scores = jax.lax.while_loop(unfinished, advance, first).drawn
    return Hypotheses(tokens, scores / (tokens != PAD).sum(-1) ** decode.length_penalty)


def truncated(logits: Logits, decode: DecodeConfig) -> Logits:
    """Keeps the `top_k` likeliest words, and of those the fewest that hold `top_p` of the mass."""
    if decode.top_k is None and decode.top_p == 1:
        return logits
    size = logits.shape[-1]
    best = jax.lax.top_k(logits.reshape(-1, size), min(decode.top_k or size, size))[0]
    chances = jax.nn.softmax(best)
    kept: Float[Array, "rows k"] = jnp.where(
        chances.cumsum(-1) - chances < decode.top_p, best, jnp.inf
    )
    return jnp.where(logits >= kept.min(-1).reshape(*logits.shape[:-1], 1), logits, -jnp.inf)
