"""Remembering what users' text was read as, in bounded memory.

A cache that is keyed by a tenant's text uses `remembered`, and not `lru_cache`.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")

_SHORT = 2048  # characters; the number of entries bounds what such arguments take
_MOST_LONG = 1 << 20


def remembered(entries: int) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Return a decorator like `lru_cache` that starts afresh when long arguments reach a MiB.

    A plain one would keep a thousand versions of one pod's annotation of 256 KiB.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        stored = 0

        @lru_cache(maxsize=entries)
        def cached(*args: P.args, **kwargs: P.kwargs) -> T:
            nonlocal stored
            if (length := _length(args)) > _SHORT and (stored := stored + length) > _MOST_LONG:
                cached.cache_clear()
                stored = length
            return function(*args, **kwargs)

        return cast(Callable[P, T], cached)

    return decorate


def shared_copies(kind: type[T]) -> Callable[[T], T]:
    """Return a function that swaps a value for an equal recent one, so that many hold one copy."""
    return remembered(256)(lambda value: value)


shared_path = shared_copies(str)
"""Several tables are keyed by an object's NAMESPACE/NAME, and enter it one after the other."""


def _length(value: object) -> int:
    if isinstance(value, tuple):
        return sum(map(_length, value))
    return len(value) if isinstance(value, str | bytes) else 0
