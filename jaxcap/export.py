"""Writes a run's best checkpoint, with its backbones, as a self-contained model folder."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxcap.command import run_command


def _run(arguments: argparse.Namespace) -> None:
    from jaxcap.inference.exporting import export_run
    from jaxcap.run import Run

    print(f"Export: {export_run(Run.open(arguments.run), arguments.output, arguments.overrides)}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jaxcap export", description=__doc__)
    add = parser.add_argument
    add("--run", required=True, metavar="DIR", help="a run folder")
    add("--output", required=True, type=Path, metavar="DIR", help="the folder to write")
    add("overrides", nargs="*", metavar="key=value", help="such as decode.beam_size=3")
    return run_command(parser, _run, argv)


if __name__ == "__main__":
    sys.exit(main())
