"""Rewrites the generated sections of the pages in docs/."""

from pathlib import Path

from tabulate import tabulate

DOCS = Path(__file__).parents[1] / "docs"


def table(rows: list[list[str]], *headers: str) -> str:
    return tabulate(rows, headers, "github", disable_numparse=True)


def rewrite(page: str, section: str, text: str) -> None:
    """A section lies between two comments that hold its name."""
    path, mark = DOCS / page, f"<!-- {section} -->"
    before, _, after = path.read_text("utf-8").split(mark)
    path.write_text(f"{before}{mark}\n\n{text}\n\n{mark}{after}", "utf-8")
