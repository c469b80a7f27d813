"""The seats that a gang has, and whether they are enough for its members to bind."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from reconciler.state.seats import Seat


@dataclass(slots=True)
class Allocation:
    seats: dict[Seat, None] = field(default_factory=dict)
    whole: bool = False  # every owed slot has a seat
    secured: bool = False  # and is safe, so members may bind
    arrived: Counter[str] = field(default_factory=Counter)  # by group: bound since the last sync
    shrunk: bool = False  # a seat was released since then

    def note_granted(self, seat: Seat) -> None:
        self.seats[seat] = None

    def note_released(self, seat: Seat) -> None:
        del self.seats[seat]
        self.shrunk = True

    def note_filled(self, seat: Seat, group: str) -> None:
        self.seats.pop(seat, None)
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
        return any(seat.member for seat in self.seats)

    def by_group(self) -> defaultdict[str | None, list[Seat]]:
        groups = defaultdict[str | None, list[Seat]](list)
        for seat in self.seats:
            groups[seat.group].append(seat)
        return groups
