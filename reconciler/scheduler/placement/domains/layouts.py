"""What a gang's rules ask of the slots that have no node, given where its other members are."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence

from reconciler.model.pod import Pod
from reconciler.model.wishes import read_wishes
from reconciler.scheduler.placement.domains.ranks import Place, Ranks, grouped, index_of
from reconciler.scheduler.placement.levels import levels
from reconciler.state.applications import Application
from reconciler.state.backlog import Need
from reconciler.state.layout import Bundle, Layout, Preference, Rule, Tie
from reconciler.state.leader import LeaderState
from reconciler.state.seats import Seat


def with_nodes(
    state: LeaderState, app: Application, seats: Iterable[Seat], without: Collection[Seat] = ()
) -> Iterator[Place]:
    """Its bound pods, the pods that have a seat, and the vacant ones of the gang's `seats`."""
    cache, seat_of = state.cache, state.seats.of_pod
    for pod in app.pods.values():
        if pod.node is not None and pod.live:
            yield Place(pod.uid, pod.ours.group or "", index_of(cache, pod), pod.node, True)
        elif (seat := seat_of.get(pod.uid)) and not seat.recalled and seat not in without:
            sent = seat.sent is not None
            yield Place(seat, pod.ours.group or "", index_of(cache, pod), seat.node, sent)
    for seat in seats:
        if seat.member is None and seat not in without:
            yield Place(seat, seat.group or "", None, seat.node)


class Layouts:
    """For one gang as it is now. `needs` are all its slots and pods that wait, in rank or not."""

    def __init__(
        self,
        state: LeaderState,
        rules: Sequence[Rule],
        groups: Iterable[str],
        placed: Iterable[Place],
        needs: Sequence[Need],
    ) -> None:
        cache, placed = state.cache, list(placed)
        self._rules, self._order = rules, {name: n for n, name in enumerate(groups)}
        self._waiting = [
            Place(number, _group_of(need), index_of(cache, need.occupant))
            for number, need in enumerate(needs)
        ]
        self._ranks = Ranks(cache, rules, placed + self._waiting)
        self._near: dict[Rule, tuple[str, ...]] = {}
        by_group = grouped(placed)
        for rule in (each for each in rules if placed and not (each.required or each.size)):
            labels = (*levels(cache), rule.label or "")
            names = {p.node or "" for _, places in rule.among(by_group) for p in places}
            nodes = filter(None, map(cache.nodes.get, sorted(names)))
            by_path = {tuple(map(node.labels.get, labels)): node.name for node in nodes}
            self._near[rule] = tuple(by_path.values())

    def of(self, numbers: Sequence[int], *, whole: bool = True) -> Layout:
        """For an ask of these needs. Unless it is `whole`, the rest of a segment follows it."""
        places = [self._waiting[number] for number in numbers]
        indexes = [self._ranks.index[number] for number in numbers]
        bundles, hoped_for, preferences = list[Bundle](), list[Bundle](), []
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
                bundle = Bundle(rule.tie, rule.label, (*slots,), domain, absent, rule.until, grows)
                bundle = bundle._replace(exclusive=rule.exclusive)
                (bundles if rule.required else hoped_for).append(bundle)
        ranks = [
            (self._order.get(place.group, len(self._order)), index)
            for place, index in zip(places, indexes, strict=True)
        ]
        by_rank = sorted(range(len(ranks)), key=ranks.__getitem__)
        return Layout((*bundles,), (*hoped_for,), (*preferences,), (*by_rank,))

    def unsettled(self, number: int) -> set[tuple[Rule, Hashable]]:
        """The parts that a need is in, and whose domain is still to be chosen."""
        group, index = self._waiting[number].group, self._ranks.index[number]
        parts = ((rule, rule.part_of(group, index)) for rule in self._rules if rule.required)
        return {each for each in parts if each[1] is not None and each not in self._ranks.domains}


def _group_of(need: Need) -> str:
    pod = need.occupant
    return need.group or (isinstance(pod, Pod) and pod.ours.group) or ""


def lone_layout(pod: Pod) -> Layout | None:
    """A pod that is in no gang needs only a node that is in some domain."""
    wishes = read_wishes(pod.ours.marks).wishes if pod.ours.marks else ()
    labels = dict.fromkeys(str(each.level) for each in wishes if each.required)
    return Layout(tuple(Bundle(Tie.DOMAIN, label, (0,)) for label in labels)) if labels else None
