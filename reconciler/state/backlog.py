"""The work that waits for capacity, kept in the order in which it is to be tried.

An ask is one pod, or all the unallocated slots of one gang. Asks that would get the same answer
share an equivalence class, and only its head is ever tried. A class that was refused is
unschedulable until something changes that could help it. The other classes are filed under their
queues, and each queue keeps its classes and children sorted, so a pick walks one path and a grant
re-sorts only that path. In a leaf that orders its users, each user is one more step on that path.
"""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Collection, Container, Hashable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from reconciler.model.pod import Occupant, Pod
from reconciler.model.resources import Resources, accumulate
from reconciler.model.shape import Shape
from reconciler.state.applications import Application
from reconciler.state.contention import Contention
from reconciler.state.layout import Layout
from reconciler.state.queues import Queue, QuotaUsage
from reconciler.state.ranking import Ranking, SortKey
from reconciler.state.reports import WaitReason
from reconciler.state.signals import Signal

Owner = str | Application  # a pod's UID, or a gang
_by_order = attrgetter("order")
_CLASSES_PER_STEP = 4000


class Tier(IntEnum):
    """Each tier is served before the next. All but the last bypass the queues' order."""

    DAEMON = 0
    BEGUN = 1  # a gang that has begun
    PREEMPTOR = 2
    REPLACEMENT = 3  # or a pod whose volume is being made; a victim must not undo its preemptor
    TOP = 4  # an operator has moved it to the front
    RESERVED = 5
    QUEUED = 6


class Promise(IntEnum):
    """The grounds on which an ask's start is promised."""

    NONE = 0
    BY_LIMITS = 1  # time limits prove it
    BY_GUARANTEE = 2  # and it fits its queue's unused guarantee, so no other queue can delay it


class Need(NamedTuple):
    occupant: Occupant
    group: str | None = None


class Duration(NamedTuple):
    """The seconds from a grant until the capacity is free again."""

    limit: float | None = None
    expected: float | None = None
    grace: float | None = None  # from an eviction, if it is opportunistic
    is_trusted: bool = True  # if not, `expected` orders the work but lets it backfill nothing

    @property
    def trusted(self) -> float | None:
        return self.expected if self.is_trusted else None

    @property
    def length(self) -> float | None:
        """Return the run time by which work is ordered.

        With both a limit and an estimate it is their geometric mean, since each says something that
        the other lacks.
        """
        limit, expected = self.limit, self.expected
        return math.sqrt(limit * expected) if limit and expected else limit or expected


