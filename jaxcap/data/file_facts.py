"""Remembers what was learned by reading files, for as long as they do not change."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import xxhash
from filelock import FileLock
from tqdm import tqdm

from jaxcap.errors import UserError
from jaxcap.files import replacing

# A file this fresh could change again within one tick of its file system's clock.
SETTLE_NS = 2_000_000_000

Question = tuple[str, str]  # a path, and what is asked about it
_Record = tuple[tuple[int, int, int], str]  # size, mtime and ctime, and the answer


class FileFacts:
    """Answers kept in the cache folder, under `topic`. Concurrent jobs may share them."""

    def __init__(self, cache_dir: Path, topic: Iterable[str | Path]) -> None:
        name = _hash(repr(sorted(str(Path(part).expanduser().absolute()) for part in topic)))
        self._file = cache_dir / "files" / f"{name}.msgpack"

    def learn(
        self, questions: Iterable[Question], answer: Callable[[Question], str], title: str
    ) -> dict[Question, str | UserError]:
        """Each question's answer, remembered or computed in threads. Failures are not kept."""
        known, fresh = self._load(), {}

        def compute(question: Question) -> str | UserError:
            try:
                settled, stamp = time.time_ns() - SETTLE_NS, _stamp(question[0])
                value = answer(question)
            except OSError as error:
                return UserError(f"{question[0]}: {error.strerror or error}")
            except UserError as error:
                return error
            if stamp[2] < settled:
                fresh[_hash(repr(question))] = (stamp, value)
            return value

        answers: dict[Question, str | UserError] = {}
        questions = list(dict.fromkeys(questions))
        for question in questions:
            with contextlib.suppress(KeyError, OSError):
                stamp, value = known[_hash(repr(question))]
                if stamp == _stamp(question[0]):
                    answers[question] = value
        todo = [question for question in questions if question not in answers]
        pool = ThreadPoolExecutor(8)
        try:
            results = tqdm(pool.map(compute, todo), title, len(todo), delay=2, mininterval=1)
            answers.update(zip(todo, results, strict=True))
        finally:  # an interrupted check keeps its progress
            pool.shutdown(cancel_futures=True)
            self._save(fresh)
        return answers

    def _load(self) -> dict[str, _Record]:
        try:
            return msgspec.msgpack.decode(self._file.read_bytes(), type=dict[str, _Record])
        except (OSError, msgspec.DecodeError):
            return {}

    def _save(self, fresh: dict[str, _Record]) -> None:
        if not fresh:
            return
        # A cache that cannot be written only costs time.
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self._file.with_suffix(".lock")), replacing(self._file) as file:
                file.write(msgspec.msgpack.encode(self._load() | fresh))


def _stamp(path: str) -> tuple[int, int, int]:
    status = os.stat(path)  # noqa: PTH116  (making a Path takes longer than the call)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _hash(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode())
