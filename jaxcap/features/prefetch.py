"""Runs generators ahead in threads, keeping their order and a bound on memory."""

import queue
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Generic, TypeVar

T = TypeVar("T")


def prefetched(
    generators: Iterable[Generator[T, None, None]], threads: int, depth: int
) -> Generator[Iterator[T], None, None]:
    """Yields an iterator for each generator, with the same items and the same exception.

    Each runs at most `depth` items ahead, and is abandoned when the next one is asked for.
    """
    window: deque[_Channel[T]] = deque()
    with ThreadPoolExecutor(threads, "jaxcap-decode") as pool:
        try:
            for generator in generators:
                window.append(_Channel(generator, pool, depth))
                if len(window) > 2 * threads:
                    yield iter(window[0])
                    window.popleft().close()
            while window:
                yield iter(window[0])
                window.popleft().close()
        finally:
            for channel in window:
                channel.close()


class _Channel(Generic[T]):
    """One generator's items, on their way from a thread to the consumer."""

    def __init__(
        self, generator: Generator[T, None, None], pool: ThreadPoolExecutor, depth: int
    ) -> None:
        self._queue: queue.SimpleQueue[tuple[T] | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(depth)
        self._closed = False
        self._task: Future[None] = pool.submit(self._fill, generator)
        self._task.add_done_callback(lambda _: self._queue.put(None))

    def _fill(self, generator: Generator[T, None, None]) -> None:
        with closing(generator):
            for item in generator:
                # Python joins the pool at exit, so a consumer that never closes must not hang it.
                while not self._room.acquire(timeout=0.5):
                    if not threading.main_thread().is_alive():
                        raise RuntimeError("Python is exiting")
                if self._closed:
                    return
                self._queue.put((item,))

    def __iter__(self) -> Iterator[T]:
        while (entry := self._queue.get()) is not None:
            self._room.release()
            yield entry[0]
        self._task.result()

    def close(self) -> None:
        self._closed = True
        self._task.cancel()
        self._room.release()
