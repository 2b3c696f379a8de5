"""The error for mistakes that the user can cure."""

from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the user's files or settings. The message names the cause and the cure."""


def listing(names: Iterable[object], most: int = 10) -> str:
    """Joins names for a message, counting those past `most` instead of showing them."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
