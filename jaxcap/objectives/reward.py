"""CIDEr-D against the training captions, from tables that stay on the device.

The end token counts as a word, so a caption that stops mid-phrase matches fewer n-grams.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxcap.batch import END, PAD, Array
from jaxcap.data.corpus import Captions
from jaxcap.decoding.cider import Sentences, Weights, shifted, similarities
from jaxcap.metrics.ngrams import ORDERS


class Level(NamedTuple):
    """The n-grams of one order that two or more items have, sorted by prefix and last word.

    A last entry stands for all others. `first` has a place for each entry of the level before.
    """

    first: Int[Array, " prefixes+1"]  # where each prefix's entries start
    words: Int[Array, " entries"]
    idf: Float[Array, " entries"]


class Tables(NamedTuple):
    levels: list[Level]
    tokens: Int[Array, " tokens"]  # every caption and its end token, back to back
    starts: Int[Array, " captions+1"]
    norms: Float[Array, "orders captions"]
    first_caption: Int[Array, " items+1"]
    grid: Int[Array, "most_captions longest 0"]  # holds only its shape
    usual: Int[Array, "mean_length 0"]  # likewise


def reward_tables(captions: Captions) -> Tables:
    """Words outside the vocabulary stay distinct, as they are for the scorer."""
    lengths, items = captions.lengths + 1, len(captions.counts)
    tokens = np.insert(captions.spelled, captions.starts[1:], END).astype(np.int64)
    starts = np.concatenate([[0], lengths.cumsum()])
    caption = np.repeat(np.arange(len(lengths)), lengths)
    owner, base = np.repeat(np.arange(items), captions.counts), tokens.max() + 1
    at, prefix = np.arange(len(tokens)), np.zeros(len(tokens), np.int64)
    levels, norms, prefixes = [], [], np.zeros(1, np.int64)
    for n in range(ORDERS):
        fits = at + n < starts[caption[at] + 1]
        at = at[fits]
        grams, prefix = np.unique(prefix[fits] * base + tokens[at + n], return_inverse=True)
        pairs, counts = np.unique(prefix * len(lengths) + caption[at], return_counts=True)
        gram, sentence = np.divmod(pairs, len(lengths))
        new_item = np.diff(gram * items + owner[sentence], prepend=-1) != 0
        documents = np.bincount(gram[new_item], minlength=len(grams))
        idf = np.log(items / documents)
        norms.append(np.sqrt(np.bincount(sentence, (counts * idf[gram]) ** 2, len(lengths))))
        shared = np.flatnonzero(documents > 1)
        first = np.searchsorted(grams[shared] // base, prefixes)
        levels.append(
            Level(
                np.append(first, [len(shared)] * 2).astype(np.int32),
                np.append(grams[shared] % base, -1).astype(np.int32),
                np.append(idf[shared], np.log(items)).astype(np.float32),
            )
        )
        prefixes = shared
    return Tables(
        levels,
        tokens.astype(np.int32),
        starts.astype(np.int32),
        np.stack(norms).astype(np.float32),
        np.concatenate([[0], captions.counts.cumsum()]).astype(np.int32),
        np.zeros((captions.counts.max(), lengths.max(), 0), np.int32),
        np.zeros((math.ceil(lengths.mean()), 0), np.int32),
    )


def cider_reward(
    tables: Tables, items: Int[Array, " items"], candidates: Sentences
) -> Float[Array, "items k"]:
    most, longest, _ = tables.grid.shape
    captions = tables.first_caption[items, None] + jnp.arange(most)
    real = captions < tables.first_caption[items + 1, None]
    captions = jnp.where(real, captions, 0)
    places = tables.starts[captions][..., None] + jnp.arange(longest)
    inside = real[..., None] & (places < tables.starts[captions + 1][..., None])
    references = jnp.where(inside, tables.tokens[places], PAD)
    each = similarities(candidates, _idf(tables, candidates), references, tables.norms[:, captions])
    return each.sum(-1) / real.sum(-1, keepdims=True)


def _idf(tables: Tables, candidates: Sentences) -> Weights:
    """Walks down the levels, with a binary search among each prefix's entries."""
    entry, found = jnp.zeros_like(candidates), []
    rounds = math.ceil(math.log2(len(tables.levels[0].words) + 1))
    for n, level in enumerate(tables.levels):
        word, end = shifted(candidates, n), level.first[entry + 1]

        def halve(
            _: Array, span: tuple[Array, Array], level: Level = level, word: Array = word
        ) -> tuple[Array, Array]:
            low, high = span
            middle = (low + high) // 2
            later = (low < high) & (level.words[middle] < word)
            return jnp.where(later, middle + 1, low), jnp.where(later, high, middle)

        low, _ = jax.lax.fori_loop(0, rounds, halve, (level.first[entry], end), unroll=4)
        entry = jnp.where((low < end) & (level.words[low] == word), low, len(level.words) - 1)
        found.append(level.idf[entry])
    return jnp.stack(found)
