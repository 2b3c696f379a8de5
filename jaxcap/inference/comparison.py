"""One table for several runs: the mean and spread across seeds, and a test against a baseline."""

import csv
import dataclasses
import io
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from jaxcap.config_files import as_tree
from jaxcap.errors import UserError, listing
from jaxcap.inference.formats import inert, printable
from jaxcap.metrics.result import LABELS, Result, paired_test
from jaxcap.preparation import digest
from jaxcap.run import Run

SCORES = ("bleu_4", "meteor", "rouge_l", "cider")


class Row(NamedTuple):
    """The runs that differ only in their seed. Scores are times 100."""

    name: str  # the first run's
    runs: int
    means: dict[str, float]
    deviations: dict[str, float]  # the sample's; empty for one run
    test: tuple[float, float, float, float] | None  # CIDEr's difference, its interval, and p


def compare(runs: Sequence[Run], results: Sequence[Result], baseline: Run) -> list[Row]:
    """The test pairs each item's mean over one row's seeds with its mean over the baseline's."""
    groups: dict[str, list[tuple[Run, Result]]] = {}
    for run, result in zip(runs, results, strict=True):
        groups.setdefault(_recipe(run), []).append((run, result))
    base = _pooled([result for _, result in groups[_recipe(baseline)]])
    unique = len({run.folder.name for run in runs}) == len(runs)
    rows = []
    for recipe, members in groups.items():
        own, folder, test = [result for _, result in members], members[0][0].folder, None
        scores = {k: [100 * r[k] for r in own] for k in SCORES if all(k in r for r in results)}
        if recipe != _recipe(baseline):
            cider = paired_test(_pooled(own), base)["cider"]
            low, high = cider.interval
            test = 100 * cider.difference, 100 * low, 100 * high, cider.p_value
        rows.append(
            Row(
                printable(folder.name if unique else f"{folder.parent.name}/{folder.name}"),
                len(own),
                {key: statistics.mean(values) for key, values in scores.items()},
                {key: statistics.stdev(values) for key, values in scores.items() if own[1:]},
                test,
            )
        )
    return rows


def _recipe(run: Run) -> str:
    return digest([run.record.identity | {"seed": None}, as_tree(run.config().decode)])


def _pooled(results: Sequence[Result]) -> Result:
    if len({(result.signature, result.ids) for result in results}) > 1:
        raise UserError("runs that differ only in their seed were scored on different items.")
    cider = np.mean([result.statistics["cider"] for result in results], axis=0)
    return dataclasses.replace(results[0], statistics={"cider": cider})


def _table(rows: list[Row], style: str, escape: Callable[[str], str] = str) -> str:
    def cells(row: Row) -> list[str]:
        scores = [
            f"{mean:.1f}" + (f" ± {row.deviations[key]:.1f}" if row.deviations else "")
            for key, mean in row.means.items()
        ]
        test = ["baseline", ""]
        if row.test:
            test = ["{:+.1f} ({:+.1f}, {:+.1f})".format(*row.test), f"{row.test[3]:.3f}"]
        return [escape(row.name), str(row.runs), *scores, *test]

    headers = ["Run", "Seeds", *map(LABELS.get, rows[0].means), "CIDEr difference", "p"]
    align = ["left"] + ["right"] * (len(headers) - 1)
    body = list(map(cells, rows))
    return tabulate(body, headers, style, disable_numparse=True, colalign=align) + "\n"  # type: ignore[arg-type]


def text_table(rows: list[Row]) -> str:
    return _table(rows, "simple")


def _markdown(rows: list[Row]) -> str:
    return _table(rows, "pipe", lambda name: re.sub(r"[][\\`*_<>|&~$!#:@]", r"\\\g<0>", name))


def _latex(rows: list[Row]) -> str:
    # The braces keep a name such as `[x]` from being read as an option of the row before.
    table = _table(rows, "latex_booktabs").replace("±", r"$\pm$")
    return re.sub(r"(?m)^ (?=[\[*])", " {}", table)


def _csv(rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    columns = [name for key in rows[0].means for name in (key, f"{key}_deviation")]
    writer.writerow(["run", "seeds", *columns, "cider_difference", "low", "high", "p"])
    for row in rows:
        scores = [x for key, mean in row.means.items() for x in (mean, row.deviations.get(key))]
        writer.writerow([inert(row.name), row.runs, *scores, *(row.test or [None] * 4)])
    return text.getvalue()


def table_format(path: Path) -> Callable[[list[Row]], str]:
    formats = {".csv": _csv, ".md": _markdown, ".tex": _latex}
    if path.suffix.lower() not in formats:
        raise UserError(f"--table {path} has no known suffix. Use one of {listing(formats)}.")
    return formats[path.suffix.lower()]
