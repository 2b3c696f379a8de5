"""Divides a batch job's results among files, and joins them."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from jaxcap.errors import UserError, listing
from jaxcap.files import write_json
from jaxcap.shard import WHOLE, Shard, choose_shard

T = TypeVar("T")
logger = logging.getLogger(__name__)


class Division(NamedTuple):
    shard: Shard = WHOLE
    merge_only: bool = False

    @classmethod
    def parse(cls, shard: str | None, merge: int | None) -> "Division":
        if merge is not None and not 2 <= merge < 10**5:
            raise UserError("--merge takes the number of shards, from 2 to 99,999.")
        return cls(choose_shard(shard)) if merge is None else cls(Shard(0, merge), True)

    def results(
        self, folder: Path, job: str, compute: Callable[[Shard], list[T]], row: Any
    ) -> list[T] | None:
        """Every shard's rows in order, or None while other shards are unfinished.

        `job` is a digest of all that decides the rows, so that no other job's shard is taken.
        """
        own, total = self.shard
        if total == 1:
            return compute(WHOLE)
        paths = [folder / f"{job[:16]}-{number}-of-{total}.json" for number in range(total)]
        if not self.merge_only:
            if paths[own].exists():
                logger.info("Shard %s is already done.", self.shard)
            else:
                write_json(paths[own], msgspec.to_builtins(compute(self.shard)))
        if missing := [number for number, path in enumerate(paths) if not path.exists()]:
            if self.merge_only:
                raise UserError(
                    f"shards {listing(missing)} of {total} are missing from {folder}, for this "
                    f"model, data and settings. Run them, as with --shard {missing[0]}/{total}."
                )
            logger.info("Shard %s is done. Not done yet: %s.", self.shard, listing(missing))
            return None
        return [item for path in paths for item in _read(path, row)]


UNDIVIDED = Division()


def _read(path: Path, row: Any) -> list[Any]:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), list[row])
    except (ValueError, msgspec.ValidationError) as error:
        raise UserError(f"{path} is damaged. Delete it, and run that shard again.") from error
