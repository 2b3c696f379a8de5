"""Extracts missing features, trains, and scores the best checkpoint on the test split.

The same command again resumes.
"""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxcap.command import config_parser, run_command


def _run(arguments: argparse.Namespace) -> None:
    from jaxcap import cluster
    from jaxcap.config_files import load_config
    from jaxcap.devices import refuse_idle_gpu, reuse_memory
    from jaxcap.preparation import download
    from jaxcap.training.job import train

    reuse_memory()
    config = load_config(arguments.config, arguments.overrides)
    if arguments.download_only:
        print(download(config))
        return
    cluster.join(arguments.coordinator, arguments.process)
    refuse_idle_gpu()
    if not cluster.is_first():
        logging.getLogger("jaxcap").setLevel(logging.ERROR)
    run, evaluation = train(config, Path(arguments.config).stem)
    if evaluation:
        print(evaluation.summary(examples=5))
    if cluster.is_first():
        print(f"Run: {run.folder}")
    cluster.wait_for_all()


def main(argv: Sequence[str] | None = None) -> int:
    parser = config_parser("train", __doc__)
    add = parser.add_argument
    add("--coordinator", metavar="HOST:PORT", help="process 0's address, for several processes")
    add("--process", metavar="NUMBER/TOTAL", help="such as 0/4; srun and mpirun need none")
    parser.parse_intermixed_args(argv)  # so that --help and typing errors need no JAX
    from jaxcap.cluster import exit_status

    return exit_status(lambda: run_command(parser, _run, argv))


if __name__ == "__main__":
    sys.exit(main())
