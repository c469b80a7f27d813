"""Keeping one seat for each slot that a gang owes, from the room that it already has.

Nothing here takes room out of turn, except that a seat may grow on its node: a gang that has seats
is ahead of all waiting work. Slots that are left without one are planned by the scheduler.
"""

from collections import OrderedDict
from itertools import islice

from reconciler.controllers.placeholders.domains import vacant_by_rank
from reconciler.controllers.placeholders.gang import Gang
from reconciler.controllers.placeholders.notices import say
from reconciler.controllers.placeholders.roster import Slots
from reconciler.model.pod import Occupant, Pod
from reconciler.model.resources import Resources, describe, excess
from reconciler.model.shape import Template
from reconciler.scheduler.placement.domains.ranks import index_of
from reconciler.scheduler.placement.fit import fits_on
from reconciler.scheduler.quota import shortages
from reconciler.state.backlog import Need
from reconciler.state.leader import LeaderState
from reconciler.state.seats import Seat
from reconciler.state.trial import Trial

_SEATS_TRIED = 32  # for one member, before it is planned afresh


def seat_gang(
    state: LeaderState, gang: Gang, slots: list[Slots], inherited: bool, now: float
) -> list[Need]:
    """Returns the slots that have no seat."""
    by_group: dict[str | None, list[Seat]] = {each.group.name: [] for each in slots}
    for seat in list(gang.seats):
        if seat.group in by_group and not _is_stuck(state, gang, seat, now):
            by_group[seat.group].append(seat)
        else:
            state.seats.release(seat)
    needs = []
    for each in slots:
        _mention_size(state, gang, each, now)
        needs += _Seating(state, gang, each, now).run(by_group[each.group.name], inherited)
    return needs


def _is_stuck(state: LeaderState, gang: Gang, seat: Seat, now: float) -> bool:
    """Whether a placeholder that has to go first is being kept, as by a finalizer."""
    for uid in (seat.placeholder, *seat.awaiting):
        if uid in gang.terminating:
            since = gang.terminating[uid]
        elif uid and uid in state.cache.ledger.entries and state.cache.pods[uid].deleting:
            since = seat.granted
        else:
            continue
        due = since + state.cache.tuning.placeholder_stuck_seconds
        if now >= due:
            return True
        gang.recheck_at(due)
    return False


