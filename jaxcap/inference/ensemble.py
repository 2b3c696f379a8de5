"""Several trained models that decode as one, by averaging their probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from msgspec.structs import replace

from jaxcap.batch import Features
from jaxcap.captioner import Captioner
from jaxcap.errors import UserError
from jaxcap.inference.trained import Trained
from jaxcap.layers.noise import Key
from jaxcap.system import System

T = TypeVar("T")


def ensemble(members: Sequence[Trained]) -> Trained:
    """The first member gives the data and the decoding. Streams and weights get `NUMBER/` names."""
    if len(members) == 1:
        return members[0]
    systems = tuple(member.system for member in members)
    first, configs = systems[0], [system.config for system in systems]
    if any(system.vocabulary.words != first.vocabulary.words for system in systems):
        raise UserError(
            "the models of an ensemble need one vocabulary. Train them on the same captions with "
            "the same text.min_count and text.vocabulary_size."
        )
    config = replace(
        first.config,
        model=_joined([config.model for config in configs]),
        streams=_joined([config.streams for config in configs]),
        data=replace(first.config.data, features=_joined([c.data.features for c in configs])),
    )
    return Trained(
        _EnsembleSystem(config, first.vocabulary, _joined([s.shapes for s in systems]), systems),
        _joined([member.weights for member in members]),
        _joined([member.sources for member in members]),
        next((m.unfinished for m in members if m.unfinished is not None), None),
    )


def _joined(parts: Sequence[dict[str, T]]) -> dict[str, T]:
    return {f"{n}/{name}": value for n, part in enumerate(parts) for name, value in part.items()}


def _part(joined: dict[str, T], number: int) -> dict[str, T]:
    prefix = f"{number}/"
    return {k.removeprefix(prefix): value for k, value in joined.items() if k.startswith(prefix)}


@dataclass(frozen=True)
class _EnsembleSystem(System):
    members: tuple[System, ...]

    @cached_property
    def skeleton(self) -> Any:
        return lambda weights: _Ensemble(
            [member.skeleton(_part(weights, n)) for n, member in enumerate(self.members)]
        )


@dataclass(frozen=True)
class _Ensemble:
    """The part of the `Captioner` contract that decoding uses, on lists with an entry a member."""

    models: list[Captioner]

    def encode(self, features: Features, key: Key) -> list[Any]:
        return [model.encode(_part(features, n), key) for n, model in enumerate(self.models)]

    def start(self, memory: list[Any], k: int, max_length: int) -> list[Any]:
        return [m.start(own, k, max_length) for m, own in zip(self.models, memory, strict=True)]

    def embed(self, tokens: Array) -> list[Array]:
        return [model.embed(tokens) for model in self.models]

    def step(self, memory: list[Any], state: list[Any], words: list[Array], key: Key) -> Any:
        each = zip(self.models, memory, state, words, strict=True)
        stepped = [model.step(own, before, word, key) for model, own, before, word in each]
        return [list(parts) for parts in zip(*stepped, strict=True)]

    def logits(self, hidden: list[Array]) -> Float[Array, "items k vocabulary"]:
        each = [jax.nn.log_softmax(m.logits(h)) for m, h in zip(self.models, hidden, strict=True)]
        return jax.nn.logsumexp(jnp.stack(each), axis=0)
