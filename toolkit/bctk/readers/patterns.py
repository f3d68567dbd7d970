"""Picking columns by name, pattern or range."""

import re
from collections.abc import Iterable, Sequence

from bctk.errors import BctError, some_of, suggest


def match_columns(patterns: str | Iterable[str], names: Sequence[str]) -> list[str]:
    """The names that the patterns pick, each once, in the order asked for.

    A pattern is a name (exact, or else whatever its case and punctuation), a glob with `*` and `?`, a number
    from 1, a range (`age..stage`, `32..520`, `32-520`, `brca1..`), or several of these with commas between.
    """
    finder = _Finder(list(names))
    asked = [patterns] if isinstance(patterns, str) else patterns
    return list(dict.fromkeys(name for pattern in asked for name in finder.find(pattern)))


def match_column(pattern: str, names: Sequence[str]) -> str:
    """The one name that the pattern picks."""
    found = match_columns([pattern], names)
    if len(found) != 1:
        raise BctError(f"{pattern!r} must pick one column, but picks {len(found)}: {some_of(found)}.")
    return found[0]


def loosely(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\s_.()]+", "", name.casefold())


class _Finder:
    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.positions = {name: position for position, name in enumerate(names)}
        self.spellings: list[dict[str, list[str]]] = []

    def find(self, pattern: str) -> list[str]:
        if found := self._one_pattern(pattern):
            return found
        # A name may itself hold commas, so the longest run of pieces that picks something is taken first.
        pieces, found = [piece for piece in pattern.split(",") if piece.strip()], []
        longest = 1 + max((name.count(",") for name in self.names), default=0)
        while pieces:
            for count in range(min(len(pieces), longest), 0, -1):
                if picked := self._one_pattern(",".join(pieces[:count])):
                    break
            else:
                raise BctError(f"No column matches {pieces[0].strip()!r}. {suggest(pieces[0].strip(), self.names)}")
            found, pieces = found + picked, pieces[count:]
        return found

    def _one_pattern(self, pattern: str) -> list[str]:
        if pattern in self.positions:
            return [pattern]
        pattern = pattern.strip()
        return self._range(pattern) or self._named(pattern) or self._glob(pattern)

    def _named(self, name: str) -> list[str]:
        if name in self.positions:
            return [name]
        if not self.spellings:
            self.spellings = [{}, {}]
            for known in self.names:
                self.spellings[0].setdefault(known.casefold(), []).append(known)
                self.spellings[1].setdefault(loosely(known), []).append(known)
        if found := self.spellings[0].get(name.casefold()) or self.spellings[1].get(loosely(name)):
            return found
        return [self.names[int(name) - 1]] if name.isdecimal() and 1 <= int(name) <= len(self.names) else []

    def _glob(self, pattern: str) -> list[str]:
        if "," in pattern or not re.search(r"[*?]", pattern):
            return []
        expression = re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), re.I | re.S)
        return [name for name in self.names if expression.fullmatch(name)]

    def _range(self, pattern: str) -> list[str]:
        pattern = re.sub(r"^(\d+)-(\d+)$", r"\1..\2", pattern)
        for dots in re.finditer(r"(?=\.\.)", pattern):
            left, right = pattern[: dots.start()].strip(), pattern[dots.start() + 2 :].strip()
            first = self._named(left) if left else self.names[:1]
            last = self._named(right) if right else self.names[-1:]
            if first and last:
                start, stop = sorted((self.positions[first[0]], self.positions[last[-1]]))
                return self.names[start : stop + 1]
        return []
