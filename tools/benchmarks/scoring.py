"""Times `jaxcap score` against pycocoevalcap, each as a whole process, on all four metrics.

python tools/benchmarks/scoring.py [--files PREDICTIONS REFERENCES]... [--rounds N]
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from jaxcap.config import DataConfig
from jaxcap.score.inputs import by_item, read_predictions, read_references

# The toolkit's own evaluation without SPICE. It is handed captions that are already paired by id.
_TOOLKIT = """
import json, sys
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

sides = [PTBTokenizer().tokenize(side) for side in json.load(open(sys.argv[1]))]
metrics = {"bleu": Bleu(4), "meteor": Meteor(), "rouge_l": Rouge(), "cider": Cider()}
scores = {name: metric.compute_score(*sides)[0] for name, metric in metrics.items()}
scores.update({f"bleu_{n}": value for n, value in enumerate(scores.pop("bleu"), 1)})
print(json.dumps(scores))
"""
# A process inherits its parent's peak memory, so a small one starts and measures each command.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
print(seconds, usage.ru_utime + usage.ru_stime, megabytes)
"""
_PARTS = (
    "a|a|the|one|some",
    "||young|old|small|little|large|big|happy|black|white|brown",
    "man|woman|person|guy|lady|boy|girl|child|kid|dog|puppy|cat|chef|player|singer|crowd",
    "is playing with|plays with|is holding|holds|looks at|is watching|cuts|is slicing|is riding"
    "|rides|talks about|is speaking about|runs after|is chasing|carries|shows|picks up",
    "a|a|the|his|her|a red|a wooden|another",
    "ball|guitar|bike|bicycle|car|automobile|onion|potato|phone|picture|photo|toy|horse|box|game",
    "||in the kitchen|on a stage|on the street|on a road|in a park|in front of a house|outside"
    "|next to the water|while music plays|at night|on television|as people watch",
)


class _Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float  # of the largest process
    scores: dict[str, Any]


def _run(command: Sequence[str | Path]) -> _Run:
    launch = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, *command]
    done = subprocess.run(launch, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"A scoring process failed:\n{done.stderr}")
    *_, scores, usage = done.stdout.splitlines()
    seconds, cpu_seconds, peak_mb = map(float, usage.split())
    return _Run(seconds, cpu_seconds, peak_mb, json.loads(scores))


def _in_turns(commands: Sequence[Sequence[str | Path]], rounds: int) -> list[_Run]:
    """Each command's median times and highest memory. Taking turns spreads noise over all."""
    turns = [[_run(command) for command in commands] for _ in range(rounds)]
    return [
        _Run(
            statistics.median(run.seconds for run in runs),
            statistics.median(run.cpu_seconds for run in runs),
            max(run.peak_mb for run in runs),
            runs[0].scores,
        )
        for runs in zip(*turns, strict=True)
    ]


def _generate(folder: Path, items: int) -> tuple[Path, Path]:
    """Writes items with 20 references each. An item's captions share most of their parts."""
    generator = random.Random(items)
    parts = [part.split("|") for part in _PARTS]

    def caption(scene: list[str]) -> str:
        words = [
            generator.choice([word, generator.choice(part)])
            for word, part in zip(scene, parts, strict=True)
        ]
        return " ".join(filter(None, words)).capitalize() + "."

    scenes = [[generator.choice(part) for part in parts] for _ in range(items)]
    predictions, references = (
        [{"image_id": i, "caption": caption(s)} for i, s in enumerate(scenes) for _ in range(count)]
        for count in (1, 20)
    )
    paths = folder / f"predictions_{items}.json", folder / f"references_{items}.json"
    paths[0].write_text(json.dumps(predictions))
    paths[1].write_text(json.dumps({"annotations": references}))
    return paths


def _ours(predictions: Path, references: Path) -> list[str | Path]:
    files: list[str | Path] = ["--predictions", predictions, "--references", references]
    return ["-m", "jaxcap.score", "--json", *files]


def _toolkit(folder: Path, predictions: Path, references: Path) -> list[str | Path]:
    captions, aliases = read_references(references, DataConfig())
    predicted = by_item(read_predictions(predictions), aliases)
    sides = [
        {key: [{"caption": text} for text in captions[key]] for key in predicted},
        {key: [{"caption": text}] for key, text in predicted.items()},
    ]
    (folder / "toolkit.json").write_text(json.dumps(sides))
    return ["-c", _TOOLKIT, folder / "toolkit.json"]


def _row(job: str, model: str, baseline_name: str, ours: _Run, baseline: _Run) -> dict[str, Any]:
    return {
        "job": job,
        "model": model,
        "baseline": baseline_name,
        "ratio": baseline.seconds / ours.seconds,
        "seconds": ours.seconds,
        "baseline_seconds": baseline.seconds,
        "cpu_seconds": ours.cpu_seconds,
        "baseline_cpu_seconds": baseline.cpu_seconds,
        "peak_mb": ours.peak_mb,
        "baseline_peak_mb": baseline.peak_mb,
    }


def rows(
    files: Sequence[tuple[str | Path, str | Path]] = (), items: int = 1000, rounds: int = 3
) -> list[dict[str, Any]]:
    """A `score` row for each pair of predictions and references, then a `score scaling` row.

    Without `files`, `items` generated items are scored. `ratio` is the baseline's time over ours.
    The baseline of a `score` row is the toolkit, so without it or Java there are no such rows. The
    scaling row times 10 * `items` items, against a baseline of ten times the time for `items`.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, large = _generate(folder, items), _generate(folder, 10 * items)
        _run(_ours(*_generate(folder, 2)))  # warms the cache
        sets = [(Path(p).stem, Path(p), Path(r)) for p, r in files] or [("generated", *small)]
        found = []
        for label, *paths in sets if shutil.which("java") and find_spec("pycocoevalcap") else ():
            ours, theirs = _in_turns([_ours(*paths), _toolkit(folder, *paths)], rounds)
            model = f"{label}, {ours.scores['items_scored']:,} items"
            gap = max(abs(ours.scores[key] - value) for key, value in theirs.scores.items())
            found.append(_row("score", model, "pycocoevalcap", ours, theirs) | {"score_gap": gap})
        once, tenfold = _in_turns([_ours(*small), _ours(*large)], rounds)
    linear = once._replace(seconds=10 * once.seconds, cpu_seconds=10 * once.cpu_seconds)
    model = f"generated, {10 * items:,} items"
    return [*found, _row("score scaling", model, f"10 x {items:,} items", tenfold, linear)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ("PREDICTIONS", "REFERENCES")
    parser.add_argument("--files", nargs=2, action="append", default=[], metavar=names)
    parser.add_argument("--items", type=int, default=1000, help="generated items")
    parser.add_argument("--rounds", type=int, default=3)
    print(tabulate(rows(**vars(parser.parse_args())), "keys", floatfmt=".4g"))


if __name__ == "__main__":
    main()
