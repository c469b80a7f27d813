"""What a gang's rules ask of the slots that have no node, given where its other members are."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence

from reconciler.model.pod import Pod
from reconciler.model.topology_requests import read_topology_requests
from reconciler.scheduler.placement.domains.ranks import RankedSlot, Ranks, grouped, index_of
from reconciler.scheduler.placement.levels import levels
from reconciler.state.allocations import Allocation
from reconciler.state.applications import Application
from reconciler.state.backlog import Need
from reconciler.state.layout import Colocation, Layout, Preference, Tie, TopologyConstraint
from reconciler.state.leader import LeaderState


def with_nodes(
    state: LeaderState,
    app: Application,
    allocations: Iterable[Allocation],
    without: Collection[Allocation] = (),
) -> Iterator[RankedSlot]:
    """Yield the gang's members and slots that have a node: bound, allocated or still vacant."""
    cache, allocation_of = state.cache, state.allocations.of_pod
    for pod in app.pods.values():
        if pod.node is not None and pod.live:
            yield RankedSlot(pod.uid, pod.ours.group or "", index_of(cache, pod), pod.node, True)
        elif (
            (allocation := allocation_of.get(pod.uid))
            and not allocation.recalled
            and allocation not in without
        ):
            sent = allocation.sent is not None
            yield RankedSlot(
                allocation, pod.ours.group or "", index_of(cache, pod), allocation.node, sent
            )
    for allocation in allocations:
        if allocation.member is None and allocation not in without:
            yield RankedSlot(allocation, allocation.group or "", None, allocation.node)


class Layouts:
    """Makes the layouts of one gang as it is now. `needs` are all its waiting slots and pods."""

    def __init__(
        self,
        state: LeaderState,
        rules: Sequence[TopologyConstraint],
        groups: Iterable[str],
        placed: Iterable[RankedSlot],
        needs: Sequence[Need],
    ) -> None:
        cache, placed = state.cache, list(placed)
        self._rules, self._order = rules, {name: n for n, name in enumerate(groups)}
        self._waiting = [
            RankedSlot(number, _group_of(need), index_of(cache, need.occupant))
            for number, need in enumerate(needs)
        ]
        self._ranks = Ranks(cache, rules, placed + self._waiting)
        self._near: dict[TopologyConstraint, tuple[str, ...]] = {}
        by_group = grouped(placed)
        for rule in (each for each in rules if placed and not (each.required or each.size)):
            labels = (*levels(cache), rule.label or "")
            names = {p.node or "" for _, places in rule.among(by_group) for p in places}
            nodes = filter(None, map(cache.nodes.get, sorted(names)))
            by_path = {tuple(map(node.labels.get, labels)): node.name for node in nodes}
            self._near[rule] = tuple(by_path.values())

    def of(self, numbers: Sequence[int], *, whole: bool = True) -> Layout:
        """Return the layout for an ask of these needs.

        Unless it is `whole`, the rest of a segment will follow it.
        """
        places = [self._waiting[number] for number in numbers]
        indexes = [self._ranks.index[number] for number in numbers]
        colocations, hoped_for, preferences = list[Colocation](), list[Colocation](), []
        by_group: dict[str, list[int]] = {}
        for slot, place in enumerate(places):
            by_group.setdefault(place.group, []).append(slot)
        for rule in self._rules:
            parts: dict[Hashable, list[int]] = {}
            for slot in sorted(slot for _, slots in rule.among(by_group) for slot in slots):
                part = rule.part_of(places[slot].group, indexes[slot]) if rule.size else 0
                parts.setdefault(part, []).append(slot)
            for part, slots in parts.items():
                if not (rule.required or rule.size):
                    preferences.append(Preference(rule.label, (*slots,), self._near.get(rule, ())))
                    continue
                assert rule.label is not None
                domain = self._ranks.domains.get((rule, part))
                absent = 0 if whole or domain is not None else max(rule.size - len(slots), 0)
                grows = rule.may_grow and domain is None
                colocation = Colocation(
                    rule.tie, rule.label, (*slots,), domain, absent, rule.until, grows
                )
                colocation = colocation._replace(exclusive=rule.exclusive)
                (colocations if rule.required else hoped_for).append(colocation)
        ranks = [
            (self._order.get(place.group, len(self._order)), index)
            for place, index in zip(places, indexes, strict=True)
        ]
        by_rank = sorted(range(len(ranks)), key=ranks.__getitem__)
        return Layout((*colocations,), (*hoped_for,), (*preferences,), (*by_rank,))

    def unsettled(self, number: int) -> set[tuple[TopologyConstraint, Hashable]]:
        """Return the parts that a need is in, and whose domain is still to be chosen."""
        group, index = self._waiting[number].group, self._ranks.index[number]
        parts = ((rule, rule.part_of(group, index)) for rule in self._rules if rule.required)
        return {each for each in parts if each[1] is not None and each not in self._ranks.domains}


def _group_of(need: Need) -> str:
    pod = need.occupant
    return need.group or (isinstance(pod, Pod) and pod.ours.group) or ""


def lone_layout(pod: Pod) -> Layout | None:
    """Return the layout of a pod that is in no gang: it needs only a node in some domain."""
    asked = read_topology_requests(pod.ours.annotations).requests if pod.ours.annotations else ()
    labels = dict.fromkeys(str(each.level) for each in asked if each.required)
    return (
        Layout(tuple(Colocation(Tie.DOMAIN, label, (0,)) for label in labels)) if labels else None
    )
