"""The ways in which a job ends early with a message, and no traceback."""

import signal
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the user's files or settings. The message names the cause and the cure."""


class Stopped(Exception):
    """A signal has ended the job, with all its work saved."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}. The same command goes on.")
        self.status = 128 + number  # as if the signal had killed it, which it does at other times


STOP_STATUSES = (128 + signal.SIGINT, 128 + signal.SIGTERM)


def listing(names: Iterable[object], most: int = 10) -> str:
    """Joins names for a message, counting those past `most` instead of showing them."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
