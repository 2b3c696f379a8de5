"""Collects what is wrong with a data set, so that one message tells all of it."""

import logging
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from jaxcap.config import Split
from jaxcap.errors import UserError, listing

log = logging.getLogger(__name__)


class Kind(NamedTuple):
    """A kind of problem, and how to cure it."""

    title: str
    cure: str


class Skipped(NamedTuple):
    """An item that `data.skip_bad` left out."""

    id: str | int
    split: Split | None
    reason: str


class Problem(NamedTuple):
    kind: Kind
    id: str | int
    detail: str = ""

    @property
    def reason(self) -> str:
        return f"{self.kind.title}: {self.detail}" if self.detail else self.kind.title


def report(problems: Collection[Problem], *, skip_bad: bool) -> None:
    """Raises one UserError that lists the problems by kind. With `skip_bad`, logs it instead."""
    if not problems:
        return
    by_kind: dict[Kind, list[str]] = defaultdict(list)
    for kind, id_, detail in problems:
        by_kind[kind].append(f"{id_} ({detail})" if detail else str(id_))
    text = "\n".join(
        f"- {kind.title} ({len(ids):,}): {listing(ids)}. {kind.cure}."
        for kind, ids in by_kind.items()
    )
    if not skip_bad:
        raise UserError(
            f"The data has problems:\n{text}\nTo go on without these, set data.skip_bad=true."
        )
    log.warning("Going on without these, as data.skip_bad is set:\n%s", text)
