"""The rank of each member and allocation of a gang, and the domains that their nodes settle.

Nothing of this is stored: a new leader finds the same from the pods' labels and nodes.

A rank is a pod's index within its group, after the groups before it. If the segment size does not
divide the gang, groups with no accelerator, such as a launcher, have no rank.
"""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, count, islice
from typing import NamedTuple

from reconciler.model.memo import remembered
from reconciler.model.pod import Occupant, Pod
from reconciler.model.topology_requests import RANK_OFFSET
from reconciler.scheduler.placement.levels import levels
from reconciler.state.cache import Cache
from reconciler.state.layout import NO_MODEL, Tie, TopologyConstraint

_JOB_INDEX, _WORKER_INDEX = (
    "jobset.sigs.k8s.io/job-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
)
_INDEX_LABELS = (
    _WORKER_INDEX,
    "training.kubeflow.org/replica-index",
    "batch.kubernetes.io/job-completion-index",
    "kueue.x-k8s.io/pod-group-pod-index",
    "apps.kubernetes.io/pod-index",
)
_NEARBY = 16  # domains that are compared for a whole segment
_Path = tuple[str | None, ...]


class RankedSlot(NamedTuple):
    """A member, or the slot of one."""

    key: Hashable
    group: str
    rank: int | None  # within its group, if its labels say
    node: str | None = None
    fixed: bool = False  # it is bound, and cannot be moved


def grouped(places: Iterable[RankedSlot]) -> dict[str, list[RankedSlot]]:
    by_group: dict[str, list[RankedSlot]] = {}
    for place in places:
        by_group.setdefault(place.group, []).append(place)
    return by_group


def index_of(cache: Cache, pod: Occupant) -> int | None:
    if not isinstance(pod, Pod):
        return None
    labels = pod.labels
    label = next(filter(labels.__contains__, _INDEX_LABELS), "")
    if (index := _number(labels.get(label))) is None:
        return None
    if job_index := _number(labels.get(_JOB_INDEX)):
        if (job := cache.batch_jobs.get(pod.owner.uid if pod.owner else "")) is None:
            return None
        index += job_index * (job.completions or job.wanted)
    offset = _number(pod.ours.annotations.get(RANK_OFFSET))
    if offset is None and label == _WORKER_INDEX and pod.ours.member and pod.ours.member.workload:
        offset = min(index, 1)  # the leader is a group of its own
    return index - (offset or 0) if index >= (offset or 0) else None


@remembered(4096)
def _number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else None


