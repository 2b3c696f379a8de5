"""What all ways of decoding share: the step function, the result, and which words may follow."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcap.batch import END, UNKNOWN, Unordered

State = Any  # a tree of [items, beams, ...], and of `Unordered` parts
Logits = Float[Array, "items beams words"]
# Logits need not be normalised: log-probabilities will do, and so will a model's raw output.
Step = Callable[[State, Int[Array, "items beams"]], tuple[Logits, State]]

_BLOCK = 64  # words


class Hypotheses(NamedTuple):
    """Captions and their scores. A score of minus infinity marks an empty place."""

    tokens: Int[Array, "items beams time"]  # words, `END`, then `PAD`
    scores: Float[Array, "items beams"]

    def best(self, count: int, ranks: Float[Array, "items beams"] | None = None) -> "Hypotheses":
        """The `count` with the highest scores, or with the highest `ranks` as their scores."""
        scores, choice = jax.lax.top_k(self.scores if ranks is None else ranks, count)
        return Hypotheses(reorder(self.tokens, choice), scores)

    def distinct(self) -> "Hypotheses":
        """Empties the place of each caption that an earlier place holds too."""
        same = (self.tokens[:, :, None] == self.tokens[:, None]).all(-1)
        repeated = jnp.tril(same & jnp.isfinite(self.scores)[:, None], -1).any(-1)
        return self._replace(scores=jnp.where(repeated, -jnp.inf, self.scores))


def reorder(tree: Any, beams: Int[Array, "items beams"]) -> Any:
    take = jax.vmap(lambda rows, chosen: rows.at[chosen].get(mode="promise_in_bounds"))
    return jax.tree.map(
        lambda x: x if _is_unordered(x) else take(x, beams), tree, is_leaf=_is_unordered
    )


def _is_unordered(node: Any) -> bool:
    return isinstance(node, Unordered)


def words_only(logits: Float[Array, "*rows n"], tokens: Int[Array, "*#rows n"]) -> Array:
    """Rules out the special ones among the `tokens` that the logits are for."""
    return jnp.where(tokens > UNKNOWN, logits, -jnp.inf)


def likeliest_words(
    logits: Float[Array, "rows words"], count: int
) -> tuple[Float[Array, "rows count"], Int[Array, "rows count"]]:
    """`top_k` of `words_only`, ranking only the blocks of words with the highest maxima.

    One more block than `count` is needed, because a special token may be the first one's maximum.
    """
    rows, vocabulary = logits.shape
    tokens = jnp.broadcast_to(jnp.arange(vocabulary), logits.shape)
    if (blocks := vocabulary // _BLOCK) > 2 * count:
        whole = blocks * _BLOCK
        maxima = logits[:, :whole].reshape(rows, blocks, _BLOCK).max(-1)
        starts = jnp.sort(jax.lax.top_k(maxima, count + 1)[1]) * _BLOCK
        block = jax.vmap(partial(jax.lax.dynamic_slice_in_dim, slice_size=_BLOCK), (None, 0))
        chosen = jax.vmap(block)(logits, starts), starts[..., None] + jnp.arange(_BLOCK)
        logits, tokens = (
            jnp.concatenate([part.reshape(rows, -1), rest[:, whole:]], axis=1)
            for part, rest in zip(chosen, (logits, tokens), strict=True)
        )
    best, places = jax.lax.top_k(words_only(logits, tokens), count)
    return best, jnp.take_along_axis(tokens, places, axis=1)


def without_repeats(
    logits: Logits, tokens: Int[Array, "items beams time"], t: Int[Array, ""], size: int
) -> Logits:
    """Rules out any word at `t` that would repeat `size` words in a row, and perhaps `END`."""
    if not size:
        return logits
    places = jnp.arange(tokens.shape[-1])
    repeats = jnp.broadcast_to((places >= size - 1) & (places < t), tokens.shape)
    for back in range(1, min(size, len(places))):
        latest = jnp.take(tokens, t - back, axis=-1, mode="clip")
        repeats &= jnp.roll(tokens, back, axis=-1) == latest[..., None]
    ban = jax.vmap(jax.vmap(lambda row, words: row.at[words].set(-jnp.inf)))
    return ban(logits, jnp.where(repeats, tokens, END))
