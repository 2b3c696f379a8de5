"""Writes one self-contained HTML page with the scores, curves and captions of some runs."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxcap.command import run_command
from jaxcap.errors import UserError


def _run(arguments: argparse.Namespace) -> None:
    # `--run` takes every word that follows it, overrides included.
    folders = [word for word in arguments.run if "=" not in word or Path(word).is_dir()]
    overrides = [word for word in arguments.run if word not in folders] + arguments.overrides
    if not folders:
        raise UserError("--run needs a run folder.")
    if arguments.max_items < 0:
        raise UserError("--max-items cannot be negative. Give 0 for scores and curves alone.")

    from jaxcap.devices import reuse_memory
    from jaxcap.reporting.assembly import assemble
    from jaxcap.reporting.page import claim_report, render
    from jaxcap.run import Run

    reuse_memory()
    runs = [Run.open(folder) for folder in folders]
    with claim_report(arguments.output) as file:
        size = file.write(render(assemble(runs, arguments.split, overrides, arguments.max_items)))
    name = str(arguments.output).encode(errors="backslashreplace").decode()
    print(f"Report: {name} ({size / 1e6:.1f} MB)")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jaxcap report", description=__doc__)
    add = parser.add_argument
    add("--run", required=True, nargs="+", action="extend", metavar="DIR", help="run folders")
    add("--output", required=True, type=Path, metavar="FILE", help="the page to write")
    add("--split", default="test", help="train, validation, test (the default) or all")
    most = "show at most N items, evenly spaced from worst to best (default: %(default)s)"
    add("--max-items", type=int, default=1000, metavar="N", help=most)
    add("overrides", nargs="*", metavar="key=value", help="data.* and decode.*, for every run")
    return run_command(parser, _run, argv)


if __name__ == "__main__":
    sys.exit(main())
