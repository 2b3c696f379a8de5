"""Kills training runs at random moments, and checks that each ends exactly as an unbroken one.

The runs train on the quick start's clips, and each extracts its own features.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from jaxcap.run import Run

COMMON = (
    *("train.steps=40", "train.validations=2", "train.checkpoint_every=10"),
    *("streams.appearance.size=32", "train.batch_size=16"),
)
SYSTEMS = {
    "s2vt": (),
    "mrnet": ("model={name: mrnet, width: 32, factor_width: 16, word_width: 16}",),
    "lstm_gan": (
        "model={name: lstm_gan, width: 32, word_width: 16, discriminator: {filters: 8, width: 16}}",
    ),
    "transformer": (
        "model={name: transformer, width: 32, feed_forward: 32, layers: 1, encoder_layers: 0}",
        *("train.averaging=0.5", "train.accumulate=2", "train.self_critical.epochs=1"),
    ),
}


class Job:
    def __init__(self, folder: Path, system: str, name: str) -> None:
        self.run, self.cache = folder / name / "run", folder / name / "cache"
        self.output = folder / f"{name}.log"
        places = f"run_dir={self.run}", f"cache_dir={self.cache}"
        self.command = [sys.executable, "-m", "jaxcap.train", "--config", "quickstart", *places]
        self.command += [*COMMON, *SYSTEMS[system], "data.language=other"]  # no METEOR, for speed
        self.environment = {
            "JAX_COMPILATION_CACHE_DIR": str(folder / "compiled"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        } | dict(os.environ)

    def start(self) -> subprocess.Popen[bytes]:
        with self.output.open("ab") as log:
            return subprocess.Popen(self.command, stdout=log, stderr=log, env=self.environment)

    def finish(self) -> dict[str, Any]:
        """Runs to the end, and gives all that must not depend on kills."""
        if self.start().wait():
            raise RuntimeError(self.output.read_text()[-3000:])
        return {
            "weights": {k: w.tobytes() for k, w in Run.open(self.run).best_weights()[0].items()},
            "log": [line | {"captions_per_second": None} for line in self.log()],
            "predictions": (self.run / "test" / "predictions.json").read_bytes(),
        }

    def log(self) -> list[dict[str, Any]]:
        path = self.run / "metrics.jsonl"
        return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []

    def saving(self) -> bool:
        return any(self.run.glob("checkpoints/*tmp*"))

    def kill(self, ready: Callable[[], bool], delay: float) -> str | None:
        """Starts the job, and kills it `delay` seconds after `ready`. Says what it was doing."""
        process = self.start()
        while process.poll() is None and not ready():
            time.sleep(0.005)
        time.sleep(delay)
        process.kill()
        if (status := process.wait()) >= 0:
            if status:
                raise RuntimeError(self.output.read_text()[-3000:])
            return None
        if not (self.run / "run.json").exists():
            return "extracting"
        stage = log[-1]["stage"] if (log := self.log()) else "starting"
        return stage + ", saving" * self.saving()


def broken(job: Job, lines: int, kills: int, rng: random.Random) -> list[str]:
    """Each kill waits for a random line of the log, or for extraction, and a random time more."""
    moments = []
    for line in sorted(rng.sample(range(lines + 1), min(kills, lines + 1))):
        # An earlier job's lines stay until this one has reopened the log, beside a new event file.
        before = set(job.run.glob("tensorboard/*"))

        def ready(line: int = line, before: set[Path] = before) -> bool:
            if line == 0:
                return any(job.cache.glob("features/*/*.rows"))
            return set(job.run.glob("tensorboard/*")) != before and len(job.log()) >= line

        moments.append(job.kill(ready, rng.expovariate(1 / 0.1)))
    return [moment for moment in moments if moment]


def check(folder: Path, system: str, kills: int, per_run: int, seed: int) -> Counter[str]:
    expected, moments = Job(folder, system, system).finish(), Counter[str]()
    rng, runs = random.Random(f"{seed} {system}"), 0
    while (left := kills - moments.total()) > 0:
        job = Job(folder, system, f"{system}-{(runs := runs + 1)}")
        moments.update(broken(job, len(expected["log"]), min(left, per_run), rng))
        np.testing.assert_equal(job.finish(), expected, err_msg=f"run {runs} of {system}")
    print(f"{system}: {moments.total()} kills in {runs} runs, all exact: {dict(moments)}")
    return moments


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--kills", type=int, default=50, help="at least, over all systems")
    add("--per-run", type=int, default=5, help="the most kills that one run takes")
    add("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    add("--seed", type=int, default=0)
    add("--workers", type=int, default=2, help="systems checked at once")
    args = parser.parse_args(argv)
    each = -(-args.kills // len(args.systems))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.workers) as pool:
        found = pool.map(
            lambda s: check(Path(folder), s, each, args.per_run, args.seed), args.systems
        )
        print(f"{sum(moments.total() for moments in found)} kills changed nothing.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
