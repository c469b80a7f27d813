"""What only the leader has: seats, the backlog, reservations and the loops' agendas.

A board is made when a replica wins the Lease and dropped, with every hold, when it loses it. It
starts with everything marked, so a takeover is handled by the code that handles any change.
The observer methods only keep the books straight and mark keys; policy decides.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.model.pod import Pod
from reconciler.model.records import Attempt
from reconciler.state.agenda import Agenda
from reconciler.state.applications import AppKey, Application
from reconciler.state.backlog import Backlog, Line
from reconciler.state.cache import Cache, Observer
from reconciler.state.gangs import Gang
from reconciler.state.ledger import Entry
from reconciler.state.outbox import Outbox
from reconciler.state.preemptions import Preemptions
from reconciler.state.queues import Meter
from reconciler.state.reports import Notice, Reports, Wait
from reconciler.state.reservations import Reservation, Reservations
from reconciler.state.seats import Seat, Seats

_REMEMBERED_FAILURES = 10_000


class Refusal(NamedTuple):
    """The API server would not bind a pod."""

    wait: Wait
    times: int
    until: float


@dataclass(slots=True)
class Changes:
    """What has happened since parked lines were last looked at."""

    freed_nodes: set[str] = field(default_factory=set)
    freed_meters: set[Meter] = field(default_factory=set)
    nodes: bool = False
    neighbours: bool = False

    @property
    def room(self) -> bool:
        return bool(self.freed_nodes or self.freed_meters or self.nodes)


class Board(Observer):
    def __init__(self, cache: Cache, backlog: Backlog) -> None:
        self.cache = cache
        self.backlog = backlog
        self.seats = Seats(cache)
        self.reservations = Reservations(cache.nodes)
        self.gangs: dict[Application, Gang] = {}
        self._failed_attempts: OrderedDict[AppKey, Attempt] = OrderedDict()
        self.refusals: dict[str, Refusal] = {}
        self.preemptions = Preemptions()
        self.reports = Reports()
        self.changes = Changes()
        self.denied: dict[Line, None] = {}  # would reserve, if less were reserved already
        self._watching: dict[str, dict[Application, None]] = {}
        self.unseated_placeholders = 0
        self.selector_epoch = cache.topology.selector_epoch
        self.demand_changed = False
        self.demand_due = 0.0  # when it may next be worked out which pods ask for nodes
        self.tally: Counter[str] = Counter()  # counts of what was done, for metrics
        self.observe: Callable[[str, float], None] = lambda name, seconds: None  # and timings
        self.on_bound: Callable[[Pod, Seat], None] = lambda pod, seat: None

        self.to_admit: Agenda[str | Application] = Agenda()  # the scheduling loop's
        self.to_retry: Agenda[Line] = Agenda()  # the scheduling loop's
        self.to_reclaim: Agenda[Line | str] = Agenda()  # the scheduling loop's; a str is a queue
        self.to_tell: Agenda[Line] = Agenda()  # the scheduling loop's
        self.to_bind: Agenda[Seat] = Agenda()
        self.to_provision: Agenda[Seat] = Agenda()  # the volume loop's
        self.to_review: Agenda[str | Application] = Agenda()  # the reservation loop's
        self.faulty_namespaces: Agenda[str] = Agenda()  # the status loop's
        self.gang_writes = Outbox()
        self.pod_writes = Outbox()

        cache.observer = self
        self.readmit_all()
        for namespace, quota in cache.apps.namespace_quotas.items():
            if quota.problems:
                self.namespace_is_faulty(namespace)

    def close(self) -> None:
        self.cache.observer = Observer()
        for seat in list(self.seats):
            self.seats.remove(seat)
        for gang in self.gangs.values():
            self.cache.ledger.enter(gang, None)

    def open_gang(self, app: Application) -> Gang:
        if app not in self.gangs:
            self.gangs[app] = Gang(app, self._failed_attempts.pop(app.key, Attempt()))
        return self.gangs[app]

    def close_gang(self, app: Application) -> None:
        """All its pods are gone. A failed attempt is remembered, so that the next backs off."""
        if (gang := self.gangs.get(app)) is None:
            return
        for seat in list(gang.seats):
            self.release(seat)
        self.withdraw(app)
        self.watch_namespace(app, False)
        self.gang_writes.post(app, ())
        self.cache.ledger.enter(gang, None)
        self.unseated_placeholders -= gang.unseated_placeholders
        self.to_admit.forget(app)
        del self.gangs[app]
        if gang.attempt.outcome == "failed":
            self._failed_attempts[app.key] = gang.attempt
            if len(self._failed_attempts) > _REMEMBERED_FAILURES:
                self._failed_attempts.popitem(last=False)

    def watch_namespace(self, app: Application, wanted: bool) -> None:
        """Whether to look at the gang again when its namespace's quotas or Jobs change."""
        namespace = app.key.namespace
        if wanted:
            self._watching.setdefault(namespace, {})[app] = None
        elif namespace in self._watching:
            self._watching[namespace].pop(app, None)
            if not self._watching[namespace]:
                del self._watching[namespace]

    def grant(self, seat: Seat) -> None:
        self.seats.grant(seat)
        if seat.group is None:
            self.reports.clear(seat.member or "")
            self.to_bind.mark(seat)
        else:
            self.gangs[seat.app].seats[seat] = None
            self.to_admit.mark(seat.app)

    def release(self, seat: Seat) -> None:
        """Give a seat up. Its room stays held while a Binding into it could still land."""
        gang = self.gangs.get(seat.app)
        if gang is not None and seat in gang.seats:
            del gang.seats[seat]
            gang.secured = False
            self.to_admit.mark(seat.app)
        if seat not in self.seats:
            return
        if seat.sent is not None:
            seat.recalled = True
            self.to_bind.mark(seat)
            return
        self.to_bind.forget(seat)
        member = seat.member
        self.seats.remove(seat)
        if seat.app.is_gang:
            self.to_admit.mark(seat.app)
        elif member:
            self.to_admit.mark(member)

    def withdraw(self, owner: str | Application) -> None:
        """Take an ask out of the backlog, and end its reservation."""
        if (ask := self.backlog.remove(owner)) is not None:
            self.demand_changed = self.demand_changed or ask.wait is not None
        self.end_reservation(owner)
        self.preemptions.end(owner)

    def end_reservation(self, owner: str | Application) -> None:
        if (reservation := self.reservations.pop(owner)) is not None:
            self.note_unreserved(reservation)
            self.to_review.mark(owner)

    def note_unreserved(self, reservation: Reservation) -> None:
        self.changes.freed_nodes.update(reservation.rooms)
        self.changes.freed_meters.update(reservation.meters)
        self.to_admit.wake()

    def pod_changing(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        if (seat := self.seats.of_pod.get(pod.uid)) is not None:
            self._follow(seat, pod.uid, new)
        if old and new and old.node is None and new.node and not new.ours.recorded_queue:
            self._note_foreign_bind(new)
        if new is not None and new.pending:
            self.reports.recheck(pod.uid)
            if not self.cache.apps.of_pod[pod.uid].is_gang:
                self.to_admit.mark(pod.uid)
        elif old is not None and old.pending:
            self.withdraw(pod.uid)
            self.to_admit.forget(pod.uid)
            self.reports.clear(pod.uid)
            self.refusals.pop(pod.uid, None)
            self.pod_writes.post(pod.uid, ())

    def app_changed(self, app: Application, *, moved: bool) -> None:
        if app.is_gang:
            self.to_admit.mark(app)
        if moved:
            self._readmit(app)
            self.changes.freed_meters.update(self.backlog.on_meter)

    def node_changed(self, name: str, *, replaced: bool) -> None:
        if replaced:
            for seat in self.seats.on_node(name):
                self.release(seat)
        for key in self.cache.ledger.on_node.get(name, ()):
            app = self.cache.ledger.entries[key].app
            if app is not None and app.placeholders:
                self.to_admit.mark(app)
        self.changes.nodes = True
        self.to_admit.wake()

    def ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        changes = self.changes
        changes.neighbours = True
        if old is not None and old.node is not None:
            changes.freed_nodes.add(old.node)
        if old is not None and old.app is not None:
            changes.freed_meters.update(old.app.account.meters)
        if app := (new and new.app) or (old and old.app):
            self.backlog.usage_changed(app)
            self.demand_changed = True
        self.to_admit.wake()

    def namespace_changed(self, namespace: str) -> None:
        for app in self._watching.get(namespace, ()):
            self.to_admit.mark(app)

    def namespace_is_faulty(self, namespace: str) -> None:
        self.faulty_namespaces.mark(namespace)

    def neighbours_changed(self) -> None:
        self.changes.neighbours = True
        self.to_admit.wake()

    def storage_changed(self, uids: Iterable[str]) -> None:
        for uid in uids:
            if (seat := self.seats.of_pod.get(uid)) is not None:
                self.to_bind.mark(seat)
            for owner in (uid, self.cache.apps.of_pod[uid]):
                if (ask := self.backlog.asks.get(owner)) is not None and ask.line is not None:
                    self.to_retry.mark(ask.line)
            self.to_admit.mark(uid)

    def reconfigured(self) -> None:
        # Room that was only granted, and not yet taken, has to fit the new limits.
        seats = list(self.seats)
        over = {app for app in {seat.app for seat in seats} if app.account.is_over_a_limit}
        for seat in seats:
            if (seat.group is None or seat.app in over) and not self.seats.is_taken(seat):
                self.release(seat)
            else:
                self.to_bind.mark(seat)
        self.readmit_all()

    def readmit_all(self) -> None:
        self.selector_epoch = self.cache.topology.selector_epoch
        for app in self.cache.apps:
            self._readmit(app)
        for path, spec in self.cache.apps.tree.partition.queues.items():
            if spec.max and spec.properties.quota_preemption_delay:
                self.to_reclaim.mark(path)

    def _readmit(self, app: Application) -> None:
        """Have the application's waiting work filed again. Reservations are kept meanwhile."""
        pending = [uid for uid, pod in app.pods.items() if pod.pending]
        self.backlog.remove(app)
        for uid in pending:
            self.backlog.remove(uid)
        if app.is_gang:
            self.to_admit.mark(app)
        else:
            for uid in pending:
                self.to_admit.mark(uid)

    def _note_foreign_bind(self, pod: Pod) -> None:
        """Every Binding of ours records a queue, and this one did not."""
        if not pod.terminal:
            self.tally["foreign binds"] += 1
            note = (
                f"Something else bound this pod to {pod.node}. Is a second scheduler running "
                f"under the name {self.cache.tuning.scheduler_name}?"
            )
            self.reports.notify(
                Notice(pod, "ForeignBind", "Binding", note, True), pod.ours.bound_at or 0
            )

    def _follow(self, seat: Seat, uid: str, pod: Pod | None) -> None:
        """A seat's member or placeholder has changed."""
        if seat.sent and seat.sent.uid == uid and (pod is None or pod.version != seat.sent.version):
            seat.sent, seat.in_doubt = None, False
        gang = self.gangs.get(seat.app)
        if uid == seat.placeholder:
            if pod is None or pod.terminal or pod.node not in (None, seat.node):
                self.seats.detach(seat)
            else:
                self.seats.recharge(seat)
        elif pod is not None and pod.node is not None:
            if gang is not None and seat.group is not None:
                gang.seats.pop(seat, None)
                gang.arrived[seat.group] += 1
            self.to_bind.forget(seat)
            self.seats.remove(seat, heir=uid)
            self.on_bound(pod, seat)
            return
        elif pod is None or not pod.pending or not self._still_suits(seat, pod):
            if gang is None or seat.group is None:
                seat.recalled = True
            else:
                gang.secured = False
        if seat.recalled:
            self.release(seat)
        else:
            self.to_bind.mark(seat)

    def _still_suits(self, seat: Seat, pod: Pod) -> bool:
        return (
            pod.shape is seat.occupant.shape
            and pod.labels == seat.occupant.labels
            and self.cache.apps.of_pod[pod.uid] is seat.app
        )
