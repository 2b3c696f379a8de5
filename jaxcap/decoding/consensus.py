"""Minimum Bayes risk: the candidate that agrees most with all the candidates."""

import jax.numpy as jnp
import numpy as np

from jaxcap.batch import UNKNOWN
from jaxcap.decoding.cider import norms, shifted, similarities
from jaxcap.decoding.rules import Hypotheses
from jaxcap.metrics.ngrams import ORDERS

# A trained model keeps no document frequencies, but its vocabulary is sorted by frequency. By
# Zipf's law, a word's inverse document frequency grows with the logarithm of its rank.
_COMMON_RANKS = 4
_RAREST = np.log(1000)


def by_consensus(found: Hypotheses) -> Hypotheses:
    """Rescores each candidate by its mean CIDEr-D against them all, and sorts the distinct ones."""
    real, tokens = jnp.isfinite(found.scores), found.tokens
    rarity = jnp.log1p(jnp.maximum(tokens - UNKNOWN - 1, 0) / _COMMON_RANKS)
    idf = jnp.minimum(jnp.stack([shifted(rarity, n) for n in range(ORDERS)]).cumsum(0), _RAREST)
    agreement = similarities(tokens, idf, tokens, norms(tokens, idf))
    scores = jnp.where(real, agreement.mean(-1, where=real[:, None]), -jnp.inf)
    return Hypotheses(tokens, scores).distinct().best(scores.shape[1])
