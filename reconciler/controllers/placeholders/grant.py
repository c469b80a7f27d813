"""The slots that a gang was granted in its turn. It goes ahead of other work only for those.

A slot enters the grant when the gang has it, as an allocation or as a member that was bound in
one. It stays for a while after it is lost, so that a new allocation or a replacement can retake it.

A slot is granted at one size, and for one node selector and required node affinity. The slot of a
member that has succeeded, reached its time limit or been preempted cannot be retaken. A new leader
starts the time for that again.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

import orjson

from reconciler.model.meta import digest
from reconciler.model.records import GrantedSlots
from reconciler.model.resources import Resources, excess, scaled, total
from reconciler.model.shape import Shape

RETAKE_SECONDS = 600.0  # a Job waits for up to 6 minutes before it replaces a pod
_KINDS_TRIED = 32  # for a shape that no slot has exactly
_KINDS_RECORDED = 16  # of a group, so that the record stays small

Record = dict[str, list[GrantedSlots]]


class _SlotKind(NamedTuple):
    size: tuple[tuple[str, int], ...]
    rules: str | None

    def covers(self, other: "_SlotKind") -> bool:
        return self.rules in (None, other.rules) and not excess(dict(other.size), dict(self.size))

    @property
    def worth(self) -> tuple[int, int]:
        """Return a key that orders slots by size, with devices before all else."""
        return sum(n for name, n in self.size if "/" in name), sum(n for _, n in self.size)


_known = WeakKeyDictionary[Shape, _SlotKind]()


class SlotSet:
    """A multiset of slots. Each has a size, and the rules that chose its node."""

    def __init__(self, kinds: Mapping[_SlotKind, int]) -> None:
        self.kinds = Counter(kinds)

    def take(self, shapes: Iterable[Shape]) -> int:
        """Remove a slot that covers each shape, preferring equal ones, and return how many."""
        wanted, before = _kinds(shapes), self.kinds.total()
        self.kinds, wanted = self.kinds - wanted, wanted - self.kinds
        for kind, count in wanted.items():
            covering = (each for each in islice(self.kinds, _KINDS_TRIED) if each.covers(kind))
            for each in sorted(covering, key=lambda each: each.worth):
                taken = min(count, self.kinds[each])
                self.kinds[each], count = self.kinds[each] - taken, count - taken
                if not self.kinds[each]:
                    del self.kinds[each]
        return before - self.kinds.total()

    def smallest(self, count: int) -> Counter[_SlotKind]:
        return Counter(sorted(self.kinds.elements(), key=lambda each: each.worth)[:count])


class Grant:
    """A gang's granted slots by group: those in use, and those that it lost recently."""

    __slots__ = ("_kinds", "_lost", "_lost_at", "_retaken", "granted_pods")

    def __init__(self) -> None:
        # Bound in an allocation, and not by their owner's own choice.
        self.granted_pods: set[str] = set()
        self._kinds = defaultdict[str, Counter[_SlotKind]](Counter)
        self._lost_at: dict[str, list[float]] = {}  # for each slot that is lost, oldest first
        self._lost: dict[str, SlotSet] = {}
        self._retaken = Counter[str]()

    def note_bound(self, uids: Iterable[str]) -> None:
        self.granted_pods.update(uids)

    def revoke(self) -> None:
        """Forget all slots. Those that the gang still uses return at the next `revise`."""
        self._kinds.clear()

    def load(self, record: Record) -> None:
        self._kinds.clear()
        for group, slots in record.items():
            for each in slots:
                self._kinds[group][_SlotKind(_sorted(each.size), each.rules)] += each.count

    def assume(self, group: str, shapes: Iterable[Shape]) -> None:
        """Enter slots that were granted by a scheduler that kept no record of them."""
        self._kinds[group] = _kinds(shapes)

    def recut(self, group: str, in_use: Sequence[Shape], wanted: Sequence[Shape]) -> None:
        """Exchange the slots beside those `in_use` for those `wanted`, if those are no more."""
        left, kinds = self.without(group, in_use), _kinds(wanted)
        rules = {each.rules for each in kinds}
        alike = (each for each in left.kinds.elements() if rules == {each.rules})
        suffice = not excess(_requests(kinds.elements()), _requests(alike))
        if suffice and left.take(wanted) < len(wanted):
            self._kinds[group] = _kinds(in_use) + kinds

    def without(self, group: str, in_use: Iterable[Shape]) -> SlotSet:
        """Return the group's slots that are left beside those in use."""
        left = SlotSet(self._kinds.get(group, {}))
        left.take(in_use)
        return left

    def revise(self, group: str, in_use: Sequence[Shape], missing: int, now: float) -> float:
        """Make the group's slots those in use, and at most `missing` of those that it lost.

        Returns when the next lost slot lapses, unless it is retaken.
        """
        retaken = self._retaken.pop(group, 0)
        if not missing:
            self._kinds[group], self._lost_at[group] = _kinds(in_use), []
            self._lost.pop(group, None)
            return math.inf
        left = self.without(group, in_use)
        missing = min(missing, left.kinds.total())
        lost_at = (self._lost_at.get(group, []) + [now] * missing)[:missing]
        fresh = [each for each in lost_at if now < each + RETAKE_SECONDS]
        self._lost_at[group] = lost_at = lost_at[max(missing - max(retaken, len(fresh)), 0) :]
        self._lost[group] = SlotSet(left.smallest(len(lost_at)))
        self._kinds[group] = _kinds(in_use) + self._lost[group].kinds
        return fresh[0] + RETAKE_SECONDS if fresh else math.inf

    def retake(self, group: str, shapes: Sequence[Shape]) -> bool:
        """Give lost slots to these shapes until the next `revise`. Returns whether all got one."""
        taken = self._lost[group].take(shapes) if group in self._lost else 0
        self._retaken[group] += taken
        return taken == len(shapes)

    def lost_requests(self, group: str, most: int) -> Resources:
        """Return the requests of up to `most` lost slots that nothing has retaken."""
        kinds = self._lost[group].smallest(most).elements() if group in self._lost else ()
        return _requests(kinds)

    def keep_only(self, groups: Iterable[str], pods: Iterable[str]) -> None:
        for group in self._kinds.keys() - groups:
            for each in (self._kinds, self._lost_at, self._lost, self._retaken):
                each.pop(group, None)
        self.granted_pods.intersection_update(pods)

    @property
    def record(self) -> Record:
        kinds = ((group, frozenset(each.items())) for group, each in self._kinds.items() if each)
        return {group: _recorded(each) for group, each in kinds}


