"""Resource-seconds by queue, user and namespace, for as long as pods are bound.

Every replica has the daily totals up to the time `through`, and the starts and ends since. The
leader moves that time on and stores it with the totals, in one write. So whoever leads next counts
on from exactly there, and a standby has seen what the leader did not live to store.
"""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from reconciler.model.accounts import (
    DAY_SECONDS,
    MAX_DAYS,
    OTHERS,
    Payer,
    Totals,
    add,
    day_of,
    unpack_day,
    without_namespaces,
)
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, accumulate

MAX_CHANGES = 200_000
"""Changes of usage that a replica keeps until a leader has stored them. Past that, it adds them
up."""
MAX_COUNTED = 2000
"""Pairs of queue and user with a Prometheus series of their own, and as many further queues. Later
ones become `(others)`."""


class _Change(Struct, gc=False):
    time: float
    payer: Payer
    amounts: Resources
    sign: int


class Accounts:
    def __init__(self) -> None:
        self.through: float | None = None
        self.packed: dict[str, str] = {}  # by day, as stored
        self.open: dict[str, Totals] = {}  # the days that this replica adds to, with every user
        self.uncounted: Totals = {}  # added up, and not yet in `counted`
        self.counted: Totals = {}  # by this process, as leader, with no namespaces
        self.problem: tuple[float, str] | None = None  # the last, and when it was seen
        self._rates: dict[Payer, dict[str, int]] = {}
        self._charges: dict[str, _Change] = {}  # of each bound pod
        self._changes: list[_Change] = []

    @property
    def is_idle(self) -> bool:
        return not (self._charges or self._changes)

    @property
    def has_news(self) -> bool:
        return bool(self._changes)

    def is_charged(self, pod: Pod) -> bool:
        return pod.uid in self._charges

    def start(self, pod: Pod, payer: Payer, amounts: Resources, since: float, now: float) -> None:
        """Start charging a pod, or go on charging it at a new size or to a new payer."""
        if (old := self._charges.get(pod.uid)) is not None:
            if old.payer == payer and old.amounts == amounts:
                return
            self.stop(pod, since := now)
        self._charges[pod.uid] = change = _Change(since, payer, amounts, 1)
        self._note(change)
        if len(self._changes) > MAX_CHANGES + len(self._charges):
            self.add_up(now)
            self.uncounted.clear()

    def stop(self, pod: Pod, time: float) -> None:
        if (old := self._charges.pop(pod.uid, None)) is not None:
            self._note(_Change(max(time, old.time), old.payer, old.amounts, -1))

    def adopt(self, through: float, packed: dict[str, str]) -> None:
        """Replace the totals with those that a leader has stored.

        `through` never moves back, since the changes before it are forgotten.
        """
        self.packed, self.open = packed, {}
        self._move_to(max(through, self.through or 0))

    def set_back(self, through: float) -> None:
        """Move `through` back to an earlier time, and count from there at the present rates."""
        self.through, self._changes = through, []
        for charge in self._charges.values():
            charge.time = min(charge.time, through)

    def since_stored(self, now: float) -> Iterator[tuple[str, Totals]]:
        """Yield each day's usage that is not yet in the totals."""
        start = max(now if self.through is None else self.through, now - MAX_DAYS * DAY_SECONDS)
        while start < now:
            end = min((start // DAY_SECONDS + 1) * DAY_SECONDS, now)
            if totals := self._between(start, end):
                yield day_of(start), totals
            start = end

    def add_up(self, now: float) -> None:
        """Add the usage since `through` to the daily totals, and move `through` to now."""
        for day, totals in self.since_stored(now):
            if day not in self.open:
                self.open[day] = unpack_day(self.packed[day]) if day in self.packed else {}
            for payer, seconds in totals.items():
                add(self.open[day], payer, seconds)
                add(self.uncounted, payer, seconds)
        self._move_to(max(now, self.through or 0))

    def count(self) -> None:
        """Add the uncounted usage to the Prometheus counters.

        Call it only once that usage is stored, or the next leader would count it again.
        """
        for payer, seconds in without_namespaces(self.uncounted).items():
            named = payer in self.counted or len(self.counted) < MAX_COUNTED
            by_queue = Payer(payer.queue, OTHERS)
            if not (named or by_queue in self.counted or len(self.counted) < 2 * MAX_COUNTED):
                by_queue = Payer(OTHERS, OTHERS)
            add(self.counted, payer if named else by_queue, seconds)
        self.uncounted = {}

    def _between(self, start: float, end: float) -> Totals:
        """Return the usage between two times: the present rates, corrected for each change."""
        totals: Totals = {}
        for payer, rates in self._rates.items():
            totals[payer] = {name: rate * (end - start) for name, rate in rates.items()}
        for each in self._changes:
            if each.time > start:
                add(totals, each.payer, each.amounts, -each.sign * (min(each.time, end) - start))
        return {payer: used for payer, row in totals.items() if (used := _positive(row))}

    def _note(self, change: _Change) -> None:
        rates = self._rates.setdefault(change.payer, {})
        accumulate(rates, change.amounts, change.sign)
        if not rates:
            del self._rates[change.payer]
        if change.time > (self.through or 0):
            self._changes.append(change)

    def _move_to(self, through: float) -> None:
        self.through = through
        self._changes = [each for each in self._changes if each.time > through]


def _positive(row: Mapping[str, float]) -> dict[str, float]:
    return {name: amount for name, amount in row.items() if amount > 1e-6}
