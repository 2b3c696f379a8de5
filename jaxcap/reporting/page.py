"""A report as one HTML file that needs nothing else."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import BinaryIO

import msgspec

from jaxcap.errors import UserError
from jaxcap.files import replacing
from jaxcap.reporting.content import Report

MARK = b"<!doctype html>\n<!-- jaxcap report -->\n"
_SCRIPTS = ("elements.js", "summary.js", "attention.js", "items.js", "main.js")
_SURROGATE = re.compile("[\ud800-\udfff]")


def render(report: Report) -> bytes:
    """All of the user's text is in one JSON block, and the script only ever shows it as text."""
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    page = Template(_asset("page.html"))
    text = page.substitute(policy=policy, style=style, script=script, content=_json(report))
    return MARK + text.encode()


@contextmanager
def claim_report(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is whole. Only a report or an empty file may go."""
    target = path.expanduser().resolve()
    if target.exists():
        if not target.is_file():
            raise UserError(f"{path} is not a file. Give --output a name such as report.html.")
        with target.open("rb") as present:
            if present.read(len(MARK)) not in (b"", MARK):
                raise UserError(
                    f"{path} exists and is not a jaxcap report. "
                    "Choose another --output, or delete it."
                )
    with replacing(target) as file:
        yield file


def _asset(name: str) -> str:
    return (files("jaxcap.reporting") / "assets" / name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _json(report: Report) -> str:
    """JSON that cannot end its element. A byte that is not UTF-8 is shown as Python escapes it."""
    tree = msgspec.to_builtins(report)
    text = json.dumps(tree, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return _SURROGATE.sub(lambda match: rf"\\u{ord(match[0]):x}", text).replace("<", r"\u003c")
