"""On which nodes some claims could be met. A node is looked at again only once it has changed."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reconciler.model.devices import search
from reconciler.model.devices.claims import DeviceAllocation, DeviceChoice, DeviceDemand
from reconciler.model.devices.needs import extended_demand
from reconciler.model.devices.selectors import Effort, OutOfEffort, SelectorError
from reconciler.state.devices.inventory import DeviceInventory, Stock
from reconciler.state.devices.usage import DeviceUsage, pool_of
from reconciler.state.nodes import Mask

FITS = "devices"
SELECTOR_FAILS = "a device selector fails"
UNSURVEYED = "devices not looked at, as its selectors are costly"

# The effort that a first survey gets at once, and in all. A gang that has begun cannot wait.
AT_ONCE_MICROSECONDS, URGENT_MICROSECONDS, _MOST_MICROSECONDS = 65_000, 150_000, 5_000_000
_NODE_MICROSECONDS = 12
_MOST_SURVEYS = 2048
_MOST_LONG_SEARCHES = 4  # in one look at the nodes; the searches after those get few steps
_FEW_STEPS = 64

Extended = tuple[tuple[str, str, str, int], ...]


class WantedDevices(NamedTuple):
    demands: tuple[DeviceDemand, ...]
    extended: Extended = ()


class Miss(NamedTuple):
    cause: str
    error: str | None = None


def unserved(inventory: DeviceInventory, extended: Extended, node: str) -> Extended:
    """Return the extended resources that no device plugin serves on the node."""
    found = inventory.nodes.get(node) if extended else None
    return tuple(each for each in extended if not (found and found.allocatable.get(each[0])))


class Surveys:
    def __init__(self, inventory: DeviceInventory, usage: DeviceUsage) -> None:
        self.inventory, self.usage = inventory, usage
        self.clock = 0  # counts changes
        self.remote_changed = 0
        self.on_unfinished: Callable[[Survey], None] = lambda survey: None
        self._changed = np.zeros(0, np.int64)  # by column
        self._surveys: dict[WantedDevices, Survey] = {}

    def of(self, wanted: WantedDevices) -> "Survey":
        if (survey := self._surveys.pop(wanted, None)) is None:
            survey = Survey(self, wanted)
            if len(self._surveys) >= _MOST_SURVEYS:
                del self._surveys[next(iter(self._surveys))]
        self._surveys[wanted] = survey
        return survey

    def forget(self, class_name: str) -> None:
        """Drop the surveys of a class, so that those given up as too costly are tried again."""
        self._surveys = {k: v for k, v in self._surveys.items() if class_name not in v.classes}

    @property
    def changed(self) -> np.ndarray:
        if (more := self.inventory.nodes.width - len(self._changed)) > 0:
            self._changed = np.pad(self._changed, (0, more))
        return self._changed

    def note_node(self, column: int) -> None:
        self.clock += 1
        self.changed[column] = self.clock

    def note_allocation(self, allocation: DeviceAllocation) -> None:
        """Make stale the nodes that an allocation concerns, as it has begun or ceased to count."""
        nodes = self.inventory.nodes
        for pool in {pool_of(self.inventory, each.device) for each in allocation.results}:
            for place in pool.shelves if pool else ():
                if pool and (place.node is None or len(pool.shelves) > 1):
                    self.clock = self.remote_changed = self.clock + 1
                    break
                if place.node in nodes.columns:
                    self.note_node(nodes.columns[place.node])

    def solve(
        self,
        demands: Sequence[DeviceDemand],
        stock: Stock,
        effort: Effort,
        steps: int = search.MOST_STEPS,
    ) -> list[list[DeviceChoice]] | Miss:
        usage = self.usage
        options = [option for demand in demands for option in demand.options]
        for option in options if stock.errors else ():
            if error := stock.errors.get(option.class_name):
                return Miss(SELECTOR_FAILS, f"in class {option.class_name}, {error}")
        try:
            offers = search.offers_for(demands, stock.by_class, usage, effort)
        except SelectorError as error:
            return Miss(SELECTOR_FAILS, str(error))
        found: list[list[DeviceChoice]] | str
        if isinstance(offers, str):
            found = offers
        elif search.is_plain(demands, offers):
            found = [[*(first := offers[0][0][0]).choices[: first.wanted]]]
        else:
            found = search.DeviceSearch(demands, offers, usage, steps).run(effort)
        if stock.faults and (isinstance(found, str) or any(o.count is None for o in options)):
            classes = {option.class_name for option in options}
            for pool, shelf in stock.faults:
                if not (shelf.devices and classes.isdisjoint(shelf.by_class)):
                    return Miss(f"{(pool.fault or '').partition(':')[0]} device pool")
        return Miss(found) if isinstance(found, str) else found


class Survey:
    """For some wanted devices, whether each node can supply them, and if not, why."""

    def __init__(self, surveys: Surveys, wanted: WantedDevices) -> None:
        self.complete = False  # every node has been looked at once
        self.effort = 0  # until then
        self.errors: dict[int, str] = {}  # by column
        self.epoch = -1  # of the inventory, when the errors were last up to date
        self._surveys, self._wanted, self._nodes = surveys, wanted, surveys.inventory.nodes
        demands = [*wanted.demands, *([extended_demand(wanted.extended)] * bool(wanted.extended))]
        self.classes = {option.class_name for each in demands for option in each.options}
        self._ranked = any(len(request) > 1 for each in demands for request in each.requests)
        self._clock = -1
        self._codes = {FITS: 0}
        self._verdicts, self._ranks = np.zeros((2, 0), np.int16)
        self._remote: Mask = np.zeros(0, np.bool_)
        self._seen = np.zeros(0, np.int64)

    def rules(self) -> list[tuple[str, Mask]]:
        """Return each cause that turns some node away, with the nodes that pass it."""
        self.look(URGENT_MICROSECONDS)
        rules = [(rule, self._verdicts != code) for rule, code in self._codes.items() if code]
        return rules if self.complete else [*rules, (UNSURVEYED, self._seen >= 0)]

    def ranks(self) -> np.ndarray | None:
        """Return how far down their `firstAvailable` lists the requests must go on each node."""
        if not self._ranked:
            return None
        self.look(URGENT_MICROSECONDS)
        return self._ranks

    @property
    def is_local(self) -> bool:
        """Return whether only what happens on a node changes its verdict."""
        return not self._remote.any()

    @property
    def is_unfinished(self) -> bool:
        return not self.complete and self.effort < _MOST_MICROSECONDS

    def look(self, first_effort: int) -> None:
        """Bring the survey up to date. What takes more effort goes on in the background."""
        if self.complete:
            self.advance(effort := Effort(URGENT_MICROSECONDS))
            if self._clock != self._surveys.clock:
                self._seen[list(self._stale())] = -1
                self.complete, self.effort = False, effort.spent
        elif not self.effort:
            self.advance(Effort(first_effort))
        if not self.complete:
            self._widen()
            if self.is_unfinished:
                self._surveys.on_unfinished(self)

    def advance(self, effort: Effort) -> None:
        """Survey the stale nodes until the effort is spent."""
        surveys, began = self._surveys, effort.spent
        if self._clock == surveys.clock and len(self._seen) == self._nodes.width:
            return
        alike: dict[Hashable, tuple[Miss | None, int]] = {}
        long_searches = 0
        try:
            for column in self._stale():
                if effort.spent >= effort.limit:
                    return
                name = self._nodes.names[column]
                stock = surveys.inventory.stock(name)
                extended = unserved(surveys.inventory, self._wanted.extended, name)
                # Nodes with no devices of their own have the very same ones as others.
                kind: Hashable = column
                if not (stock.faults or stock.errors):
                    kind = extended, *[id(stock.by_class.get(each)) for each in self.classes]
                if kind not in alike:
                    steps = search.MOST_STEPS if long_searches < _MOST_LONG_SEARCHES else _FEW_STEPS
                    miss, _ = alike[kind] = self._look(stock, extended, effort, steps)
                    long_searches += miss is not None and miss.cause == search.GAVE_UP
                self._note(column, *alike[kind])
                self._remote[column] = not self.classes.isdisjoint(stock.remote)
                self._seen[column] = surveys.clock
        except OutOfEffort:
            return
        finally:
            self.effort += 0 if self.complete else effort.spent - began
        self.complete, self._clock, self.epoch = True, surveys.clock, surveys.inventory.epoch

    def _widen(self) -> None:
        if (more := self._nodes.width - len(self._seen)) > 0:
            self._seen = np.pad(self._seen, (0, more), constant_values=-1)
            self._verdicts = np.pad(self._verdicts, (0, more))
            self._ranks = np.pad(self._ranks, (0, more))
            self._remote = np.pad(self._remote, (0, more))

    def _stale(self) -> Iterator[int]:
        self._widen()
        surveys = self._surveys
        stale = surveys.changed > self._seen
        if surveys.remote_changed > self._clock:
            stale |= self._remote & (self._seen < surveys.remote_changed)
        return iter(np.flatnonzero(stale & self._nodes.present).tolist())

    def _look(
        self, stock: Stock, extended: Extended, effort: Effort, steps: int
    ) -> tuple[Miss | None, int]:
        demands = self._wanted.demands + ((extended_demand(extended),) if extended else ())
        effort.spent += _NODE_MICROSECONDS
        found = self._surveys.solve(demands, stock, effort, steps) if demands else []
        if isinstance(found, Miss):
            return found, 0
        if not self._ranked:
            return None, 0
        taken = {choice.option for each in found for choice in each}
        requests = (request for demand in demands for request in demand.requests)
        return None, sum(i for each in requests for i, option in enumerate(each) if option in taken)

    def _note(self, column: int, miss: Miss | None, rank: int) -> None:
        self._verdicts[column] = self._codes.setdefault(miss.cause, len(self._codes)) if miss else 0
        self._ranks[column] = rank
        if miss and miss.error:
            self.errors[column] = miss.error
        elif self.errors:
            self.errors.pop(column, None)
