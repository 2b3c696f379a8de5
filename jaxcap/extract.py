"""Fills the feature store for a config, without training. The same command again resumes."""

import argparse
import sys
from collections.abc import Sequence

from jaxcap.command import config_parser, run_command


def _run(arguments: argparse.Namespace) -> None:
    from jaxcap.cache import cache_root
    from jaxcap.config import SPLITS
    from jaxcap.config_files import load_config
    from jaxcap.devices import cache_compilations, reuse_memory
    from jaxcap.preparation import check_data, prepare

    reuse_memory()
    config = load_config(arguments.config, arguments.overrides)
    cache_compilations(config.cache_dir)
    prepared = prepare(config, check_data(config), SPLITS)
    store = cache_root(config.cache_dir) / "features"
    print(f"The features of {len(prepared.usable):,} items are ready. The store is {store}")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(config_parser("extract", __doc__), _run, argv)


if __name__ == "__main__":
    sys.exit(main())
