"""CEL selectors, each evaluated once for all the devices that it cannot tell apart."""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar
from weakref import WeakValueDictionary

from reconciler.model.json import Json

if TYPE_CHECKING:
    from reconciler.model.devices.cel import Program

Field = tuple[str, str, str]
"""`attributes` or `capacity`, the name as the driver wrote it, and its type."""
LIST = "list"  # the type of any attribute with several values, which are not kept

_MOST_VERDICTS = 200_000
_PLAIN_MICROSECONDS = 25
_COMPILE_MICROSECONDS = 12  # for each character
_KNOWN_PER_MICROSECOND = 4  # devices whose verdict is looked up
_DEVICE = re.compile(r"\bdevice\b")
_PLAIN_READ = re.compile(
    r"""\bdevice\.(?:driver\b|allowMultipleAllocations\b|(?:attributes|capacity)"""
    r"""\[(?:"[-\w.]*"|'[-\w.]*')\](?:\.\??\w+\b(?!\s*\()|\[\??(?:"\w+"|'\w+')\]))"""
)


class DeviceField(NamedTuple):
    section: str
    domain: str
    name: str
    type: str


class DeviceSchema:
    """The fields that a device has. Devices of one kind share it."""

    def __init__(self, driver: str, shareable: bool, fields: tuple[Field, ...]) -> None:
        self.driver, self.shareable, self.written = driver, shareable, fields
        self.fields = [
            DeviceField(section, name.rpartition("/")[0] or driver, name.rpartition("/")[2], kind)
            for section, name, kind in fields
        ]
        self.attributes = {
            f"{each.domain}/{each.name}": index
            for index, each in enumerate(self.fields)
            if each.section == "attributes"
        }


layout_of = lru_cache(maxsize=4096)(DeviceSchema)


class Described(Protocol):
    @property
    def layout(self) -> DeviceSchema: ...

    @property
    def values(self) -> Sequence[Any]: ...


D = TypeVar("D", bound=Described)


class SelectorError(Exception):
    """A selector cannot be evaluated. The text says what is wrong with the expression."""


class OutOfEffort(Exception):
    """The effort is spent. What was worked out is kept, so the next try gets further."""


class Effort:
    """Work done, in rough microseconds. It is counted and not timed, so that runs repeat."""

    def __init__(self, limit: float = math.inf) -> None:
        self.spent, self.limit = 0, limit


_View = tuple[Callable[[Sequence[Any]], Hashable], list[int], dict[Hashable, bool | str]]


class Selector:
    """A CEL selector with its verdicts. It is interned, so equal ones are the same object."""

    def __init__(self, expression: str) -> None:
        self.expression = expression
        # If it reaches into a device only by literal names, no other field can matter.
        is_plain = not _DEVICE.search(_PLAIN_READ.sub("", expression))
        self._names = set(re.findall(r"\w+", expression)) if is_plain else None
        self._views: dict[DeviceSchema, _View] = {}
        self._program: Program | None = None

    def select(self, devices: Iterable[D], effort: Effort) -> list[D]:
        selected, layout = [], None
        for device in devices:
            if device.layout is not layout:
                layout = device.layout
                read, indexes, verdicts = self._views.get(layout) or self._view(layout)
            if (verdict := verdicts.get(seen := read(device.values))) is None:
                if len(verdicts) >= _MOST_VERDICTS:
                    verdicts.clear()
                verdict = verdicts[seen] = self._evaluate(device, indexes, effort)
            if verdict is True:
                selected.append(device)
            elif verdict:
                raise SelectorError(self._quoted(verdict))
        return selected

    @property
    def fault(self) -> str | None:
        """Return why it cannot be evaluated for any device, or None."""
        fault = self._compiled().fault
        return fault and self._quoted(fault)

    def _evaluate(self, device: Described, indexes: list[int], effort: Effort) -> bool | str:
        if effort.spent >= effort.limit:
            raise OutOfEffort
        if self._program is None:
            effort.spent += _COMPILE_MICROSECONDS * len(self.expression)
        program = self._compiled()
        effort.spent += _PLAIN_MICROSECONDS + program.microseconds
        fields = [(device.layout.fields[index], device.values[index]) for index in indexes]
        for field, _ in fields:
            if field.type == LIST and re.search(rf"\b{re.escape(field.name)}\b", self.expression):
                return f"reads the list attribute {field.name}, which this scheduler cannot"
        return program.run(device.layout, [each for each in fields if each[0].type != LIST])

    def _quoted(self, fault: str) -> str:
        return f"`{' '.join(self.expression.split())[:120]}` {fault}"

    def _view(self, layout: DeviceSchema) -> _View:
        names = self._names
        indexes = [i for i, f in enumerate(layout.fields) if names is None or f.name in names]
        view = self._views[layout] = itemgetter(*indexes) if indexes else len, indexes, {}
        return view

    def _compiled(self) -> "Program":
        if self._program is None:
            from reconciler.model.devices.cel import Program  # 20 MiB that most clusters never need

            self._program = Program(self.expression)
        return self._program


_by_expression: WeakValueDictionary[str, Selector] = WeakValueDictionary()


def selectors_of(holder: Json) -> tuple[Selector, ...]:
    expressions = (each["cel"]["expression"] for each in holder.get("selectors") or ())
    return tuple(
        _by_expression.get(each) or _by_expression.setdefault(each, Selector(each))
        for each in expressions
    )


def select(selectors: Iterable[Selector], devices: Sequence[D], effort: Effort) -> Sequence[D]:
    for each in selectors:
        effort.spent += 1 + len(devices) // _KNOWN_PER_MICROSECOND
        devices = each.select(devices, effort)
    return devices
