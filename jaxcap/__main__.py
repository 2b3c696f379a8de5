"""`jaxcap NAME ...` is `python -m jaxcap.NAME ...`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

COMMANDS = {
    "train": "extract features, train, and score the test split",
    "evaluate": "caption and score a split with a run's best checkpoint",
    "score": "score a file of predictions",
    "caption": "caption videos and images",
    "extract": "fill the feature store",
    "export": "write a self-contained model folder",
    "report": "write one HTML page with scores, curves and captions",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="jaxcap", description="Video and image captioning.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(words[:1]).command
    return importlib.import_module(f"jaxcap.{command}").main(words[1:])


if __name__ == "__main__":
    sys.exit(main())
