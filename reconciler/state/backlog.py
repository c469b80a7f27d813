"""The work that waits for room, kept in the order in which it is to be tried.

An ask is one pod, or all the unseated slots of one gang. Asks that would get the same answer
share a line, and only a line's head is ever tried. A line that got no for an answer is parked
until something changes that could help it. The other lines hang in their queues, and each queue
keeps its lines and children sorted, so a pick walks one path and a grant re-sorts only that path.
In a leaf that orders its users, each user is one more step on that path.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from reconciler.model.pod import Occupant, Pod
from reconciler.model.resources import Resources, accumulate
from reconciler.model.shape import Shape
from reconciler.state.applications import Application
from reconciler.state.layout import Layout
from reconciler.state.queues import Meter, Queue
from reconciler.state.ranking import Ranking, SortKey
from reconciler.state.reports import Wait
from reconciler.state.signals import Signal

Owner = str | Application  # a pod's UID, or a gang
_by_order = attrgetter("order")
_LINES_PER_STEP = 4000


class Tier(IntEnum):
    """Each tier is served before the next. All but the last bypass the queues' order."""

    DAEMON = 0
    BEGUN = 1  # a gang that has begun
    PREEMPTOR = 2
    REPLACEMENT = 3  # or a pod whose volume is being made; a victim must not undo its preemptor
    TOP = 4  # an operator has moved it to the front
    RESERVED = 5
    QUEUED = 6


class Need(NamedTuple):
    occupant: Occupant
    group: str | None = None


class Duration(NamedTuple):
    """In seconds from a grant until the room is free again."""

    limit: float | None = None
    expected: float | None = None
    grace: float | None = None  # from an eviction, if it is opportunistic


@dataclass(slots=True, eq=False)
class Ask:
    owner: Owner
    app: Application
    lead: Pod  # gives the ask its age, and carries its reservation's record
    needs: list[Need]
    requests: Resources
    priority: int
    tier: Tier
    kind: Hashable  # equal for asks that fit the same places
    order: SortKey  # in its leaf
    duration: Duration
    handicap: float = 0  # how much younger it counts for being large, in a responsive queue
    parent: str | None = None  # the UID of a running pod that may end only after this has run
    unblocks_parent: bool = False  # it is a driver's first executor, so the driver lies idle
    minds_one_slot: bool = False  # its gang's clock starts when one slot would fit
    has_driver: bool = False  # its parent is known to wait for it
    was_promised: bool = False  # its start, by an earlier leader
    passed: tuple[int, float] = (0, 0)  # by its own account's work: how often, and since when
    overdue: bool = False  # for that, so its account's usage holds it back no more
    topped: float = 0  # when it was moved to the front
    layout: Layout | None = None
    line: "Line | None" = None
    wait: Wait | None = None  # None until it has been tried
    some_slot_fits: bool = False
    own_tier: Tier = field(init=False)  # without what a reservation or a preemption adds
    shapes: Collection[Shape] = field(init=False)
    _turn: SortKey = field(init=False)

    def __post_init__(self) -> None:
        self.own_tier = self.tier
        self._turn = (
            Tier.RESERVED,
            -self.priority,
            self.lead.created + self.handicap,
            self.lead.sequence,
        )
        self.shapes = tuple(dict.fromkeys(need.occupant.shape for need in self.needs))

    def go_first_for_parent(self) -> None:
        """Among the reservations of its priority."""
        self.unblocks_parent, self._turn = True, (*self._turn[:2], 0, self.lead.sequence)

    @property
    def rank(self) -> SortKey:
        """The one total order of reservations. A review of fair share may change it."""
        if self.tier < Tier.RESERVED:
            return self.tier, -self.topped, self.app.submitted, *self.lead.age_order
        if fair_turn := self.app.account.turn:
            # A lone driver's usage would keep its own executor waiting for ever.
            idles = self.has_driver and self.app.usage.get("pods") == 1
            if idles or self.was_promised or self.overdue:
                fair_turn = (-math.inf,)
            return self._turn[:2] + fair_turn + self._turn[2:]
        return self._turn

    @property
    def occupants(self) -> list[Occupant]:
        return [need.occupant for need in self.needs]

    @property
    def is_gang(self) -> bool:
        return self.owner is self.app


@dataclass(slots=True, eq=False, weakref_slot=True)
class Line:
    key: Hashable
    tier: Tier
    queue: Queue
    head: Ask  # the first of `asks`, and the last to have been that once there are none
    user: Meter | None = None  # if its leaf orders users
    asks: list[Ask] = field(default_factory=list)  # by `order`
    untold: dict[Ask, None] = field(default_factory=dict)  # have not been given `wait`
    wait: Wait | None = None  # the last refusal, kept while the line is tried again
    over_quota: tuple[SortKey, Wait] | None = None  # what the asks from that order on are told
    parked: bool = False
    offered: bool = False  # though parked, it is ranked, because it may fit now
    meters: tuple[Meter, ...] = ()  # what it is parked on; none means nodes

    @property
    def is_set_aside(self) -> bool:
        return self.parked and not self.offered


