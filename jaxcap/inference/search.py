"""Beam search with a model, over batches of features."""

import math
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from jaxtyping import Array

from jaxcap.batch import Features
from jaxcap.captioner import State
from jaxcap.config import DecodeConfig
from jaxcap.data.corpus import Part
from jaxcap.decoding.beam import Hypotheses, beam_search
from jaxcap.devices import Devices
from jaxcap.errors import UserError
from jaxcap.metrics.tokenizer import detokenize
from jaxcap.system import System
from jaxcap.weights import Weights


class Search:
    def __init__(self, system: System, decode: DecodeConfig, devices: Devices) -> None:
        self.system, self.decode, self.devices = system, decode, devices
        self.compiled = devices.jit(
            self.hypotheses, in_shardings=(devices.everywhere, devices.by_item)
        )

    def hypotheses(self, weights: Weights, features: Features) -> Hypotheses:
        """Encoding and search, as a pure function."""
        model = self.system.skeleton(weights)
        memory = model.encode(features, None)
        max_length = self.decode.max_length or self.system.config.text.max_length

        def step(state: State, tokens: Array) -> tuple[Array, State]:
            hidden, state, _ = model.step(memory, state, model.embed(tokens), None)
            return model.logits(hidden), state

        state = model.start(memory, self.decode.beam_size, max_length + 1)
        penalty = self.decode.length_penalty
        return beam_search(step, state, max_length=max_length, length_penalty=penalty)

    def batch_size(self, count: int) -> int:
        """The size that covers `count` items in the fewest batches with the least filler."""
        size = math.ceil(count / math.ceil(count / self.decode.batch_size))
        return math.ceil(size / self.devices.count) * self.devices.count

    def captions(
        self, weights: Weights, batches: Iterable[Features], size: int
    ) -> Iterator[list[str]]:
        """Each batch's best captions. A batch has at most `size` items, and is padded to it."""
        weights, pending = self.devices.replicate(weights), None
        for features in batches:
            count = len(next(iter(features.values())).mask)
            if count < size:
                filled = np.minimum(np.arange(size), count - 1)
                features = jax.tree.map(lambda x, rows=filled: x[rows], features)
            # Reading a batch late lets the host prepare the next while the device searches.
            previous, pending = pending, (self.compiled(weights, features), count)
            if previous:
                yield self._texts(*previous)
        if pending:
            yield self._texts(*pending)

    def caption_part(self, weights: Weights, part: Part) -> Iterator[str]:
        size, items = self.batch_size(len(part)), np.arange(len(part))
        batches = (part.features(items[start : start + size]) for start in items[::size])
        for texts in self.captions(weights, batches, size):
            yield from texts

    def _texts(self, found: Hypotheses, count: int) -> list[str]:
        tokens, scores = jax.device_get(found)
        if not np.isfinite(scores[:count, 0]).all():
            raise UserError("the model's scores are not finite: check the features' range.")
        return [
            detokenize(self.system.vocabulary.decode(row)) for row in tokens[:count, 0].tolist()
        ]
