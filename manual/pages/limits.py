"""Every public constant of the package whose name begins with `MAX_` is a limit."""

import re
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module

from manual.markdown import code, table
from manual.source import ROOT, constants, described, details
from reconciler.model import limits

_OBJECT, _OTHER = "One object", "Scheduling"
_TITLES = {  # by the start of a module's path. The first that matches applies.
    ("model/config/",): "The config",
    ("model/history", "state/history/"): "The history of jobs",
    ("model/accounts", "state/accounts", "state/shares"): "The accounts",
    ("model/records", "model/tuning"): _OTHER,
    ("model/", "decoding/", "policy/", "web/admission/"): _OBJECT,
    ("state/journal", "web/"): "What the API keeps in memory",
    ("simulation/", "commands/"): "Simulations",
}
_HEADINGS = ("At most", "Of")


def blocks() -> Iterator[str]:
    rows = defaultdict[str, list[tuple[str, str]]](list)
    for path in sorted((ROOT / "reconciler").rglob("*.py")):
        if re.search(r"^(\w+, )*MAX_\w+", path.read_text(), re.MULTILINE):
            place = path.relative_to(ROOT / "reconciler").with_suffix("").as_posix()
            title = next((t for starts, t in _TITLES.items() if place.startswith(starts)), _OTHER)
            module = import_module(f"reconciler.{place.replace('/', '.')}")
            rows[title] += (
                (_amount(name, value), described(module, name))
                for name, value in constants(module)
                if name.startswith("MAX_")
            )
    rows[_OBJECT] += (
        (f"{most:,}", f"Entries in a pod's {code(name)}.")
        for name, most in limits.POD_LISTS.items()
    )
    rows[_OBJECT] += (
        (f"{most:,}", f"Values in the {code(part)} of a {kind}.")
        for kind, parts in limits.PARTS.items()
        for part, most in parts.items()
    )
    yield "# Limits"
    yield "These limits are fixed. [Settings](settings.md) has those that you can change."
    for title in dict.fromkeys((_OBJECT, *_TITLES.values())):
        yield f"## {title}"
        yield details(limits) * (title == _OBJECT)
        yield table(_HEADINGS, rows[title])


def _amount(name: str, value: float) -> str:
    units = {"GiB": 2**30, "MiB": 2**20, "MB": 10**6, "kB": 1000, "KiB": 2**10, "bytes": 1}
    if not name.endswith("BYTES"):
        return f"{value:,}"
    return next(f"{value // size:,} {unit}" for unit, size in units.items() if value % size == 0)
