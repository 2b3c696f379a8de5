"""Measures jaxcap beside well-written PyTorch. A ratio is our throughput over the baseline's."""

import argparse
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tabulate import tabulate

from jaxcap.files import write_json

Row = dict[str, Any]
JOBS = ("train", "train_shared", "search", "self_critical", "extract", "score")
SELF_CRITICAL_MODELS = ("lstm_gan", "transformer")  # an attention LSTM, and the transformer
COLUMNS = (
    *("job", "model", "ratio", "shared_ratio", "rate", "spread", "precision"),
    *("baseline_rate", "baseline_spread", "baseline_variant"),
    *("compile_seconds", "peak_mb", "baseline_peak_mb", "matmul_share", "error"),
)
# Read when the frameworks load, which is why this file imports them late.
ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "CUDA_VISIBLE_DEVICES": "0",
    # OpenMP's threads spin between PyTorch's operations, but sleep within milliseconds of the end
    # of its turn, as XLA's do. Never spinning would slow PyTorch down.
    "GOMP_SPINCOUNT": "300000",
    "KMP_BLOCKTIME": "5",
}


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=__doc__)
    add = result.add_argument
    add("--json", type=Path, metavar="FILE", help="rewritten after every row")
    add("--jobs", nargs="+", choices=JOBS, default=JOBS)
    add("--models", nargs="+", metavar="NAME", help="captioners and backbones; default: all")
    add("--rounds", type=int, default=3, help="turns for each side")
    add("--seconds", type=float, help="the shortest turn; default: 1, or 0.5 on a GPU")
    add("--no-compile", dest="compile", action="store_false", help="leave out torch.compile")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="the captioners' settings")
    add("--tiny", action="store_true", help="toy sizes, to check that everything runs")
    return result


def tasks(args: argparse.Namespace) -> Iterator[tuple[str, str, Callable[[], list[Row]]]]:
    """Each chosen job and model, and what measures it."""
    from tools.benchmarks import captioning, machine
    from tools.benchmarks.contest import Options
    from tools.benchmarks.workloads import SETUPS

    usual = 0.01 if args.tiny else {"cpu": 1.0, "cuda": 0.5}[machine.torch_device()]
    seconds = usual if args.seconds is None else args.seconds
    options = Options(args.rounds, seconds, args.compile, args.tiny, args.set)
    others = [name for name in args.models or () if name not in SETUPS]
    backbones = _backbones(args, others) if "extract" in args.jobs else []
    if unknown := [name for name in others if name not in backbones]:
        parser().error(f"no chosen job has the model {unknown[0]}; captioners: {', '.join(SETUPS)}")
    for job in args.jobs:
        if job == "score":
            yield job, "generated", partial(_score, args)
        elif job == "extract":
            for name in backbones:
                yield job, name, partial(_extract, name, options)
        else:
            usual_models = SELF_CRITICAL_MODELS if job == "self_critical" else SETUPS
            for name in (name for name in args.models or usual_models if name in SETUPS):
                yield job, name, lambda job=job, name=name: [captioning.row(job, name, options)]


def _backbones(args: argparse.Namespace, named: list[str]) -> list[str]:
    from jaxcap.vision.backbones.catalog import BACKBONES

    known = [name for name in BACKBONES if name != "tiny"]
    if args.models:
        return [name for name in named if name in known]
    return ["resnet18"] if args.tiny else known


def _extract(name: str, options: Any) -> list[Row]:
    from tools.benchmarks import extraction

    return [extraction.row(name, options)]


def _score(args: argparse.Namespace) -> list[Row]:
    from tools.benchmarks import scoring

    return scoring.rows(items=10 if args.tiny else 1000, rounds=args.rounds)


def _table(rows: list[Row]) -> str:
    columns = [key for key in COLUMNS if any(key in row for row in rows)]
    cells = [[_cell(row.get(key)) for key in columns] for row in rows]
    return tabulate(cells, [key.replace("_", "\n") for key in columns], disable_numparse=True)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.2f}"
    return "" if value is None else str(value)[:40]


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if any row, or any variant of a baseline, failed."""
    args = parser().parse_args(argv)
    if args.rounds < 1:
        parser().error("--rounds must be at least 1")
    os.environ.update(ENVIRONMENT | dict(os.environ))
    from jaxcap.devices import reuse_memory
    from tools.benchmarks import machine

    reuse_memory()  # as the commands do; the baseline shares the process, and so the gain
    machine.tune_torch()
    facts, rows = machine.describe(), []
    for job, model, measure in list(tasks(args)):
        start = time.perf_counter()
        try:
            found = measure()
        except Exception as error:  # the other rows are still worth having
            traceback.print_exc()
            found = [{"job": job, "model": model, "ratio": None, "error": repr(error)}]
        extras = {"tiny": args.tiny, "overrides": args.set, "seconds": time.perf_counter() - start}
        rows += [row | facts | extras for row in found]
        if args.json:
            write_json(args.json, rows)
        ratios = ", ".join(_cell(row["ratio"]) or "failed" for row in found)
        print(f"{job} {model}: {ratios} ({time.perf_counter() - start:.0f} s)", file=sys.stderr)
    print(", ".join(f"{key}: {value}" for key, value in facts.items()), _table(rows), sep="\n\n")
    failures = [
        f"{row['job']} {row['model']}, {variant}: {message.splitlines()[0]}"
        for row in rows
        for key in ("baseline_failures", "shared_baseline_failures")
        for variant, message in row.get(key, {}).items()
    ]
    if failures:
        print("\nBaseline variants that failed:", *failures, sep="\n")
    return int(bool(failures) or any("error" in row for row in rows))


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])  # the repository, for `tools`
    sys.exit(main())
