"""A folder of memory-mapped arrays that several jobs can fill at once.

Format 1:

    store.json   {"format": 1, "dtype": "<f2", "row_shape": [2048], "about": {...}}
    NAME.rows    the rows of one writer's items, back to back, in C order
    NAME.index   a JSON line for each item: [key, first row, number of rows]

Each writer appends to a pair of files of its own, so nothing is locked or rewritten. An index line
is written only after its rows are on disk, and a line that is cut short is ignored.
"""

import json
import math
import mmap
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from jaxtyping import Shaped
from numpy.typing import DTypeLike

from jaxcap.errors import UserError
from jaxcap.files import write_json

FORMAT = 1
_COMMIT_SECONDS = 1.0
_INDEX_LINE = msgspec.json.Decoder(tuple[str, int, int])

Rows = Shaped[np.ndarray, "rows *row_shape"]


class Store:
    """Maps keys to read-only arrays of `[rows, *row_shape]`. Reading is thread-safe.

    `about` is kept in the header for people to read. Items that other jobs add appear after this
    store's next `add`, or on opening the folder again.
    """

    def __init__(
        self,
        folder: Path,
        dtype: DTypeLike,
        row_shape: tuple[int, ...],
        about: Mapping[str, Any] | None = None,
    ) -> None:
        self.folder = folder
        self.dtype = np.dtype(dtype).newbyteorder("<")
        self.row_shape = row_shape
        self._row_bytes = self.dtype.itemsize * math.prod(row_shape)
        self._layout = {"dtype": self.dtype.str, "row_shape": list(row_shape)}
        self._about = dict(about or {})
        self._check_header()
        self._read_indexes()

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, key: str) -> Rows:
        shard, first, count = self._items[key]
        if shard not in self._maps:
            with shard.open("rb") as file:
                size = self._shard_rows[shard] * self._row_bytes
                self._maps[shard] = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        mapped, start, size = self._maps[shard], first * self._row_bytes, count * self._row_bytes
        # Asks for these rows alone. Left to page faults, the system reads several times as much.
        mapped.madvise(mmap.MADV_WILLNEED, start - (into := start % mmap.PAGESIZE), into + size)
        return np.ndarray((count, *self.row_shape), self.dtype, mapped, start)

    def add(self, items: Iterable[tuple[str, Rows]]) -> None:
        with self.adding() as put:
            for key, rows in items:
                put(key, rows)

    @contextmanager
    def adding(self) -> Iterator[Callable[[str, Rows], None]]:
        """Gives a function that appends an item. A kill loses only those since the last commit."""
        # The time in the name puts older shards first, so a later duplicate changes nothing.
        shard = self.folder / f"{time.time_ns():020d}-{uuid.uuid4().hex}"
        lines: list[str] = []
        written, committed = 0, -math.inf
        with self._writing():
            self._write_header()

        def put(key: str, rows: Rows) -> None:
            nonlocal written, committed
            if rows.shape[1:] != self.row_shape or rows.dtype != self.dtype or not len(rows):
                raise ValueError(f"{key}: {rows.dtype}{rows.shape} does not fit {self._layout}")
            with self._writing(), shard.with_suffix(".rows").open("ab") as file:
                file.write(np.ascontiguousarray(rows).data)
            lines.append(json.dumps([key, written, len(rows)]) + "\n")
            written += len(rows)
            if time.monotonic() - committed >= _COMMIT_SECONDS:
                self._commit(shard, lines)
                committed = time.monotonic()

        try:
            yield put
        finally:
            self._commit(shard, lines)
        self._read_indexes()

    def _commit(self, shard: Path, lines: list[str]) -> None:
        """Moves `lines` to the shard's index, once the rows that they name are on disk."""
        text = "".join(lines)
        lines.clear()
        if text:
            with self._writing():
                with shard.with_suffix(".rows").open("ab") as rows:
                    _sync(rows)
                with shard.with_suffix(".index").open("a") as index:
                    index.write(text)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(
                f"Cannot write to the feature store {self.folder}: {error.strerror}. Free some "
                "space or set cache_dir to another folder. The features stored so far are kept."
            ) from error

    def _write_header(self) -> None:
        if not (path := self.folder / "store.json").exists():
            write_json(path, {"format": FORMAT, **self._layout, "about": self._about})

    def _check_header(self) -> None:
        path = self.folder / "store.json"
        if not path.exists():
            return
        cure = f"Delete {self.folder} to extract its features again."
        try:
            header = json.loads(path.read_bytes())
            newer = header["format"] > FORMAT
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"Cannot read {path} ({error}). {cure}") from error
        if newer:
            raise UserError(
                f"The feature store {self.folder} has format {header['format']}, and this jaxcap "
                f"reads up to {FORMAT}. Upgrade jaxcap, or set cache_dir to another folder."
            )
        if any(header.get(name) != value for name, value in self._layout.items()):
            raise UserError(f"{path} does not describe rows of {self._layout}. {cure}")

    def _read_indexes(self) -> None:
        self._items: dict[str, tuple[Path, int, int]] = {}
        self._shard_rows: dict[Path, int] = {}
        self._maps: dict[Path, mmap.mmap] = {}
        for index in sorted(self.folder.glob("*.index")):
            # The index is read before the size, since its writer may still be appending.
            lines = index.read_bytes().splitlines()
            shard = index.with_suffix(".rows")
            rows = shard.stat().st_size // self._row_bytes if shard.exists() else 0
            self._shard_rows[shard] = rows
            for line in lines:
                try:
                    key, first, count = _INDEX_LINE.decode(line)
                except ValueError:
                    continue
                if 0 <= first < first + count <= rows:
                    self._items.setdefault(key, (shard, first, count))


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
