"""Captions videos and images, and folders of them, with a run or an export."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxcap.command import add_shard_arguments, run_command

_OPTIONS = ("--model", "--json", "--output", "--window", "--shard", "--merge", "--help", "-h")


def _run(arguments: argparse.Namespace) -> int:
    from jaxcap.devices import refuse_idle_gpu, reuse_memory
    from jaxcap.inference.captioning import caption_files
    from jaxcap.inference.formats import json_line, text_line
    from jaxcap.inference.sharding import Division

    reuse_memory()
    refuse_idle_gpu()
    division = Division.parse(arguments.shard, arguments.merge)
    overrides = [word for word in arguments.paths if _is_override(word)]
    paths = [Path(word) for word in arguments.paths if word not in overrides]
    line = json_line if arguments.json else text_line
    failed = caption_files(
        arguments.model, paths, overrides, arguments.output, arguments.window, line, division
    )
    if failed:
        print(f"jaxcap caption: {failed:,} could not be captioned.", file=sys.stderr)
    return 1 if failed else 0


def _is_override(word: str) -> bool:
    return bool(re.match(r"(\w+\.[\w.]+|decode|cache_dir)=", word)) and not os.path.lexists(word)


def _with_plain_paths(words: list[str]) -> list[str]:
    """Puts `./` before the files that look like options, and before everything after `--`."""
    end = words.index("--") if "--" in words else len(words)
    return [
        f"./{word}" if word[:1] == "-" and word not in _OPTIONS and os.path.lexists(word) else word
        for word in words[:end]
    ] + [word if Path(word).is_absolute() else f"./{word}" for word in words[end + 1 :]]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jaxcap caption", description=__doc__)
    add = parser.add_argument
    model = "the model's folder; repeat the option for an ensemble"
    add("--model", required=True, action="append", type=Path, metavar="RUN_OR_EXPORT", help=model)
    add("--json", action="store_true", help="print JSON Lines, with `path` and `caption`")
    resumable = "also write a .jsonl, .csv, .vtt or .srt file; the same command again resumes"
    add("--output", type=Path, metavar="FILE", help=resumable)
    each = "caption each video in windows of this length (5 for .vtt and .srt)"
    add("--window", type=float, metavar="SECONDS", help=each)
    add_shard_arguments(parser, merges=True)
    add("paths", nargs="+", metavar="PATH", help="files, folders, and any decode.key=value")
    return run_command(
        parser, _run, _with_plain_paths(list(sys.argv[1:] if argv is None else argv))
    )


if __name__ == "__main__":
    sys.exit(main())
