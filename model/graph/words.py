"""Phrases that messages share."""

from collections.abc import Iterable

_LISTED = 8


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    """Quoted, and cut off when there are many."""
    return joined(map(repr, names))


def joined(phrases: Iterable[str], most: int = _LISTED) -> str:
    """As in "a, b and c"."""
    phrases = list(phrases)
    *rest, last = phrases if len(phrases) <= most else [*phrases[:most], f"{len(phrases) - most:,} more"]
    return f"{', '.join(rest)} and {last}" if rest else last