@dataclass(slots=True, eq=False)
class Ask:
    """A request for capacity: one pod, or all the unallocated slots of one gang."""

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
    size_penalty: float = 0  # how much younger it counts for being large, in a responsive queue
    requeued_age: float = math.inf  # which its job kept when it was requeued
    parent: str | None = None  # the UID of a running pod that may end only after this has run
    unblocks_parent: bool = False  # it is a driver's first executor, so the driver lies idle
    minds_one_slot: bool = False  # its gang's clock starts when one slot would fit
    has_driver: bool = False  # its parent is known to wait for it
    promise: Promise = Promise.NONE
    restored: bool = False  # it had a reservation under an earlier leader
    in_vain: bool = False  # waiting was of no use to it when it last tried to reserve
    passed: tuple[int, float] = (0, 0)  # by its own account's work: how often, and since when
    overdue: bool = False  # passed so often that its account's usage delays it no more
    topped: float = 0  # when it was moved to the front
    destinations: tuple[Hashable, ...] = ()  # the owners of what its job's move holds for it
    layout: Layout | None = None
    eq_class: "EquivalenceClass | None" = None
    wait: WaitReason | None = None  # None until it has been tried
    some_slot_fits: bool = False
    own_tier: Tier = field(init=False)  # without what a reservation or a preemption adds
    shapes: tuple[Shape, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.own_tier = self.tier
        self.shapes = _shapes_of(self.needs)

    def __copy__(self) -> "Ask":
        """Copy the ask several times as fast as the default, since each flavor is a copy."""
        other = object.__new__(Ask)
        for name in self.__slots__:
            setattr(other, name, getattr(self, name))
        return other

    def with_needs(self, needs: list[Need]) -> "Ask":
        other = copy(self)
        other.needs, other.shapes = needs, _shapes_of(needs)
        return other

    @property
    def occupants(self) -> list[Occupant]:
        return [need.occupant for need in self.needs]

    @property
    def members(self) -> Mapping[Shape, int]:
        if len(self.shapes) == 1:
            return {self.shapes[0]: len(self.needs)}
        return Counter([need.occupant.shape for need in self.needs])

    @property
    def examples(self) -> Collection[Occupant]:
        """One member of each shape."""
        found: dict[Shape, Occupant] = {}
        for need in self.needs:
            found.setdefault(need.occupant.shape, need.occupant)
            if len(found) == len(self.shapes):
                break
        return found.values()

    @property
    def is_gang(self) -> bool:
        return self.owner is self.app


def _shapes_of(needs: list[Need]) -> tuple[Shape, ...]:
    return tuple(dict.fromkeys([need.occupant.shape for need in needs]))


@dataclass(slots=True, eq=False, weakref_slot=True)
class EquivalenceClass:
    """Asks that would get the same answer, so that only the first needs to be tried."""

    key: Hashable
    tier: Tier
    queue: Queue
    head: Ask  # the first of `asks`, and the last to have been that once there are none
    user: QuotaUsage | None = None  # if its leaf orders users
    asks: list[Ask] = field(default_factory=list)  # by `order`
    unreported: dict[Ask, None] = field(default_factory=dict)  # have not been given `wait`
    wait: WaitReason | None = None  # the last refusal, kept while the class is tried again
    # The reason that is reported for the asks from that sort key on.
    over_quota: tuple[SortKey, WaitReason] | None = None
    unschedulable: bool = False
    offered: bool = False  # though unschedulable, it is ranked, because it may fit now
    quotas: tuple[QuotaUsage, ...] = ()  # those that make it unschedulable; none means nodes
    peers_key: Hashable = None
    no_victims: object = None  # the last search's, one of `scheduler/preemption/outcomes.py`
    flavors: object = None  # a memo of `scheduler/flavors.py`

    @property
    def is_set_aside(self) -> bool:
        return self.unschedulable and not self.offered

    def over_quota_for(self, ask: Ask) -> WaitReason | None:
        """Return the ask's reason if the asks before it in this class would use up its quota."""
        return self.over_quota[1] if self.over_quota and ask.order >= self.over_quota[0] else None


@dataclass(slots=True, eq=False)
class Branch:
    """The part of a queue, or of one user's work in a leaf, that has something to try."""

    queue: Queue
    user: QuotaUsage | None = None
    entries: Ranking["EquivalenceClass | Branch"] = field(default_factory=Ranking)
    # The branch's classes that have a duration, in the order for backfill.
    shortest: Ranking[EquivalenceClass] = field(default_factory=Ranking)
    priority: int = 0
    age: SortKey = ()

    @property
    def first_class(self) -> EquivalenceClass | None:
        first = self.entries.first
        return first.first_class if isinstance(first, Branch) else first


class SortKeys(NamedTuple):
    """The backlog compares nothing itself: these come from `scheduler/order.py`."""

    of_class: Callable[[EquivalenceClass], SortKey]
    of_branch: Callable[[Branch], SortKey]
    for_backfill: Callable[[EquivalenceClass], SortKey | None]


class Backlog:
    """The scheduling queue: every ask, in its equivalence class, in the order of trying."""

    def __init__(self, keys: SortKeys, inherited: Container[str]) -> None:
        self.inherited = inherited  # the pods that had a record when this term began
        self.asks: dict[Owner, Ask] = {}
        self.incomplete: dict[Ask, None] = {}  # of begun gangs, and replacements
        # The classes by account, priority and tier.
        self.peers: dict[Hashable, dict[EquivalenceClass, None]] = {}
        self.classes_in: dict[Queue, int] = {}  # by leaf
        self.filed: Signal[[Ask]] = Signal()
        self.withdrawn: Signal[[Owner]] = Signal()  # it waits for capacity no more
        self.outdated: Signal[[Owner]] = Signal()  # it is to be filed again
        self.unschedulable: Signal[[EquivalenceClass]] = Signal()
        self.activated: Signal[[EquivalenceClass]] = Signal()
        self.reported: Signal[[Ask]] = Signal()  # its `wait` or `some_slot_fits` changed
        # Positions have moved. If that changes what commitments keep from whom, this says where.
        self.reordered: Signal[[Contention | None]] = Signal()
        self._outdated: set[Owner] = set()
        self._keys = keys
        self._classes: dict[Hashable, EquivalenceClass] = {}
        self._ahead: Ranking[EquivalenceClass] = Ranking()
        self._branches: dict[Queue | QuotaUsage, Branch] = {}
        self._fair_classes: dict[Application, dict[EquivalenceClass, None]] = {}
        self._stale_classes: dict[EquivalenceClass, None] = {}
        self._stale_branches: dict[Queue | QuotaUsage, None] = {}

    def classes(self) -> Iterator[EquivalenceClass]:
        return iter(self._classes.values())

    def file(self, ask: Ask) -> None:
        self._outdated.discard(ask.owner)
        self._add(ask)
        self.filed.emit(ask)

    def withdraw(self, owner: Owner) -> None:
        if self._remove(owner) or owner in self._outdated:
            self._outdated.discard(owner)
            self.withdrawn.emit(owner)

    def outdate(self, owner: Owner) -> None:
        """Remove an ask that is out of date. Its reservation is kept until it is filed again."""
        if self._remove(owner):
            self._outdated.add(owner)
            self.outdated.emit(owner)

    def _add(self, ask: Ask) -> None:
        self._remove(ask.owner)
        account = ask.app.account
        fair = account.queue.spec.properties.fair
        per_app = fair or any(quota.limit.max_applications for quota in account.quotas)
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
        eq_class = self._classes.get(key)
        if eq_class is None:
            eq_class = self._classes[key] = EquivalenceClass(
                key, ask.tier, account.queue, ask, account.user_quota
            )
            accumulate(self.classes_in, {eq_class.queue: 1})
            eq_class.peers_key = account, ask.priority, ask.own_tier
            self.peers.setdefault(eq_class.peers_key, {})[eq_class] = None
            if fair:
                self._fair_classes.setdefault(ask.app, {})[eq_class] = None
        self.asks[ask.owner] = ask
        ask.eq_class = eq_class
        if ask.own_tier in (Tier.BEGUN, Tier.REPLACEMENT):
            self.incomplete[ask] = None
        insort(eq_class.asks, ask, key=_by_order)
        eq_class.unreported[ask] = None
        if eq_class.asks[0] is ask:
            eq_class.head = ask
            self.wake(eq_class)

    def _remove(self, owner: Owner) -> Ask | None:
        ask = self.asks.pop(owner, None)
        if ask is None or ask.eq_class is None:
            return None
        eq_class, ask.eq_class = ask.eq_class, None
        self.incomplete.pop(ask, None)
        asks = eq_class.asks
        place = 0 if ask is eq_class.head else bisect_left(asks, ask.order, key=_by_order)
        del asks[asks.index(ask, place)]
        eq_class.unreported.pop(ask, None)
        if ask is eq_class.head:
            eq_class.head = asks[0] if asks else ask
            # The next head may be old enough to reserve, or have a clock to start.
            self.wake(eq_class)
        if not eq_class.asks:
            del self._classes[eq_class.key]
            accumulate(self.classes_in, {eq_class.queue: -1})
            del self.peers[eq_class.peers_key][eq_class]
            if not self.peers[eq_class.peers_key]:
                del self.peers[eq_class.peers_key]
            if (classes := self._fair_classes.get(ask.app)) is not None:
                classes.pop(eq_class, None)
                if not classes:
                    del self._fair_classes[ask.app]
        return ask

    def move(self, ask: Ask, tier: Tier) -> None:
        if ask.tier is not tier:
            ask.tier = tier
            self._add(ask)

    def set_unschedulable(self, eq_class: EquivalenceClass, quotas: tuple[QuotaUsage, ...]) -> None:
        """Make a class unschedulable until those quotas or, with none, the nodes change."""
        self.wake(eq_class)
        eq_class.unschedulable, eq_class.quotas = True, quotas
        self.unschedulable.emit(eq_class)

    def offer(self, eq_class: EquivalenceClass, offered: bool = True) -> None:
        """Rank an unschedulable class because it may fit now, or stop doing so."""
        eq_class.offered = offered
        self._stale_classes[eq_class] = None

    def wake(self, eq_class: EquivalenceClass) -> None:
        self._stale_classes[eq_class] = None
        if eq_class.unschedulable:
            eq_class.unschedulable = eq_class.offered = False
            self.activated.emit(eq_class)

    def usage_changed(self, app: Application) -> None:
        queue: Queue | None = app.account.queue
        while queue is not None and queue not in self._branches:
            queue = queue.parent
        if queue is not None:
            self._stale_branches[queue] = None
        if (user := app.account.user_quota) in self._branches:
            self._stale_branches[user] = None
        if app in self._fair_classes:
            self._stale_classes.update(self._fair_classes[app])

    def reorder(self, contention: Contention | None) -> None:
        """Sort afresh the classes that are ahead of the queues, since positions have moved."""
        self._stale_classes.update(dict.fromkeys(self._ahead))
        self.reordered.emit(contention)

    def set_promise(self, ask: Ask, promise: Promise) -> None:
        if ask.promise is not promise:
            ask.promise = promise
            if ask.eq_class is not None:
                self._stale_classes[ask.eq_class] = None

    def first_ahead(self) -> EquivalenceClass | None:
        """Return the first class to try of those that are ahead of the queues."""
        self._refile()
        return self._ahead.first

    def ahead(self) -> Iterator[EquivalenceClass]:
        """Yield the classes to try that are ahead of the queues, in no order."""
        self._refile()
        return iter(self._ahead)

    def first_branch(self, queue: Queue) -> Branch | None:
        """Return the leaf, or the user in a leaf, whose turn it is under this queue."""
        self._refile()
        branch = self._branches.get(queue)
        while branch and isinstance(first := branch.entries.first, Branch):
            branch = first
        return branch

    @property
    def has_much_to_sort(self) -> bool:
        return len(self._stale_classes) > _CLASSES_PER_STEP

    def sort_some(self) -> None:
        """Do a part of the sorting that the next look at the backlog would do in one step."""
        classes = list(islice(self._stale_classes, _CLASSES_PER_STEP))
        self._refile_classes(classes)
        for eq_class in classes:
            del self._stale_classes[eq_class]

    def _refile_classes(self, classes: Collection[EquivalenceClass]) -> None:
        for eq_class in classes:
            rank = (
                self._keys.of_class(eq_class)
                if eq_class.asks and not eq_class.is_set_aside
                else None
            )
            if eq_class.tier is Tier.QUEUED:
                self._file(eq_class, rank, eq_class.queue, eq_class.user)
                self._file_by_duration(eq_class, rank)
            elif rank is None:
                self._ahead.discard(eq_class)
            else:
                self._ahead.put(eq_class, rank)

    def _refile(self) -> None:
        self._refile_classes(self._stale_classes)
        self._stale_classes.clear()
        while self._stale_branches:
            key, _ = self._stale_branches.popitem()
            branch = self._branches.get(key)
            if branch is None:
                continue
            empty = branch.entries.first is None
            if empty:
                del self._branches[key]
            if above := branch.queue if branch.user else branch.queue.parent:
                self._file(branch, None if empty else self._keys.of_branch(branch), above)

    def _file_by_duration(self, eq_class: EquivalenceClass, rank: SortKey | None) -> None:
        if branch := self._branches.get(eq_class.user or eq_class.queue):
            if key := rank and self._keys.for_backfill(eq_class):
                branch.shortest.put(eq_class, key)
            else:
                branch.shortest.discard(eq_class)

    def _file(
        self,
        entry: EquivalenceClass | Branch,
        rank: SortKey | None,
        queue: Queue,
        user: QuotaUsage | None = None,
    ) -> None:
        """Rank an entry in its branch or, with no rank, remove it as having nothing to try."""
        branch = self._branches.get(key := user or queue)
        if rank is not None:
            branch = branch or self._branches.setdefault(key, Branch(queue, user))
            branch.entries.put(entry, rank)
        elif branch is None or not branch.entries.discard(entry):
            return
        self._stale_branches[key] = None