class _Seating:
    def __init__(self, state: LeaderState, gang: Gang, slots: Slots, now: float) -> None:
        self.state, self.cache = state, state.cache
        self.gang, self.slots, self.now = gang, slots, now
        self.taken: list[Seat] = []
        self.vacant: OrderedDict[Seat, None] = OrderedDict()

    @property
    def full(self) -> bool:
        return len(self.taken) + len(self.vacant) >= self.slots.owed

    def run(self, seats: list[Seat], inherited: bool) -> list[Need]:
        slots = self.slots
        self._sort(seats)
        self._adopt_placeholders()
        self._reshape()
        standing = [pod for pod in slots.members if pod.uid not in self.state.seats.of_pod]
        standing = [pod for pod in standing if not self._return_to_nominated_node(pod)]
        if inherited:
            self._restore_holds()
        if by_rank := vacant_by_rank(self.state, self.gang, slots.group.name) if standing else {}:
            own = ((pod, by_rank.get(index_of(self.cache, pod))) for pod in standing)
            standing = [
                pod
                for pod, seat in own
                if not (seat and seat in self.vacant and self._take(seat, pod))
            ]
        standing = [
            pod
            for pod in standing
            if not any(self._take(s, pod) for s in islice(self.vacant, _SEATS_TRIED))
        ]
        while len(self.vacant) > slots.vacancies:
            self.state.seats.release(self.vacant.popitem(last=False)[0])
        self._attach_unbound_placeholders()
        name, missing = slots.group.name, slots.vacancies - len(self.vacant)
        return [Need(pod, name) for pod in standing] + [Need(slots.template, name)] * missing

    def _sort(self, seats: list[Seat]) -> None:
        members = {pod.uid: pod for pod in self.slots.members}
        for seat in seats:
            was, member = seat.occupant, members.get(seat.member or "")
            if member is not None and member.shape is was.shape and member.labels == was.labels:
                self.taken.append(seat)
            elif seat.member is None:
                self.vacant[seat] = None
            elif seat.sent is not None:
                self.state.seats.release(seat)
            else:
                self.state.seats.occupy(seat, Template(was.namespace, was.labels, was.shape))
                self.vacant[seat] = None

    def _adopt_placeholders(self) -> None:
        for pod in self.slots.placeholders:
            if self.full:
                return
            free = pod.uid not in self.state.seats.of_pod and pod.uid not in self.gang.leaving
            if free and pod.node and self.cache.nodes.get(pod.node):
                seat = self._grant(pod.node, Template(pod.namespace, pod.labels, pod.shape))
                self.state.seats.attach(seat, pod)
                self.vacant[seat] = None
                self.state.tally["placeholders adopted"] += 1

    def _reshape(self) -> None:
        template = self.slots.template
        for seat in [seat for seat in self.vacant if seat.occupant is not template]:
            old, new = seat.occupant.shape, template.shape
            same_rules = old.placement == new.placement and old.host_ports == new.host_ports
            if same_rules and old.devices == new.devices and not excess(new.requests, old.requests):
                self.state.seats.occupy(seat, template)
            elif not self._refit(seat, template):
                self.state.seats.release(seat)
                del self.vacant[seat]

    def _return_to_nominated_node(self, pod: Pod) -> bool:
        """A swap that was under way goes on where it was."""
        node, record = pod.nominated, pod.ours.attempt
        if node is None or record is None or record.number != self.gang.attempt.number:
            return False
        if self.gang.has_moved:
            return False
        for seat in self.state.seats.on_node(node):
            if self.full and seat in self.vacant and self._take(seat, pod):
                return True
        if self.full or not self._has_room(node, pod):
            return False
        self.taken.append(self._grant(node, pod))
        return True

    def _restore_holds(self) -> None:
        template = self.slots.template
        for node, count in (self.gang.attempt.holds or {}).get(self.slots.group.name, {}).items():
            for _ in range(count - sum(s in self.vacant for s in self.state.seats.on_node(node))):
                if self.full or not self._has_room(node, template):
                    break
                self.vacant[self._grant(node, template)] = None

    def _take(self, seat: Seat, pod: Pod) -> bool:
        if fits := self._refit(seat, pod):
            del self.vacant[seat]
            self.taken.append(seat)
        return fits

    def _attach_unbound_placeholders(self) -> None:
        if self.slots.template.shape.devices:  # a kubelet would refuse one, which has no claim
            return
        spare = (
            pod
            for pod in self.slots.placeholders
            if pod.node is None
            and pod.uid not in self.state.seats.of_pod
            and pod.uid not in self.gang.leaving
        )
        bare = [seat for seat in self.vacant if seat.placeholder is None]
        for seat, pod in zip(bare, spare, strict=False):
            self.state.seats.attach(seat, pod)
            self.state.reports.clear(pod.uid)

    def _refit(self, seat: Seat, occupant: Occupant) -> bool:
        ledger = self.cache.ledger
        growth = excess(occupant.shape.requests, ledger.entries[seat].requests)
        if not self._has_quota(seat.node, growth):  # the seat's own charge stays, even over a limit
            return False
        with Trial(ledger, without=[seat]):
            if not fits_on(self.cache, occupant, seat.node):
                return False
        self.state.seats.occupy(seat, occupant)
        return True

    def _has_room(self, node: str, occupant: Occupant) -> bool:
        return self._has_quota(node, occupant.shape.requests) and fits_on(
            self.cache, occupant, node
        )

    def _has_quota(self, node: str, amounts: Resources) -> bool:
        ledger = self.cache.ledger
        return not shortages(self.gang.app, ledger.on_model(amounts, ledger.models.get(node)))

    def _grant(self, node: str, occupant: Occupant) -> Seat:
        seat = Seat(self.gang.app, node, occupant, self.now, self.slots.group.name)
        self.state.seats.grant(seat)
        return seat


def _mention_size(state: LeaderState, gang: Gang, slots: Slots, now: float) -> None:
    sample, name, declared = slots.sample, slots.group.name, slots.group.shape.requests
    if (
        sample is None
        or not slots.owed
        or sample.shape.devices
        or sample.shape.requests == declared
    ):
        return
    if (key := (name, slots.size)) not in gang.said:
        gang.said.add(key)
        note = (
            f"Group {name} declares {_size(declared)}, but this member asks for "
            f"{_size(sample.shape.requests)}; the group's slots take that size"
        )
        larger = bool(excess(sample.shape.requests, declared))
        say(state, gang, sample, "TaskGroupResized", note, now, warning=larger)


def _size(requests: Resources) -> str:
    return describe({name: amount for name, amount in requests.items() if name != "pods"})
