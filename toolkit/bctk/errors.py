"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice


class BctError(Exception):
    """A problem that the user can fix. The message names the case, the cause and the fix."""


def some_of(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for a message."""
    shown = [str(item) for item in islice(items, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def suggest(given: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known names, or else lists some."""
    by_folded = {name.casefold(): name for name in known}
    if close := get_close_matches(given.casefold(), by_folded):
        return f"Did you mean {' or '.join(repr(by_folded[name]) for name in close)}?"
    return f"There are: {some_of(by_folded.values(), 12)}." if by_folded else "There are none yet."
