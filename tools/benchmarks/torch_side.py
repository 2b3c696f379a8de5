"""The baseline's side of the training and search jobs."""

import importlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from jaxcap.batch import PAD, START, Batch
from jaxcap.layers.noise import fold, uniform
from jaxcap.objectives.stage import Stage
from tools.benchmarks.baselines import beam, captioner, self_critical
from tools.benchmarks.baselines.layers import Weights
from tools.benchmarks.workloads import Workload


class Variant(NamedTuple):
    precision: str
    compiled: bool = False
    batch_size: int | None = None  # where the job leaves it free

    def __str__(self) -> str:
        batch = f", batch {self.batch_size}" if self.batch_size else ""
        return f"{self.precision} {'compiled' if self.compiled else 'eager'}{batch}"


def build(work: Workload, weights: Weights) -> captioner.Captioner:
    module = importlib.import_module(f"tools.benchmarks.baselines.{work.name}")
    return module.Model(weights, work.system.config.model)


def features_of(work: Workload, device: str, dtype: torch.dtype) -> captioner.Features:
    """All items' features, standardised and cast ahead of time."""
    features = {}
    for name, (values, mask) in work.features.items():
        mean, scale = (work.weights[f"norms/{name}/{key}"] for key in ("mean", "scale"))
        features[name] = torch.from_numpy((values - mean) * scale).to(device, dtype)
        if name == "objects":
            features["objects_mask"] = torch.from_numpy(mask).to(device)
    return features


def convert(work: Workload, batch: Batch, device: str, shared: bool = True) -> captioner.Batch:
    """The same captions and coins. Unless `shared`, each caption encodes its item again."""
    settings, (_, k, padded) = work.system.config.model, batch.targets.shape
    lengths = (batch.targets != PAD).sum(-1).ravel()
    targets = batch.targets.reshape(-1, padded)[:, : lengths.max()].T
    previous = np.concatenate([np.full_like(targets[:1], START), targets[:-1]])
    real = np.flatnonzero(targets != PAD)
    if "length_power" in settings:
        shares = lengths[real % len(lengths)] ** -settings["length_power"] / (lengths > 0).sum()
    else:
        shares = np.full(len(real), 1 / len(real))
    coins = np.asarray(uniform(fold(batch.shared_key, "coin"), (padded,)))[: len(targets) - 1]
    sampled = coins < settings.get("sampling_per_epoch", 0) * batch.epoch
    indices = batch.items.repeat(1 if shared else k), previous, real, targets.ravel()[real]
    return captioner.Batch(
        *(torch.tensor(np.ascontiguousarray(x), dtype=torch.long, device=device) for x in indices),
        torch.tensor(shares, dtype=torch.float32, device=device),
        (False, *sampled.tolist()),
    )


class Training:
    """A call queues a step for each of the first `count` batches, and waits for the last."""

    def __init__(
        self,
        work: Workload,
        batches: Sequence[Batch],
        shared: bool,
        device: str,
        variant: Variant,
        stage: Stage | None = None,
    ) -> None:
        self.device, self.dtype = device, getattr(torch, variant.precision)
        self.model = build(work, work.weights).to(device).train()
        if variant.compiled:
            self.model.compile_parts()
        self.features = features_of(work, device, self.dtype)
        self.batches = [convert(work, batch, device, shared) for batch in batches]
        self.trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        rule = (stage or work.stage).updates[0].optimizer
        self.clip_norm, options = rule.clip_norm, {"lr": rule.learning_rate, "fused": True}
        self.optimizer = (
            torch.optim.Adam(self.trained, betas=(rule.momentum, 0.999), **options)
            if rule.name == "adam"
            else torch.optim.SGD(self.trained, momentum=rule.momentum, **options)
        )
        self.scaler = torch.amp.GradScaler(device, 256.0, enabled=self.dtype == torch.float16)

    def __call__(self, count: int | None = None) -> None:
        losses = [self._step(batch) for batch in self.batches[:count]]
        if not losses[-1].isfinite():  # queued behind the last update
            raise FloatingPointError("the baseline's loss is not finite")

    def _loss(self, batch: captioner.Batch) -> Tensor:
        return self.model.loss(self.features, batch)

    def _step(self, batch: captioner.Batch) -> Tensor:
        with torch.autocast(self.device, self.dtype, enabled=self.dtype != torch.float32):
            loss = self._loss(batch)
        self.scaler.scale(loss).backward()
        if self.clip_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.trained, self.clip_norm, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.detach()

    def peak_bytes(self) -> int:
        moments = (x for state in self.optimizer.state.values() for x in state.values())
        held = *self.model.parameters(), *self.features.values(), *moments
        longest = max(self.batches, key=lambda batch: len(batch.previous))
        return peak_bytes_of(lambda: self._step(longest), held, self.device)


