"""Everything that can be reached from some objects, as text, to show that none of it changed."""

from collections.abc import Mapping, Set

import numpy as np

# Each is a function of the rest, and is filled when it is first asked for.
_CACHES = {"_memos", "_labels", "_load", "_stale_load", "_queries", "_summed", "sums", "by_label"}
_CACHES |= {"_arrays", "_epoch", "_table", "_coverage", "_departures"}


def fingerprint(*roots):
    lines, seen, unvisited = set(), {}, [(str(index), root) for index, root in enumerate(roots)]
    while unvisited:
        path, value = unvisited.pop()
        if isinstance(value, np.ndarray):
            lines.add(f"{path} = {value.tolist()}")
        elif isinstance(value, str | bytes | int | float | None):
            lines.add(f"{path} = {value!r}")
        elif id(value) not in seen and not callable(value):
            seen[id(value)] = value
            name = f"{type(value).__name__}@{id(value)}"
            unvisited += [(f"{name}.{part}", each) for part, each in _parts(value)]
    return lines


def _parts(value):
    if isinstance(value, Mapping):
        return [(_name(key), each) for key, each in value.items()]
    if isinstance(value, Set):
        return [(_name(each), True) for each in value]
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    slots = (name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()))
    names = {*slots, *getattr(value, "__dict__", ())} - _CACHES - {"__weakref__"}
    return [(name, getattr(value, name, None)) for name in names]


def _name(key):
    return repr(key) if isinstance(key, str | int | tuple) else hash(key)
