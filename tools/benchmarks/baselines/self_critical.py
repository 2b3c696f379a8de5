"""Sampling in PyTorch, and a CIDEr-D reward on the host with the references prepared once."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from jaxcap.batch import END, PAD, START, UNKNOWN
from jaxcap.data.corpus import Captions
from jaxcap.metrics.ngrams import CIDER_SIGMA, ORDERS
from tools.benchmarks.baselines.captioner import Captioner, Features

Gram = tuple[int, ...]


@torch.no_grad()
def sample(model: Captioner, features: Features, k: int, steps: int) -> Tensor:
    """`[time, rows]`. Drawing by the cumulative sum is several times faster than `multinomial`."""
    memory, kernels = model.encode(features, k), model.kernels()
    state, drawn = model.start(memory, k), []
    words = torch.full((len(state[0]),), START, device=model.table.device)
    for t in range(steps):
        hidden, state = model.step(kernels, memory, state, model.read(memory, words))
        logits = model.logits(hidden)
        logits[:, :END] = -math.inf
        logits[:, END + (t > 0) : UNKNOWN + 1] = -math.inf
        sums = logits.softmax(-1, dtype=torch.float32).cumsum(-1)
        chosen = torch.searchsorted(sums, torch.rand_like(sums[:, :1]) * sums[:, -1:])[:, 0]
        words = chosen.masked_fill((words == END) | (words == PAD), PAD)
        drawn.append(words)
        if (words <= END).all():
            break
    return torch.stack(drawn)


def _grams(tokens: Sequence[int]) -> Counter[Gram]:
    return Counter(
        tuple(tokens[i : i + n]) for n in range(1, ORDERS + 1) for i in range(len(tokens) - n + 1)
    )


class HostReward:
    """Each item's n-grams are indexed, so a candidate meets only the references that it matches."""

    def __init__(self, captions: Captions) -> None:
        spans = zip(captions.starts, captions.starts[1:], strict=False)
        sentences = iter([*captions.spelled[start:end].tolist(), END] for start, end in spans)
        items = [[next(sentences) for _ in range(count)] for count in captions.counts]
        counted = [list(map(_grams, item)) for item in items]
        documents = Counter(gram for item in counted for gram in set().union(*item))
        self.rarest = math.log(len(items))
        self.idf = {gram: self.rarest - math.log(count) for gram, count in documents.items()}
        self.lengths = [list(map(len, item)) for item in items]
        self.index: list[dict[Gram, list[tuple[int, float, float]]]] = []
        for item in counted:
            self.index.append(defaultdict(list))
            for number, grams in enumerate(item):
                for gram, (weight, share) in self._vector(grams).items():
                    self.index[-1][gram].append((number, weight, share * weight))

    def _vector(self, grams: Counter[Gram]) -> dict[Gram, tuple[float, float]]:
        """Each n-gram's tf-idf, and one over the norm of its order."""
        weights = {gram: count * self.idf.get(gram, self.rarest) for gram, count in grams.items()}
        squares = [0.0] * (ORDERS + 1)
        for gram, weight in weights.items():
            squares[len(gram)] += weight**2
        return {gram: (w, (squares[len(gram)] or 1) ** -0.5) for gram, w in weights.items()}

    def __call__(self, item: int, tokens: Sequence[int]) -> float:
        words, index, lengths = (
            [t for t in tokens if t != PAD],
            self.index[item],
            self.lengths[item],
        )
        sums = [0.0] * len(lengths)
        for gram, (weight, share) in self._vector(_grams(words)).items():
            for number, theirs, scaled in index.get(gram, ()):
                sums[number] += min(weight, theirs) * scaled * share
        closeness = (math.exp(-((len(words) - n) ** 2) / (2 * CIDER_SIGMA**2)) for n in lengths)
        return 10 * sum(map(float.__mul__, sums, closeness)) / (ORDERS * len(lengths))
