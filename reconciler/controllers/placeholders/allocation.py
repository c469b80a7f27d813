"""The allocations that a gang has, and whether they are enough for its members to bind."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from reconciler.state.allocations import Allocation


@dataclass(slots=True)
class GangAllocations:
    allocations: dict[Allocation, None] = field(default_factory=dict)
    whole: bool = False  # every owed slot has an allocation
    secured: bool = False  # and is safe, so members may bind
    arrived: Counter[str] = field(default_factory=Counter)  # by group: bound since the last sync
    shrunk: bool = False  # an allocation was released since then

    def note_granted(self, allocation: Allocation) -> None:
        self.allocations[allocation] = None

    def note_released(self, allocation: Allocation) -> None:
        del self.allocations[allocation]
        self.shrunk = True

    def note_filled(self, allocation: Allocation, group: str) -> None:
        self.allocations.pop(allocation, None)
        self.arrived[group] += 1

    def note_synced(self) -> None:
        self.shrunk = False

    def take_arrivals(self) -> Counter[str]:
        arrived, self.arrived = self.arrived, Counter()
        return arrived

    def judge(self, *, whole: bool, secured: bool = False) -> None:
        self.whole, self.secured = whole, secured

    @property
    def has_members(self) -> bool:
        return any(allocation.member for allocation in self.allocations)

    def by_group(self) -> defaultdict[str | None, list[Allocation]]:
        groups = defaultdict[str | None, list[Allocation]](list)
        for allocation in self.allocations:
            groups[allocation.group].append(allocation)
        return groups
