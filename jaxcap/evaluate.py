"""Captions a split with each run's best checkpoint, and scores the captions."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxcap.command import run_command
from jaxcap.errors import UserError


def _run(arguments: argparse.Namespace) -> None:
    from jaxcap.devices import reuse_memory
    from jaxcap.inference.evaluation import evaluate
    from jaxcap.run import Run

    reuse_memory()
    # `--run` takes every word that follows it, overrides included.
    folders = [word for word in arguments.run if "=" not in word or Path(word).is_dir()]
    overrides = [word for word in arguments.run if word not in folders] + arguments.overrides
    runs = [Run.open(folder) for folder in folders]
    if not runs:
        raise UserError("--run needs a run folder.")
    if arguments.output and len({run.folder.name for run in runs}) < len(runs):
        raise UserError("with --output, the run folders need different names.")
    for run in runs:
        output = arguments.output and arguments.output / (run.folder.name if runs[1:] else "")
        print(evaluate(run, arguments.split, overrides, output).summary())


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jaxcap evaluate", description=__doc__)
    add = parser.add_argument
    add("--run", required=True, nargs="+", metavar="DIR", help="run folders")
    add("--split", default="test", help="train, validation, test (the default) or all")
    add("--output", type=Path, metavar="DIR", help="where to write, instead of the run folder")
    add("overrides", nargs="*", metavar="key=value", help="decode.* and data.* settings")
    return run_command(parser, _run, argv)


if __name__ == "__main__":
    sys.exit(main())
