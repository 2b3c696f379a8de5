"""Multi-label tagging: which words count as tags, the loss, and the scores."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from jaxcap.batch import UNKNOWN, Batch
from jaxcap.objectives.stage import ItemTokens

# Function words, which say nothing about what is shown.
STOP_WORDS = frozenset(
    """a about above across after against all along also am among an and another any are around as
    at away be been before behind being below beside between both but by can could did do does
    doing down during each for from get gets getting had has have having he her here hers him
    himself herself his how i if in inside into is it its itself me my near next no not of off on
    onto or other others our out over s she so some something such than that the their them then
    there these they this those through to too toward towards under up upon us very was we were
    what when where which while who whom why will with without would you your""".split()  # noqa: SIM905
)


def frequent_tags(words: Sequence[str], count: int) -> list[str]:
    """The first `count` content words of a vocabulary, which is sorted by frequency."""
    content = (w for w in words[UNKNOWN + 1 :] if w[0].isalnum() and w not in STOP_WORDS)
    return list(content)[:count]


def tag_labels(tags: Sequence[int], items: ItemTokens) -> Bool[np.ndarray, "items tags"]:
    """An item has a tag if any of its captions has the word."""
    wanted = np.asarray(tags)
    return np.stack([np.isin(wanted, tokens, kind="table") for tokens in items])


def tag_loss(logits: Float[Array, "items tags"], batch: Batch) -> Float[Array, ""]:
    losses = optax.sigmoid_binary_cross_entropy(logits, batch.labels.astype(jnp.float32))
    return (losses.mean(-1, keepdims=True) * batch.rows).sum() / batch.whole.rows.sum()


def tag_scores(outputs: dict[str, np.ndarray]) -> dict[str, float]:
    """Accuracy at a threshold of one half, and the mean average precision of the tags present."""
    logits, labels = outputs["logits"], outputs["labels"].astype(bool)
    ranked = np.take_along_axis(labels, np.argsort(-logits, axis=0, kind="stable"), axis=0)
    precision = ranked.cumsum(0) / np.arange(1, len(ranked) + 1)[:, None]
    present = labels.any(0)
    average = (precision * ranked).sum(0)[present] / labels.sum(0)[present]
    return {
        "tag_accuracy": float(((logits > 0) == labels).mean()),
        "tag_map": float(average.mean()) if present.any() else 0.0,
    }