@dataclass(slots=True, eq=False)
class Branch:
    """The part of a queue, or of one user's work in a leaf, that has something to try."""

    queue: Queue
    user: Meter | None = None
    entries: Ranking["Line | Branch"] = field(default_factory=Ranking)
    shortest: Ranking[Line] = field(default_factory=Ranking)  # its lines that have a duration
    priority: int = 0
    age: SortKey = ()

    @property
    def first_line(self) -> Line | None:
        first = self.entries.first
        return first.first_line if isinstance(first, Branch) else first


class Backlog:
    def __init__(
        self, rank_line: Callable[[Line], SortKey], rank_branch: Callable[[Branch], SortKey]
    ) -> None:
        self.asks: dict[Owner, Ask] = {}
        self.incomplete: dict[Ask, None] = {}  # of begun gangs, and replacements
        self.priorities: dict[int, int] = {}  # how many lines have each
        self.lines_in: dict[Queue, int] = {}  # by leaf
        self.filed: Signal[[Ask]] = Signal()
        self.withdrawn: Signal[[Owner]] = Signal()  # it waits for room no more
        self.outdated: Signal[[Owner]] = Signal()  # it is to be filed again
        self.parked: Signal[[Line]] = Signal()
        self.unparked: Signal[[Line]] = Signal()
        self.told: Signal[[Ask]] = Signal()  # its `wait` or `some_slot_fits` changed
        self.reordered: Signal[[bool]] = Signal()  # ranks are new; and whether their order is
        self.foremost_turn: SortKey | None = None  # of the accounts that waited then
        self._outdated: set[Owner] = set()
        self._rank_line = rank_line
        self._rank_branch = rank_branch
        self._lines: dict[Hashable, Line] = {}
        self._ahead: Ranking[Line] = Ranking()
        self._branches: dict[Queue | Meter, Branch] = {}
        self._fair_lines: dict[Application, dict[Line, None]] = {}
        self._stale_lines: dict[Line, None] = {}
        self._stale_branches: dict[Queue | Meter, None] = {}

    def lines(self) -> Iterator[Line]:
        return iter(self._lines.values())

    def file(self, ask: Ask) -> None:
        self._outdated.discard(ask.owner)
        self._add(ask)
        self.filed.emit(ask)

    def withdraw(self, owner: Owner) -> None:
        if self._remove(owner) or owner in self._outdated:
            self._outdated.discard(owner)
            self.withdrawn.emit(owner)

    def outdate(self, owner: Owner) -> None:
        """Its ask no longer holds. What is reserved for it is kept until it is filed again."""
        if self._remove(owner):
            self._outdated.add(owner)
            self.outdated.emit(owner)

    def _add(self, ask: Ask) -> None:
        self._remove(ask.owner)
        account = ask.app.account
        fair = account.queue.spec.properties.fair
        per_app = fair or any(meter.limit.max_applications for meter in account.meters)
        alone = ask.tier is not Tier.QUEUED
        key = (
            ask
            if alone
            else (
                account,
                ask.priority,
                ask.kind,
                ask.duration,
                ask.parent,
                ask.unblocks_parent,
                ask.app if per_app else None,
            )
        )
        line = self._lines.get(key)
        if line is None:
            line = self._lines[key] = Line(key, ask.tier, account.queue, ask, account.user_meter)
            accumulate(self.lines_in, {line.queue: 1})
            accumulate(self.priorities, {ask.priority: 1})
            if fair:
                self._fair_lines.setdefault(ask.app, {})[line] = None
        self.asks[ask.owner] = ask
        ask.line = line
        if ask.own_tier in (Tier.BEGUN, Tier.REPLACEMENT):
            self.incomplete[ask] = None
        insort(line.asks, ask, key=_by_order)
        line.untold[ask] = None
        if line.asks[0] is ask:
            line.head = ask
            self.wake(line)

    def _remove(self, owner: Owner) -> Ask | None:
        ask = self.asks.pop(owner, None)
        if ask is None or ask.line is None:
            return None
        line, ask.line = ask.line, None
        self.incomplete.pop(ask, None)
        asks = line.asks
        place = 0 if ask is line.head else bisect_left(asks, ask.order, key=_by_order)
        del asks[asks.index(ask, place)]
        line.untold.pop(ask, None)
        if ask is line.head:
            line.head = asks[0] if asks else ask
            self.wake(line)  # the next head may be old enough to reserve, or have a clock to start
        if not line.asks:
            del self._lines[line.key]
            accumulate(self.lines_in, {line.queue: -1})
            accumulate(self.priorities, {ask.priority: -1})
            if (lines := self._fair_lines.get(ask.app)) is not None:
                lines.pop(line, None)
                if not lines:
                    del self._fair_lines[ask.app]
        return ask

    def move(self, ask: Ask, tier: Tier) -> None:
        if ask.tier is not tier:
            ask.tier = tier
            self._add(ask)

    def park(self, line: Line, meters: tuple[Meter, ...]) -> None:
        self.wake(line)
        line.parked, line.meters = True, meters
        self.parked.emit(line)

    def offer(self, line: Line, offered: bool = True) -> None:
        line.offered = offered
        self._stale_lines[line] = None

    def wake(self, line: Line) -> None:
        self._stale_lines[line] = None
        if line.parked:
            line.parked = line.offered = False
            self.unparked.emit(line)

    def usage_changed(self, app: Application) -> None:
        queue: Queue | None = app.account.queue
        while queue is not None and queue not in self._branches:
            queue = queue.parent
        if queue is not None:
            self._stale_branches[queue] = None
        if (user := app.account.user_meter) in self._branches:
            self._stale_branches[user] = None
        if app in self._fair_lines:
            self._stale_lines.update(self._fair_lines[app])

    def reorder(self, foremost_turn: SortKey | None, changed: bool) -> None:
        """Accounts have new turns."""
        self.foremost_turn = foremost_turn
        self._stale_lines.update(dict.fromkeys(self._ahead))
        self.reordered.emit(changed)

    def pick(self, root: Queue, is_behind_a_holder: Callable[[Ask], bool]) -> Line | None:
        """The line to try next. What follows a holder in its leaf is tried shortest first."""
        self._refile()
        queued: Line | Branch | None = self._branches.get(root)
        while isinstance(queued, Branch):
            leaf, queued = queued, queued.entries.first
        if (first := self._ahead.first) is not None and not (
            queued and _overtakes(queued.head, first.head)
        ):
            return first
        short = leaf.shortest.first if queued else None
        if queued and short and short is not queued and short.head.priority >= queued.head.priority:
            return short if is_behind_a_holder(queued.head) else queued
        return queued

    def overtaker_of(self, line: Line) -> Line | None:
        """The first of its leaf, if that would pass it there. Call it right after `pick`."""
        leaf = self._branches.get(line.queue) if line.tier is Tier.RESERVED else None
        first = leaf.first_line if leaf else None
        return first if first and _overtakes(first.head, line.head) else None

    @property
    def has_much_to_sort(self) -> bool:
        return len(self._stale_lines) > _LINES_PER_STEP

    def sort_some(self) -> None:
        """A part of what `pick` would do in one step."""
        lines = list(islice(self._stale_lines, _LINES_PER_STEP))
        self._refile_lines(lines)
        for line in lines:
            del self._stale_lines[line]

    def _refile_lines(self, lines: Collection[Line]) -> None:
        for line in lines:
            rank = self._rank_line(line) if line.asks and not line.is_set_aside else None
            if line.tier is Tier.QUEUED:
                self._file(line, rank, line.queue, line.user)
                self._file_by_duration(line, rank)
            elif rank is None:
                self._ahead.discard(line)
            else:
                self._ahead.put(line, rank)

    def _refile(self) -> None:
        self._refile_lines(self._stale_lines)
        self._stale_lines.clear()
        while self._stale_branches:
            key, _ = self._stale_branches.popitem()
            branch = self._branches.get(key)
            if branch is None:
                continue
            empty = branch.entries.first is None
            if empty:
                del self._branches[key]
            if above := branch.queue if branch.user else branch.queue.parent:
                self._file(branch, None if empty else self._rank_branch(branch), above)

    def _file_by_duration(self, line: Line, rank: SortKey | None) -> None:
        ask = line.head
        if (seconds := ask.duration.expected or ask.duration.limit) and (
            branch := self._branches.get(line.user or line.queue)
        ):
            if rank is None or line.queue.spec.properties.fair:
                branch.shortest.discard(line)
            else:
                branch.shortest.put(line, (-ask.priority, seconds, *ask.order))

    def _file(
        self, entry: Line | Branch, rank: SortKey | None, queue: Queue, user: Meter | None = None
    ) -> None:
        """With no rank, the entry has nothing to try."""
        branch = self._branches.get(key := user or queue)
        if rank is not None:
            branch = branch or self._branches.setdefault(key, Branch(queue, user))
            branch.entries.put(entry, rank)
        elif branch is None or not branch.entries.discard(entry):
            return
        self._stale_branches[key] = None


def takes_turns(one: Ask, other: Ask) -> bool:
    """In a responsive leaf, and where past usage decides, a holder keeps its place only against
    work whose turn is later."""
    mine, theirs = one.app.account, other.app.account
    responsive = mine.queue is theirs.queue and mine.queue.spec.properties.order == "responsive"
    return responsive or (bool(mine.standings) and mine.is_rival_of(theirs))


def _overtakes(queued: Ask, ahead: Ask) -> bool:
    if ahead.tier is not Tier.RESERVED or queued.priority < ahead.priority:
        return False
    return queued.priority > ahead.priority or (
        takes_turns(queued, ahead) and queued.rank < ahead.rank
    )
