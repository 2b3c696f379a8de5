"""Fills the feature store for a config, without training. The same command again resumes."""

import argparse
import sys
from collections.abc import Sequence

from jaxcap.command import add_shard_arguments, config_parser, run_command
from jaxcap.shard import choose_shard


def _run(arguments: argparse.Namespace) -> None:
    from jaxcap.cache import cache_root
    from jaxcap.config import SPLITS
    from jaxcap.config_files import load_config
    from jaxcap.devices import cache_compilations, refuse_idle_gpu, reuse_memory
    from jaxcap.preparation import check_data, download, prepare

    reuse_memory()
    config = load_config(arguments.config, arguments.overrides)
    if arguments.download_only:
        print(download(config))
        return
    shard = choose_shard(arguments.shard)
    refuse_idle_gpu()
    cache_compilations(config.cache_dir)
    prepared = prepare(config, check_data(config), SPLITS, shard)
    store = cache_root(config.cache_dir) / "features"
    print(f"The features of {len(prepared.usable):,} items are ready. The store is {store}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = config_parser("extract", __doc__)
    add_shard_arguments(parser, merges=False)
    return run_command(parser, _run, argv)


if __name__ == "__main__":
    sys.exit(main())
