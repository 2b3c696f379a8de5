"""Writes the rows of `benchmark.py --json` into docs/performance.md, as a table and a chart.

The files must be from one device, which decides the section.

python -m tools.performance_page FILE [FILE ...]
"""

import json
import sys
from pathlib import Path
from typing import Any

from tools.pages import rewrite, table

Row = dict[str, Any]
BLOCKS_FOR_1X = 8


def cells(row: Row) -> list[str]:
    def both(key: str, form: str) -> str:
        values = row.get(key), row.get(f"baseline_{key}")
        return " / ".join("" if value is None else format(value, form) for value in values)

    shared = f" ({row['shared_ratio']:.2f})" if "shared_ratio" in row else ""
    return [
        *(f"`{row['job']}`", row["model"], f"**{row['ratio']:.2f}**{shared}"),
        *(
            both("rate", ",.0f" if row["rate"] >= 1000 else ".4g"),
            both("spread", ".0%"),
            both("compile_seconds", ".0f"),
        ),
        both("peak_mb", ".0f"),
        format(row["matmul_share"], ".0%") if row.get("matmul_share") else "",
        row["baseline_variant"],
    ]


def chart(rows: list[Row]) -> str:
    lines = [f"{'PyTorch':<31}{'█' * BLOCKS_FOR_1X} 1"]
    for row in rows:
        bar = "█" * round(BLOCKS_FOR_1X * row["ratio"])
        lines.append(f"{row['job']:<14}{row['model']:<17}{bar} {row['ratio']:.1f}")
    return "\n".join(["```text", *lines, "```"])


def main() -> None:
    found = (row for name in sys.argv[1:] for row in json.loads(Path(name).read_bytes()))
    rows = list({(row["job"], row["model"]): row for row in found if "peak_mb" in row}.values())
    headers = "Job", "Model", "Ratio", "Rate", "Spread", "Compile, s", "Peak MB", "Matmul share"
    kind = "cpu" if rows[0]["device"] == rows[0]["cpu"] else "gpu"
    rewrite("performance.md", f"{kind} table", table(list(map(cells, rows)), *headers, "Baseline"))
    rewrite("performance.md", f"{kind} chart", chart(rows))


if __name__ == "__main__":
    main()
