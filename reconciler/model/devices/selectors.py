"""CEL selectors, each evaluated once for all the devices that it cannot tell apart."""

import math
import re
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from reconciler.model.json import Json

Field = tuple[str, str, str]
"""`attributes` or `capacity`, the name as the driver wrote it, and its type."""

_MOST_VERDICTS = 200_000
_PLAIN_MICROSECONDS = 25
_MOST_MICROSECONDS = 5000  # the library ends an evaluation after 10,000 iterations
_LOOP = re.compile(r"\b(?:all|exists|exists_one|map|filter|range|sortBy)\s*\(")
_DEVICE = re.compile(r"\bdevice\b")
_PLAIN_READ = re.compile(
    r"""\bdevice\.(?:driver\b|allowMultipleAllocations\b|(?:attributes|capacity)"""
    r"""\[(?:"[-\w.]*"|'[-\w.]*')\](?:\.\??\w+\b(?!\s*\()|\[\??(?:"\w+"|'\w+')\]))"""
)


class Named(NamedTuple):
    section: str
    domain: str
    name: str
    type: str


class Layout:
    """The fields that a device has. Devices of one kind share it."""

    def __init__(self, driver: str, shareable: bool, fields: tuple[Field, ...]) -> None:
        self.driver, self.shareable, self.written = driver, shareable, fields
        self.fields = [
            Named(section, name.rpartition("/")[0] or driver, name.rpartition("/")[2], kind)
            for section, name, kind in fields
        ]
        self.attributes = {
            f"{each.domain}/{each.name}": index
            for index, each in enumerate(self.fields)
            if each.section == "attributes"
        }


layout_of = lru_cache(maxsize=4096)(Layout)


class SelectorError(Exception):
    """Its text says what is wrong with the expression."""


class OutOfEffort(Exception):
    """What was worked out so far is kept, so the same work gets further the next time."""


class Effort:
    """Work done, in rough microseconds. It is counted and not timed, so that runs repeat."""

    def __init__(self, limit: float = math.inf) -> None:
        self.spent, self.limit = 0, limit


_View = tuple[Callable[[Sequence[Any]], Hashable], list[int], dict[Hashable, bool | str]]


class Selector:
    """Interned, so selectors are equal only if they are the same object."""

    def __init__(self, expression: str) -> None:
        self.expression = expression
        loops = len(_LOOP.findall(expression))
        plain = _PLAIN_MICROSECONDS + len(expression) // 10
        self._cost = min(plain * 4 ** min(loops, 8), _MOST_MICROSECONDS)
        # If it reaches into a device only by literal names, no other field can matter.
        is_plain = not _DEVICE.search(_PLAIN_READ.sub("", expression))
        self._names = set(re.findall(r"\w+", expression)) if is_plain else None
        self._views: dict[Layout, _View] = {}
        self._program: Callable[[Layout, list[tuple[Named, Any]]], bool | str] | None = None

    def accepts(self, layout: Layout, values: Sequence[Any], effort: Effort) -> bool:
        read, indexes, verdicts = self._views.get(layout) or self._view(layout)
        if (verdict := verdicts.get(seen := read(values))) is None:
            if effort.spent >= effort.limit:
                raise OutOfEffort
            effort.spent += self._cost
            if len(verdicts) >= _MOST_VERDICTS:
                verdicts.clear()
            fields = [(layout.fields[index], values[index]) for index in indexes]
            verdict = verdicts[seen] = self._compiled()(layout, fields)
        if isinstance(verdict, str):
            raise SelectorError(f"`{' '.join(self.expression.split())[:120]}` {verdict}")
        return verdict

    def _view(self, layout: Layout) -> _View:
        names = self._names
        indexes = [i for i, f in enumerate(layout.fields) if names is None or f.name in names]
        view = self._views[layout] = itemgetter(*indexes) if indexes else len, indexes, {}
        return view

    def _compiled(self) -> Callable[[Layout, list[tuple[Named, Any]]], bool | str]:
        if self._program is None:
            from reconciler.model.devices.cel import Program  # 20 MiB that most clusters never need

            self._program = Program(self.expression).run
        return self._program


_by_expression: WeakValueDictionary[str, Selector] = WeakValueDictionary()


def selectors_of(holder: Json) -> tuple[Selector, ...]:
    expressions = (each["cel"]["expression"] for each in holder.get("selectors") or ())
    return tuple(
        _by_expression.get(each) or _by_expression.setdefault(each, Selector(each))
        for each in expressions
    )
