"""What a model attended to while it wrote its captions, and the tags that it predicted."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcap.batch import PAD, START, Features
from jaxcap.captioner import State
from jaxcap.data.corpus import Part
from jaxcap.models import eolm_an, mrnet
from jaxcap.system import System
from jaxcap.weights import Weights

TAGS = 8


class Explanation(NamedTuple):
    attention: dict[str, Float[np.ndarray, "words tokens"]]  # by stream, over its real tokens
    tags: list[tuple[str, float]]


def aligned_streams(system: System) -> dict[str, str]:
    """Streams whose attention is over another stream's tokens, and that stream."""
    # EOLM-AN's object module gives one vector for each frame, not for each object.
    return {"objects": "appearance"} if isinstance(system.build(None), eolm_an.Model) else {}


def explain(
    system: System,
    weights: Weights,
    part: Part,
    items: Sequence[int],
    captions: Sequence[Sequence[str]],
) -> Iterator[Explanation]:
    """Forces the words of each item's caption through the model, one `step` at a time.

    A word's attention is that of the step that predicted it, which read the word before.
    """
    if not items:
        return
    size = min(len(items), system.config.decode.batch_size)
    inputs = np.full((len(items), max(1, *map(len, captions))), PAD, np.int32)
    for row, words in enumerate(captions):
        inputs[row, : len(words)] = [START, *system.vocabulary.encode(words)][:-1]
    force, aligned = jax.jit(partial(_force, system)), aligned_streams(system)
    if not jax.tree.leaves(force.eval_shape(weights, part.features(np.arange(1)), inputs[:1])):
        yield from (Explanation({}, []) for _ in items)
        return
    weights = jax.device_put(weights)
    for start in range(0, len(items), size):
        rows = np.minimum(np.arange(start, start + size), len(items) - 1)  # one compiled shape
        features = part.features(np.asarray(items)[rows])
        attention, tags = jax.device_get(force(weights, features, inputs[rows]))
        for row, words in enumerate(captions[start : start + size]):
            real = {name: stream.mask[row].sum() for name, stream in features.items()}
            by_stream = {
                name: values[: len(words), row, : real.get(aligned.get(name, name))]
                for name, values in attention.items()
            }
            likeliest = zip(*(column[row].tolist() for column in tags), strict=True)
            names = system.vocabulary.words
            yield Explanation(by_stream, [(names[tag], round(p, 3)) for tag, p in likeliest])


def _force(
    system: System, weights: Weights, features: Features, inputs: Int[Array, "items time"]
) -> tuple[dict[str, Float[Array, "time items tokens"]], tuple[Array, ...]]:
    """Attention by stream and, for a model with a tagger, its top tokens and probabilities."""
    model = system.skeleton(weights)
    memory = model.encode(features, None)

    def step(state: State, tokens: Int[Array, " items"]) -> tuple[State, dict[str, Array]]:
        _, state, attention = model.step(memory, state, model.embed(tokens[:, None]), None)
        return state, {name: w[:, 0].astype(jnp.float32) for name, w in attention.items()}

    _, attention = jax.lax.scan(step, model.start(memory, 1, inputs.shape[1]), inputs.T)
    if not isinstance(model, mrnet.Model):
        return attention, ()
    logits = model.tagger(model.pooled(features), None)
    top, columns = jax.lax.top_k(logits, min(TAGS, len(model.tags)))
    return attention, (jnp.asarray(model.tags)[columns], jax.nn.sigmoid(top))