class SelfCritical(Training):
    """Samples, scores on the host, and trains on the samples, with the others' mean as baseline."""

    def __init__(
        self, work: Workload, batches: Sequence[Batch], device: str, variant: Variant
    ) -> None:
        super().__init__(work, batches, True, device, variant, work.self_critical)
        for module in self.model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
        self.reward, config = self_critical.HostReward(work.captions), work.system.config
        self.k, self.steps = config.train.self_critical.samples, config.text.max_length + 1

    def _loss(self, batch: captioner.Batch) -> Tensor:
        chosen = {name: x.index_select(0, batch.items) for name, x in self.features.items()}
        tokens = self_critical.sample(self.model, chosen, self.k, self.steps)
        torch.clear_autocast_cache()  # its casts were made without gradients
        owners = batch.items.repeat_interleave(self.k).tolist()
        rewards = torch.tensor([*map(self.reward, owners, tokens.T.tolist())]).view(-1, self.k)
        advantages = (rewards - rewards.mean(1, keepdim=True)) * self.k / (self.k - 1)
        real = tokens.flatten().nonzero()[:, 0]
        shares = (advantages.flatten() / len(owners)).to(self.device)[real % len(owners)]
        previous = torch.cat([torch.full_like(tokens[:1], START), tokens[:-1]])
        drawn = captioner.Batch(
            batch.items, previous, real, tokens.flatten()[real], shares, (False,) * len(tokens)
        )
        return self.model.loss(self.features, drawn)


class Searching:
    """A call captions the first `count` batches, and keeps their tokens on the host in `found`."""

    def __init__(
        self, work: Workload, batches: Sequence[np.ndarray], device: str, variant: Variant
    ) -> None:
        dtype, self.device, self.decode = getattr(torch, variant.precision), device, work.decode
        self.model = build(work, work.weights).to(device, dtype).eval()
        self.advance = beam.advance
        if variant.compiled:
            self.model.compile_parts()
            self.advance = torch.compile(beam.advance, dynamic=False)
        features = features_of(work, device, dtype)
        self.batches = [{n: x[items.tolist()] for n, x in features.items()} for items in batches]
        self.found: list[np.ndarray] = []

    def __call__(self, count: int | None = None) -> None:
        found = [self.search(features).tokens for features in self.batches[:count]]
        self.found = [tokens.cpu().numpy() for tokens in found]

    def search(self, features: captioner.Features) -> beam.Hypotheses:
        return beam.beam_search(self.model, features, self.decode, self.advance)

    def peak_bytes(self) -> int:
        held = *self.model.parameters(), *self.batches[0].values()
        return peak_bytes_of(lambda: self(1), held, self.device)


def peak_bytes_of(run: Callable[[], Any], held: Iterable[Tensor], device: str) -> int:
    """The bytes of the `held` tensors, and the most that `run` has allocated at one time."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        most = torch.cuda.max_memory_allocated() - before
    else:
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            run()
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        most = max(itertools.accumulate(e.nbytes() for e in events if e.name() == "[memory]"))
    return most + sum(x.nbytes for x in held)
