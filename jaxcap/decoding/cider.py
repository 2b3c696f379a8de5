"""CIDEr-D between token arrays, on the device. `PAD` follows each sentence.

Every array of n-grams has an entry for each order and each position that an n-gram starts at.
"""

from collections.abc import Iterator

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcap.batch import PAD
from jaxcap.metrics.ngrams import CIDER_SIGMA, ORDERS

Sentences = Int[Array, "items k time"]
Weights = Float[Array, "orders items k time"]  # each n-gram's inverse document frequency


def shifted(x: Array, steps: int, axis: int = -1) -> Array:
    """What lies `steps` further along the axis, and zero past its end."""
    padding = [(0, 0)] * x.ndim
    padding[axis] = (0, steps)
    return jnp.pad(x, padding)[(*[slice(None)] * (axis % x.ndim), slice(steps, None))]


def _counts(a: Int[Array, "*rows t"], b: Int[Array, "*rows s"]) -> Float[Array, "orders *rows t"]:
    """How often each of `a`'s n-grams occurs in `b`."""

    def by_order() -> Iterator[Array]:
        same = jnp.ones((), bool)
        for n in range(ORDERS):
            ours, theirs = shifted(a, n)[..., None], shifted(b, n)[..., None, :]
            same &= (ours == theirs) & (ours != PAD)
            yield same.sum(-1, dtype=jnp.float32)

    return jnp.stack(list(by_order()))


def norms(sentences: Sentences, idf: Weights) -> Float[Array, "orders items k"]:
    """The lengths of the sentences' tf-idf vectors."""
    return jnp.sqrt((_counts(sentences, sentences) * idf**2).sum(-1))


def similarities(
    candidates: Sentences,
    idf: Weights,
    references: Int[Array, "items references length"],
    reference_norms: Float[Array, "orders items references"],
) -> Float[Array, "items k references"]:
    """Each candidate's CIDEr-D against each single reference. An empty reference gives 0."""
    own = _counts(candidates, candidates)[:, :, :, None]
    theirs = _counts(candidates[:, :, None], references[:, None])
    # An n-gram that the candidate repeats has that many positions, which share its term.
    terms = jnp.minimum(own, theirs) * theirs * idf[:, :, :, None] ** 2 / jnp.maximum(own, 1)
    scale = norms(candidates, idf)[..., None] * reference_norms[:, :, None]
    cosine = terms.sum(-1) / jnp.where(scale == 0, 1, scale)
    gap = (candidates != PAD).sum(-1)[..., None] - (references != PAD).sum(-1)[:, None]
    return 10 * cosine.mean(0) * jnp.exp(-(gap**2) / (2 * CIDER_SIGMA**2))
