"""`jaxcap score`: the COCO toolkit's scores for a file of predictions, without Java or JAX.

`import jaxcap` imports this module, so everything heavy is imported where it is used.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcap.command import run_command

if TYPE_CHECKING:
    from jaxcap.metrics.result import Result
    from jaxcap.score.inputs import Predictions, References

_OPTIONS = ("metrics", "id_column", "caption_columns", "language", "cache_dir")


def score(
    predictions: Predictions,
    references: References,
    *,
    metrics: Sequence[str] | None = None,
    id_column: str | None = None,
    caption_columns: Sequence[str] = (),
    language: str = "en",
    cache_dir: str | Path | None = None,
) -> Result:
    """Scores captions as pycocoevalcap does. The result maps `cider`, `bleu_4`, ... to floats.

    `predictions` is a JSON file, a list of COCO results, or a mapping from id to caption.
    `references` is one or several caption files, a list of COCO annotations, or a mapping from id
    to captions. `metrics` are chosen from bleu, meteor, rouge_l and cider; the default is all.
    `id_column`, `caption_columns` and `language` say how to read the reference files.
    """
    systems = [predictions]
    return _score(systems, references, metrics, id_column, caption_columns, language, cache_dir)[0]


def _score(
    systems: Sequence[Predictions],
    references: References,
    metrics: Sequence[str] | None,
    id_column: str | None,
    caption_columns: Sequence[str],
    language: str,
    cache_dir: str | Path | None,
) -> list[Result]:
    """Scores each system against one reading of the references."""
    from jaxcap.config import DataConfig
    from jaxcap.metrics.scorer import ALL, Scorer
    from jaxcap.score.inputs import by_item, read_predictions, read_references

    predicted = [read_predictions(system) for system in systems]
    data = DataConfig(
        id_column=id_column, caption_columns=tuple(caption_columns), language=language
    )
    captions, aliases = read_references(references, data)
    scorer = Scorer(captions, ALL if metrics is None else metrics, cache_dir, language)
    return [scorer.score(by_item(pairs, aliases)) for pairs in predicted]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxcap score",
        description="Scores captions with BLEU, METEOR, ROUGE-L and CIDEr, as pycocoevalcap does.",
    )
    add = parser.add_argument
    results = 'COCO results: [{"image_id": ..., "caption": ...}]'
    add("--predictions", required=True, metavar="FILE", help=results)
    add("--references", required=True, nargs="+", metavar="FILE", help="caption files")
    add("--json", action="store_true", help="print one JSON object, on the toolkit's scale")
    add("--baseline", metavar="FILE", help="other predictions, to compare with in a paired test")
    add("--per-item", type=Path, metavar="FILE", help="write each item's scores here, as JSON")
    add("--metrics", nargs="+", metavar="NAME", help="of bleu meteor rouge_l cider (default: all)")
    add("--id-column", metavar="NAME", help="the references' column of ids")
    add("--caption-columns", nargs="+", default=(), metavar="NAME", help="their caption columns")
    add("--language", default="en", metavar="CODE", help="the references' language (default: en)")
    add("--cache-dir", metavar="DIR", help="where METEOR's index is kept")
    return parser


def _run(arguments: argparse.Namespace) -> None:
    from dataclasses import asdict

    from jaxcap.errors import UserError
    from jaxcap.metrics.result import difference_table, paired_test

    systems = [arguments.predictions, *([arguments.baseline] if arguments.baseline else [])]
    output = arguments.per_item
    if output and output.resolve() in {Path(p).resolve() for p in systems + arguments.references}:
        raise UserError(f"--per-item would overwrite the input {output}. Name another file.")
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    result, *baselines = _score(systems, arguments.references, **options)
    differences = paired_test(result, baselines[0]) if baselines else {}
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(json.dumps(result.per_item(), indent=1) + "\n")
    if arguments.json:
        paired = {key: asdict(row) for key, row in differences.items()}
        print(json.dumps(result.to_json() | ({"paired_test": paired} if paired else {})))
    else:
        print(result.table())
        if differences:
            print(f"\nAgainst {arguments.baseline}:\n\n{difference_table(differences)}")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(_parser(), _run, argv)
