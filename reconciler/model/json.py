"""API objects arrive as decoded JSON and are read without an intermediate model."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Json = dict[str, Any]
P = ParamSpec("P")
T = TypeVar("T")


class Unreadable(Exception):
    """An object could not be parsed, and so has changed nothing."""


def read(parse: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    try:
        return parse(*args, **kwargs)
    except Exception as error:
        raise Unreadable from error