class Ranks:
    """The rank of each slot, and the domain of each part that has a member on a node.

    A slot whose labels give no rank, or a taken one, gets the first that suits its node.
    """

    def __init__(
        self,
        cache: Cache,
        rules: Sequence[TopologyConstraint],
        places: Sequence[RankedSlot],
        *,
        ranked: bool = True,
    ) -> None:
        """Unless `ranked`, ranks are worked out only if the strays depend on them."""
        self.index: dict[Hashable, int] = {}  # by key
        self.domains: dict[tuple[TopologyConstraint, Hashable], str] = {}  # by rule and part
        self.placed: Counter[tuple[TopologyConstraint, Hashable]] = Counter()
        self.strays: list[Hashable] = []  # could be moved, and break a rule where they are
        self._cache, self._levels = cache, levels(cache)
        self._segments = [rule for rule in rules if rule.size]
        self._taken: dict[str, set[int]] = {}
        kept = [place for place in places if place.node and cache.nodes.get(place.node)]
        by_group = grouped(kept)
        for rule in rules:
            if rule.required and not rule.size:
                self._settle(rule, by_group)
        if not (ranked or self._segments):
            return
        if astray := set(self.strays):
            kept = [place for place in kept if place.key not in astray]
        kept.sort(key=lambda place: not place.fixed)
        unranked: dict[str, list[RankedSlot]] = {}
        for place in kept:
            if not self._take_rank(place, place.rank):
                unranked.setdefault(place.group, []).append(place)
        waiting = [place for place in places if place.node is None]
        waiting = [place for place in waiting if not self._take_rank(place, place.rank)]
        for group, each in unranked.items():
            self._match(group, each)
        free = {group: self._free(group) for group in {place.group for place in waiting}}
        for place in waiting:
            self._take_rank(place, next(free[place.group]))

    def _value(self, rule: TopologyConstraint, place: RankedSlot) -> str | None:
        node = self._cache.nodes.get(place.node or "")
        missing = NO_MODEL if rule.tie is Tie.MODEL else None
        return node.labels.get(rule.label or "", missing) if node else None

    def _settle(self, rule: TopologyConstraint, by_group: dict[str, list[RankedSlot]]) -> None:
        """Set the rule's domain to where most bound members are, or else most allocations.

        Allocations that lie elsewhere become strays, and leave `by_group`.
        """
        values = {p: self._value(rule, p) for _, places in rule.among(by_group) for p in places}
        votes = Counter(v for p, v in values.items() if p.fixed and v is not None)
        votes = votes or Counter(value for value in values.values() if value is not None)
        if votes:
            self.domains[rule, 0] = min(votes, key=lambda value: (-votes[value], value))
        domain = self.domains.get((rule, 0), ())
        astray = {p for p, value in values.items() if value != domain and not p.fixed}
        self.strays += [place.key for place in astray]
        for group in {place.group for place in astray}:
            by_group[group] = [place for place in by_group[group] if place not in astray]

    def _parts(
        self, group: str, index: int
    ) -> Iterator[tuple[TopologyConstraint, Hashable] | None]:
        for rule in self._segments:
            yield None if (part := rule.part_of(group, index)) is None else (rule, part)

    def _take_rank(self, place: RankedSlot, index: int | None) -> bool:
        taken = self._taken.setdefault(place.group, set())
        if index is None or index in taken:
            return False
        taken.add(index)
        self.index[place.key] = index
        if place.node is None or not self._segments:
            return True
        values = {p: self._value(p[0], place) for p in self._parts(place.group, index) if p}
        breaks = (
            part[0].required and (value is None or self.domains.get(part, value) != value)
            for part, value in values.items()
        )
        if not place.fixed and any(breaks):
            self.strays.append(place.key)
            return True
        for part, value in values.items():
            if value is not None:
                self.domains.setdefault(part, value)
                self.placed[part] += 1
        return True

    def _free(self, group: str) -> Iterator[int]:
        taken = self._taken.setdefault(group, set())
        return (index for index in count() if index not in taken)

    def _match(self, group: str, places: Iterable[RankedSlot]) -> None:
        """Rank the slots that have no rank: first the holes in settled segments, then new ones."""
        places = sorted(places, key=self._whereabouts)
        if not self._segments:
            for place, index in zip(places, self._free(group), strict=False):
                self._take_rank(place, index)
            return
        by_path: dict[_Path, deque[RankedSlot]] = {}
        for place in places:
            path = tuple(self._value(rule, place) for rule in self._segments)
            by_path.setdefault(path, deque()).append(place)
        sizes = (n for rule in self._segments for name, n in rule.groups or () if name == group)
        most = max([0, *sizes, *(index + 1 for index in self._taken.get(group, ()))])
        for index in range(most):
            if index not in self._taken[group] and any(self._wanted(group, index)):
                self._fill(group, index, by_path)
        free = self._free(group)
        while by_path:
            self._fill(group, next(free), by_path)

    def _wanted(self, group: str, index: int) -> _Path:
        return tuple(part and self.domains.get(part) for part in self._parts(group, index))

    def _fill(self, group: str, index: int, by_path: dict[_Path, deque[RankedSlot]]) -> None:
        wanted = self._wanted(group, index)
        paths: Iterable[_Path] = [wanted] if wanted in by_path else by_path
        suitable = (
            path
            for path in paths
            if all(each in (None, value) for each, value in zip(wanted, path, strict=True))
        )
        if (path := next(suitable, None)) is None:
            return
        if (second := next(suitable, None)) is not None:
            rule = min(self._segments, key=lambda rule: rule.size)
            part, nearby = rule.part_of(group, index), range(index, index + rule.size)
            # A segment that it shares with another group has space for fewer. The others are many.
            free = sum(rule.part_of(group, each) == part for each in nearby)
            choices = islice(chain((path, second), suitable), None if free < rule.size else _NEARBY)
            path = next((p for p in choices if not (len(by_path[p]) - free) % rule.size), path)
        self._take_rank(by_path[path].popleft(), index)
        if not by_path[path]:
            del by_path[path]

    def _whereabouts(self, place: RankedSlot) -> tuple[str, ...]:
        node = self._cache.nodes.get(place.node or "")
        assert node is not None
        return *(node.labels.get(label, "") for label in self._levels), node.name
