"""Extracts missing features, trains, and scores the best checkpoint on the test split.

The same command again resumes.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxcap.command import config_parser, run_command


def _run(arguments: argparse.Namespace) -> None:
    from jaxcap.config_files import load_config
    from jaxcap.devices import reuse_memory
    from jaxcap.training.job import train

    reuse_memory()
    config = load_config(arguments.config, arguments.overrides)
    run, evaluation = train(config, Path(arguments.config).stem)
    if evaluation:
        print(evaluation.summary(examples=5))
    print(f"Run: {run.folder}")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(config_parser("train", __doc__), _run, argv)


if __name__ == "__main__":
    sys.exit(main())
