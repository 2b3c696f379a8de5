"""What all commands share: logs on standard error, and exit status 2 for a user's mistake."""

import argparse
import errno
import logging
import sys
from collections.abc import Callable, Sequence

from jaxcap.errors import Stopped, UserError


def config_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """The arguments of a command that takes a config."""
    parser = argparse.ArgumentParser(prog=f"jaxcap {name}", description=description)
    shipped = "a YAML file, or a shipped config such as quickstart, video or msvd/dfs_cm"
    parser.add_argument("--config", required=True, metavar="FILE", help=shipped)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as train.epochs=5")
    fetch = "fetch the weights that the config needs, for a machine with no network, and stop"
    parser.add_argument("--download-only", action="store_true", help=fetch)
    return parser


def add_shard_arguments(parser: argparse.ArgumentParser, *, merges: bool) -> None:
    group = parser.add_mutually_exclusive_group()
    share = "do one share of the work, such as 0/8; `array` is this task of a SLURM job array"
    group.add_argument("--shard", metavar="NUMBER/TOTAL", help=share)
    if merges:
        merge = "only join this many finished shards; a missing one is an error"
        group.add_argument("--merge", type=int, metavar="TOTAL", help=merge)


def run_command(
    parser: argparse.ArgumentParser,
    action: Callable[[argparse.Namespace], int | None],
    argv: Sequence[str] | None,
) -> int:
    """Parses `argv` and runs `action`. Returns the exit status."""
    arguments = parser.parse_intermixed_args(argv)
    logger = logging.getLogger("jaxcap")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        return action(arguments) or 0
    except (UserError, OSError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        cure = ". Free some disk space, and run the same command again." * full
        print(f"{parser.prog}: error: {error}{cure}", file=sys.stderr)
        return 2
    except Stopped as stop:
        print(f"{parser.prog}: {stop}", file=sys.stderr)
        return stop.status
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return 130
