"""Captions a split with each run's best checkpoint, and scores the captions."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxcap.command import add_shard_arguments, run_command
from jaxcap.errors import UserError


def _run(arguments: argparse.Namespace) -> None:
    from jaxcap.devices import refuse_idle_gpu, reuse_memory
    from jaxcap.files import write_text
    from jaxcap.inference.comparison import compare, table_format, text_table
    from jaxcap.inference.evaluation import evaluate_share
    from jaxcap.inference.sharding import Division
    from jaxcap.run import Run

    reuse_memory()
    refuse_idle_gpu()
    # `--run` takes every word that follows it, overrides included.
    folders = [word for word in arguments.run if "=" not in word or Path(word).is_dir()]
    overrides = [word for word in arguments.run if word not in folders] + arguments.overrides
    if not folders:
        raise UserError("--run needs a run folder.")
    if arguments.ensemble and (arguments.baseline or arguments.table):
        raise UserError("an ensemble gives one result, so it takes no --baseline or --table.")
    baseline = Run.open(arguments.baseline or folders[0])
    runs = list({run.folder.resolve(): run for run in [baseline, *map(Run.open, folders)]}.values())
    groups = [runs] if arguments.ensemble else [[run] for run in runs]
    if arguments.output and len({group[0].folder.name for group in groups}) < len(groups):
        raise UserError("with --output, the run folders need different names.")
    formats = {path: table_format(path) for path in arguments.table}
    division, results = Division.parse(arguments.shard, arguments.merge), []
    for group in groups:
        output = arguments.output and arguments.output / (
            group[0].folder.name if groups[1:] else ""
        )
        if evaluation := evaluate_share(group, arguments.split, overrides, output, division):
            results.append(evaluation.result)
            print(evaluation.summary(), file=sys.stderr if groups[1:] else sys.stdout)
    if len(results) == len(groups) and (groups[1:] or formats):
        rows = compare(runs, results, baseline)
        print(text_table(rows), end="")
        for path, render in formats.items():
            write_text(path, render(rows))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jaxcap evaluate", description=__doc__)
    add = parser.add_argument
    add("--run", required=True, nargs="+", metavar="DIR", help="run folders")
    add("--split", default="test", help="train, validation, test (the default) or all")
    add("--output", type=Path, metavar="DIR", help="where to write, instead of the run folder")
    add("--baseline", metavar="DIR", help="the run to test the others against; default: the first")
    table = "write the table of runs to a .csv, .md or .tex file; may be repeated"
    add("--table", type=Path, action="append", default=[], metavar="FILE", help=table)
    add("--ensemble", action="store_true", help="decode with all the runs as one model")
    add_shard_arguments(parser, merges=True)
    add("overrides", nargs="*", metavar="key=value", help="decode.* and data.* settings")
    return run_command(parser, _run, argv)


if __name__ == "__main__":
    sys.exit(main())