@lru_cache(maxsize=1024)
def _recorded(counts: frozenset[tuple[_SlotKind, int]]) -> list[GrantedSlots]:
    """Return the slots to record. Kinds past the limit become one, of their least size."""
    kinds = sorted(counts, key=lambda each: (-each[1], each[0].size, each[0].rules or ""))
    slots = [
        GrantedSlots(count=count, size=dict(kind.size), rules=kind.rules)
        for kind, count in kinds[:_KINDS_RECORDED]
    ]
    if rest := kinds[_KINDS_RECORDED:]:
        sizes = [dict(kind.size) for kind, _ in rest]
        least = {name: n for name in sizes[0] if (n := min(each.get(name, 0) for each in sizes))}
        slots.append(GrantedSlots(count=sum(count for _, count in rest), size=least, rules=None))
    return slots


def _requests(kinds: Iterable[_SlotKind]) -> Resources:
    return total(scaled(dict(kind.size), count) for kind, count in Counter(kinds).items())


def _kinds(shapes: Iterable[Shape]) -> Counter[_SlotKind]:
    kinds = Counter[_SlotKind]()
    for shape, count in Counter(shapes).items():
        if (kind := _known.get(shape)) is None:
            kind = _known[shape] = _kind_of(shape)
        kinds[kind] += count
    return kinds


def _kind_of(shape: Shape) -> _SlotKind:
    affinity = (shape.placement.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    rules = [each or None for each in (shape.placement.get("nodeSelector"), required)]
    text = orjson.dumps(rules, option=orjson.OPT_SORT_KEYS).decode()
    return _SlotKind(_sorted(shape.requests), digest(text) if any(rules) else "")


def _sorted(size: Resources) -> tuple[tuple[str, int], ...]:
    return tuple(sorted(size.items()))
