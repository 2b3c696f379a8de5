"""Times whole commands and their parts, for the "Whole commands" table of docs/performance.md.

Run it as `python -m tools.measure_commands`, on a quiet machine.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np

from jaxcap.clip import Clip
from jaxcap.config import Extraction
from jaxcap.config_files import load_config
from jaxcap.devices import reuse_memory
from jaxcap.features.extractor import Extractor
from jaxcap.training.job import train
from jaxcap.training.loop import Trainer
from tools.benchmarks import jax_side
from tools.benchmarks.timing import compare
from tools.benchmarks.workloads import SETUPS, workload

_WARM_WINDOWS = 3  # in which a stage compiles
_COUNTING = """
import collections, json, sys, jax
from jaxcap.train import main
counts = collections.Counter()
jax.monitoring.register_event_listener(lambda name, **_: counts.update([name.split("/")[-1]]))
assert not main(sys.argv[1:])
print(json.dumps({name: count for name, count in counts.items() if "cache" in name}))
"""


def python(*arguments: object) -> tuple[float, str]:
    """The seconds that a new process takes, and its output."""
    start, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    return time.perf_counter() - start, done.stdout


def commands(_: argparse.Namespace, folder: Path) -> None:
    """The quick start from empty caches, again, and ten times as long; then `caption`."""
    print(f"--help: {min(python('-m', 'jaxcap', '--help')[0] for _ in range(3)):.2f} s")
    cache = f"cache_dir={folder}/cache"
    for run, steps in (("first", 300), ("second", 300), ("longer", 3000)):
        settings = cache, f"run_dir={folder / run}", f"train.steps={steps}"
        seconds, output = python("-c", _COUNTING, "--config", "quickstart", *settings)
        print(f"train, {run}: {seconds:.0f} s, {output.splitlines()[-1]}")
    clips = sorted(folder.glob("cache/**/*.mp4"))
    python("-m", "jaxcap.export", "--run", folder / "first", "--output", folder / "export", cache)
    for model, count in (("first", 1), ("export", 1), ("export", 100), ("export", 1000)):
        command = "-m", "jaxcap.caption", "--model", folder / model, cache, *clips[:count]
        warm = np.median([python(*command)[0] for _ in range(4)][1:])
        print(f"caption, {count} clips with the {model} folder: {warm:.1f} s")


def epoch(arguments: argparse.Namespace, folder: Path) -> None:
    """After each window of a real run, its steps are repeated alone on batches that are ready."""
    window, real, bare, starts = Trainer._window, [], [], []

    def twice(trainer, step, state, batches, resident):
        starts.append(time.perf_counter())
        kept = []
        state, figures = window(
            trainer, step, state, (kept.append(b) or b for b in batches), resident
        )
        paused, copy = time.perf_counter(), jax.tree.map(jnp.copy, state)
        ready = jax.block_until_ready(jax.device_put(kept, [trainer.devices.batch] * len(kept)))
        start = time.perf_counter()
        for batch in ready:
            copy, _ = step(copy, batch, resident)
        jax.block_until_ready(copy)
        bare.append(time.perf_counter() - start)
        real.append(paused - time.perf_counter())  # takes the repeat out of the real run's time
        return state, figures

    once = "train.validations=1", "train.test=false", f"run_dir={folder}/run"
    config = load_config(arguments.config, [*arguments.overrides, *once])
    with patch.object(Trainer, "_window", twice):
        train(config, "epoch")
    counted = slice(_WARM_WINDOWS, len(starts) - 1)
    share = sum(bare[counted]) / (np.diff(starts)[counted].sum() + sum(real[counted]))
    print(f"{arguments.config}: {share:.0%} of the bare steps' rate")


def extraction(arguments: argparse.Namespace, _: Path) -> None:
    """Decoding alone, the network alone, and both as in `extract`."""
    clips = [Clip(path) for path in arguments.files]
    decoder = Extractor(Extraction(arguments.backbone, "random", "pixels"))
    whole = Extractor(Extraction(arguments.backbone, "random"))
    network, frames = whole._pass._network, np.concatenate(list(decoder.run(clips)))
    batches = np.split(frames, range(network.batch_size, len(frames), network.batch_size))
    sides = {
        "decoding": lambda: deque(decoder.run(clips), 0),
        "network": jax_side.Extracting(network, batches),
        "whole": lambda: deque(whole.run(clips), 0),
    }
    rates = {name: len(frames) / timing.median for name, timing in compare(sides, 3).items()}
    share = rates["whole"] / min(rates["decoding"], rates["network"])
    print(*(f"{name} {rate:.1f}" for name, rate in rates.items()), f"frames/s: {share:.0%}")


def scaling(_: argparse.Namespace, __: Path) -> None:
    """How search's time grows beside its matrix products' arithmetic."""
    for model in SETUPS:
        sides = {}
        for beams, length in ((5, 10), (20, 10), (5, 40)):
            settings = f"decode.beam_size={beams}", f"decode.max_length={length}"
            work = workload(model, overrides=[*settings, "decode.batch_size=16"])
            sides[beams, length] = jax_side.Searching(work, work.search_items(1))
        timings = compare(sides, 3, 0)
        figures = {
            key: np.array([timings[key].median, x.matmul_flops()]) for key, x in sides.items()
        }
        growth = "time {:.1f}x, arithmetic {:.1f}x".format
        wider, longer = (growth(*figures[key] / figures[5, 10]) for key in [(20, 10), (5, 40)])
        print(f"{model}: 4x the beams: {wider}; 4x the length: {longer}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)
    own = {}
    for part in (commands, epoch, extraction, scaling):
        own[part] = parts.add_parser(part.__name__, help=part.__doc__)
        own[part].set_defaults(part=part)
    own[epoch].add_argument("config", help="of a model that trains in one stage")
    own[epoch].add_argument("overrides", nargs="*")
    own[extraction].add_argument("backbone")
    own[extraction].add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()
    reuse_memory()
    with tempfile.TemporaryDirectory() as folder:
        arguments.part(arguments, Path(folder))


if __name__ == "__main__":
    main()
