"""Decoding with a model, over batches of features."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32
from msgspec.structs import replace

from jaxcap import cluster
from jaxcap.batch import Features
from jaxcap.captioner import next_logits
from jaxcap.config import DecodeConfig
from jaxcap.data.corpus import Part
from jaxcap.decoding.beam import beam_search
from jaxcap.decoding.consensus import by_consensus
from jaxcap.decoding.rules import Hypotheses
from jaxcap.decoding.sampling import sample
from jaxcap.devices import Devices, memory_cure
from jaxcap.errors import UserError
from jaxcap.inference.formats import Candidate, Ranking
from jaxcap.layers.noise import fold
from jaxcap.metrics.tokenizer import detokenize
from jaxcap.shard import WHOLE, Shard
from jaxcap.system import System
from jaxcap.weights import Weights


class Search:
    def __init__(self, system: System, decode: DecodeConfig, devices: Devices) -> None:
        self.system, self.devices = system, devices
        self.decode = replace(decode, max_length=decode.max_length or system.config.text.max_length)
        self.compiled = jax.jit(self.hypotheses, in_shardings=(devices.everywhere, devices.by_item))

    def hypotheses(self, weights: Weights, features: Features) -> Hypotheses:
        """Encoding and decoding, as a pure function. The best caption is first."""
        model, decode = self.system.skeleton(weights), self.decode
        memory = model.encode(features, None)
        state = model.start(memory, decode.beam_size, (decode.max_length or 0) + 1)
        step, keys = partial(next_logits, model, memory), _item_keys(features, decode.seed)
        if decode.method == "beam":
            found = beam_search(step, state, keys.shape[0], decode)
        else:
            found = sample(step, state, keys, decode)
        if decode.consensus:
            return by_consensus(found)
        return found if decode.method == "beam" else found.distinct().best(decode.beam_size)

    def batch_size(self, count: int) -> int:
        """The size that covers `count` items in the fewest batches with the least filler."""
        size = math.ceil(count / math.ceil(count / self.decode.batch_size))
        return math.ceil(size / self.devices.count) * self.devices.count

    def rankings(
        self, weights: Weights, batches: Iterable[Features], size: int
    ) -> Iterator[list[Ranking]]:
        """Each batch's best captions. A batch has at most `size` items, and is padded to it."""
        with memory_cure("Lower decode.batch_size or decode.beam_size."):
            weights, pending = self.devices.replicate(weights), None
            for features in batches:
                count = len(next(iter(features.values())).mask)
                if count < size:
                    filled = np.minimum(np.arange(size), count - 1)
                    features = jax.tree.map(lambda x, rows=filled: x[rows], features)
                features = self.devices.put(features, self.devices.by_item)
                # Reading a batch late lets the host prepare the next while the device searches.
                previous, pending = pending, (self.compiled(weights, features), count)
                if previous:
                    yield self._texts(*previous)
            if pending:
                yield self._texts(*pending)

    def caption_part(
        self, weights: Weights, part: Part, size: int, shard: Shard = WHOLE
    ) -> Iterator[Ranking]:
        """However a split is divided, use one `size`: another program may round differently."""
        items = shard.of(np.arange(len(part)))
        batches = (part.features(items[i : i + size]) for i in range(0, len(items), size))
        return chain.from_iterable(self.rankings(weights, batches, size))

    def _texts(self, found: Hypotheses, count: int) -> list[Ranking]:
        tokens, scores = (x[:count, : self.decode.n_best] for x in jax.device_get(found))
        if not np.isfinite(scores[:, 0]).all():
            raise UserError(
                "an item has no caption with a finite score. Check the features' range, or relax "
                "decode.min_length and decode.no_repeat_ngram."
            )
        words = self.system.vocabulary.decode
        return [
            [
                Candidate(detokenize(words(row)), score)
                for row, score in zip(rows, own, strict=True)
                if math.isfinite(score)
            ]
            for rows, own in zip(tokens.tolist(), scores.tolist(), strict=True)
        ]


def caption_together(search: Search, weights: Weights, part: Part) -> list[Ranking]:
    """Each process of a training job captions its share, and all get the whole result."""
    own = search.caption_part(weights, part, search.batch_size(len(part)), cluster.own_share())
    return list(chain.from_iterable(cluster.exchange(list(own), list[Ranking])))


def _item_keys(features: Features, seed: int) -> UInt32[Array, " items"]:
    """From each item's first token, so that its samples do not depend on its place or batch."""
    first = next(iter(features.values())).values[:, 0].astype(jnp.float32)
    bits = jax.lax.bitcast_convert_type(first, jnp.uint32)
    return fold(fold(bits, 0).sum(range(1, bits.ndim)), np.uint32(seed))  # type: ignore
