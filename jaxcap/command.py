"""What all commands share: logs on standard error, and exit status 2 for a user's mistake."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence

from jaxcap.errors import UserError


def config_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """The arguments of a command that takes a config."""
    parser = argparse.ArgumentParser(prog=f"jaxcap {name}", description=description)
    shipped = "a YAML file, or a shipped config such as quickstart, video or msvd/dfs_cm"
    parser.add_argument("--config", required=True, metavar="FILE", help=shipped)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as train.epochs=5")
    return parser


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
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return 130
