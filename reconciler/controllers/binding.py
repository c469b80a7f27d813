"""The binding controller: when a seat's pod may be bound, and what each answer means for its room.

A Binding names the pod's UID and version, so it cannot land once the pod has changed. That is how
a seat in doubt is given up: we change the pod ourselves, and free the room when we see it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.controllers.base import Controller, Lane, OwnedTable
from reconciler.controllers.writes import PatchPod, Request
from reconciler.kube.errors import ApiError, Unknown, is_final
from reconciler.kube.kinds import PODS
from reconciler.model import keys
from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.model.records import RunTime
from reconciler.model.resources import excess
from reconciler.model.scale_up import PROTECTION
from reconciler.policy.backoff import backoff
from reconciler.scheduler.placement import claims, node_rules
from reconciler.scheduler.placement.obstacles import halt
from reconciler.scheduler.preemption.victims import is_elastic
from reconciler.state.applications import Application
from reconciler.state.cache import Cache
from reconciler.state.gangs import GangStatus
from reconciler.state.jobs import clock
from reconciler.state.leader import LeaderState, Refusal
from reconciler.state.reports import Notice, WaitReason
from reconciler.state.seats import Seat, Sent

_RECHECK_SECONDS = 0.05
_FENCE_RETRY_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Binding:
    pod: Pod
    node: str
    annotations: dict[str, str]

    @property
    def sent(self) -> Sent:
        return Sent(self.pod.uid, self.pod.version)

    @property
    def request(self) -> Request:
        meta = {
            "name": self.pod.name,
            "uid": self.pod.uid,
            "resourceVersion": str(self.pod.version),
            "annotations": self.annotations,
        }
        body = {"metadata": meta, "target": {"kind": "Node", "name": self.node}}
        return Request("create", PODS, self.pod.namespace, self.pod.name, body, "binding")


class BindingController(Controller[Seat]):
    """It alone writes a seat's `sent`, `in_doubt` and retries, until the watch settles them."""

    name, lane = "binding", Lane.BULK

    def __init__(self, state: LeaderState, refusals: OwnedTable[str, Refusal]) -> None:
        super().__init__()
        self._state, self._refusals = state, refusals
        state.seats.granted.subscribe(self._granted)
        state.seats.changed.subscribe(self.due.mark)
        state.seats.freed.subscribe(self.due.forget)
        state.seats.filled.subscribe(self._filled)
        state.gangs.changed.subscribe(self._gang_changed)
        state.cache.changes.claims.subscribe(self._claims_changed)
        state.cache.changes.pod.subscribe(self._pod_changed)

    def reconcile(self, key: Seat, now: float) -> Sequence[Binding | PatchPod]:
        """A Binding that is returned counts as sent."""
        state, cache, seat = self._state, self._state.cache, key
        if seat not in state.seats or (seat.sent and not seat.in_doubt):
            return ()
        if seat.sent and seat.recalled:
            return [PatchPod(cache.pods[seat.sent.uid], {keys.FENCE: str(seat.sent.version)})]
        if not seat.sent and (_awaits(state, seat) or _still_asks_for_nodes(state, seat, now)):
            return self._later(seat, now + _RECHECK_SECONDS)
        pod = cache.pods[seat.sent.uid] if seat.sent else _ready_pod(state, seat)
        if pod is None or halt(cache):
            return ()
        if now < seat.retry_at:
            return self._later(seat, seat.retry_at)
        overfull = _is_overfull(state, seat)
        if overfull and any(_awaits(state, each) for each in state.seats.on_node(seat.node)):
            return self._later(seat, now + _RECHECK_SECONDS)
        column = cache.nodes.columns[seat.node]
        allowed = node_rules.allowed(cache.nodes, seat.occupant.shape)[column]
        still_suits = seat.sent or (
            claims.still_suit(cache, seat) and _ends_in_time(state, seat, pod)
        )
        if overfull or not allowed or not still_suits:
            state.seats.release(seat)
            return ()
        if pod.is_placeholder and not node_rules.allowed(cache.nodes, pod.shape)[column]:
            state.seats.refused.emit(
                seat, f"admission gives them rules that node {seat.node} fails"
            )
            return ()
        binding = Binding(pod, seat.node, _records(state, seat, pod))
        seat.sent = binding.sent
        return [binding]

    def answered(
        self, key: Seat, write: Binding | PatchPod, error: ApiError | None, now: float
    ) -> None:
        if isinstance(write, PatchPod):
            self._later(key, now + _FENCE_RETRY_SECONDS)
        elif key.sent != write.sent:
            return
        elif error is None:
            key.in_doubt = False
        else:
            key.in_doubt = key.in_doubt or isinstance(error, Unknown)
            key.sent = key.sent if key.in_doubt else None
            (self._note_refusal if is_final(error) else self._note_failure)(
                key, write.pod, error, now
            )
            if key.recalled or (key.group is None and is_final(error)):
                self._state.seats.release(key)
            else:
                self._later(key, key.retry_at)

    def _later(self, seat: Seat, when: float) -> Sequence[Binding]:
        self.due.mark_at(seat, when)
        return ()

    def _note_failure(self, seat: Seat, pod: Pod, error: ApiError, now: float) -> None:
        """It may pass, so the seat keeps its room."""
        seat.retries += 1
        seat.retry_at = now + (error.retry_after or backoff(seat.retries, first=0.05, longest=10))
        if seat.retries > 2:
            detail = f"{seat.retries} tries for node {seat.node}; the last said {error}"
            self._state.reports.wait(pod.uid, WaitReason("SchedulerError", "Binding fails", detail))

    def _note_refusal(self, seat: Seat, pod: Pod, error: ApiError, now: float) -> None:
        """Something such as an admission policy forbids the Binding."""
        state, earlier = self._state, self._refusals.get(pod.uid)
        if pod.is_placeholder:
            state.seats.refused.emit(seat, str(error))
            return
        times = earlier.times + 1 if earlier else 1
        seat.retry_at = now + backoff(times, first=1, longest=60)
        wait = WaitReason("SchedulerError", "The API server refuses the binding", str(error))
        self._refusals.set(pod.uid, Refusal(wait, times, seat.retry_at))
        state.reports.wait(pod.uid, wait)
        state.reports.notify(Notice(pod, "PodBindFailure", "PodBindFailure", str(error), True), now)

    def _granted(self, seat: Seat) -> None:
        if seat.group is None:  # a gang's seats wait until it is secured
            self.due.mark(seat)

    def _filled(self, seat: Seat, pod: Pod) -> None:
        self.due.forget(seat)
        self._state.tally["pods bound"] += 1
        self._state.tally["pods backfilled"] += seat.backfilled or seat.borrowed
        note = f"Successfully assigned {pod.namespace}/{pod.name} to node {pod.node}"
        notice = Notice(pod, "Scheduled", "Scheduled", note)
        self._state.reports.notify(notice, self._state.cache.now)

    def _gang_changed(
        self, app: Application, old: GangStatus | None, new: GangStatus | None
    ) -> None:
        for seat in new.seats if new and new.secured else ():
            if seat.member and not (seat.placeholder or seat.sent):
                self.due.mark(seat)

    def _claims_changed(self, uid: str) -> None:
        if (seat := self._state.seats.of_pod.get(uid)) is not None:
            self.due.mark(seat)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is None or old.node or (new and new.pending):
            return
        if self._refusals.get(old.uid):
            self._refusals.set(old.uid, None)
        # Every Binding of ours records a queue.
        if new and new.node and not (new.ours.recorded_queue or new.terminal):
            state = self._state
            state.tally["foreign binds"] += 1
            note = (
                f"Something else bound this pod to {new.node}. Is a second scheduler running "
                f"under the name {state.cache.tuning.scheduler_name}?"
            )
            state.reports.notify(Notice(new, "ForeignBind", "Binding", note, True), state.cache.now)


def _ready_pod(state: LeaderState, seat: Seat) -> Pod | None:
    pods, gang = state.cache.pods, state.gangs.get(seat.app)
    if seat.member is not None:
        member = pods.get(seat.member)
        held_back = seat.group is not None and not (gang and gang.secured)
        if member is None or not member.pending or held_back or seat.placeholder:
            return None
        return member if claims.are_bound(state.cache, seat) else None
    placeholder = pods.get(seat.placeholder or "")
    if placeholder is None or not placeholder.pending or gang is None:
        return None
    too_big = excess(placeholder.shape.requests, seat.occupant.shape.requests)
    unwanted = placeholder.uid in gang.leaving or gang.placeholders_refused
    return None if too_big or unwanted else placeholder


def _awaits(state: LeaderState, seat: Seat) -> bool:
    return any(uid in state.cache.ledger.entries for uid in seat.awaiting)


def _still_asks_for_nodes(state: LeaderState, seat: Seat, now: float) -> bool:
    """With its room taken, an autoscaler would buy more for the placeholders that asked for it."""
    until = state.withdrawing
    return bool(until) and now < max(until.get(seat.app, 0), until.get(seat.member, 0))


def _ends_in_time(state: LeaderState, seat: Seat, pod: Pod) -> bool:
    """Its owner may have raised the time limit for which it was granted reserved room."""
    if seat.limit is None or pod.is_placeholder:
        return True
    limit = state.cache.timing.run_time(pod, seat.app)[0]
    return limit is not None and limit <= seat.limit


def _is_overfull(state: LeaderState, seat: Seat) -> bool:
    """Another scheduler's pod may have taken the room since it was granted."""
    nodes = state.cache.nodes
    column = nodes.columns[seat.node]
    return any(nodes.free.item(nodes.rows[n], column) < 0 for n in seat.occupant.shape.requests)


def _run_time(cache: Cache, seat: Seat, pod: Pod) -> dict[str, str]:
    left, expected = cache.timing.run_time(pod, seat.app)
    limit, spent = cache.timing.time_limit(pod, seat.app) if left else None, 0
    limit = None if limit == pod.deadline else limit  # that one is the kubelet's to enforce
    if limit and left:
        job = cache.jobs.of_pod[pod.uid]
        spent = clock.spent(job, seat.app, pod, limit, cache.now)
        # Its extension may have been granted beside a shorter limit, or in another queue.
        if job.extension and (most := seat.app.account.queue.spec.properties.max_time_limit):
            most += job.forced_extension
            spent, left = max(spent, limit + job.extension - most), min(left, most)
    records = {keys.ENDS_AT: format_time(cache.now // 1 + left)} if left else {}
    if limit or expected or seat.borrowed:
        run_time = RunTime(limit=limit, expected=expected, borrowed=seat.borrowed, spent=spent)
        records[keys.RUN_TIME] = run_time.text
    if pod.ours.ends_at:  # its manifest is a copy of a pod that has run, with that pod's clock
        return {keys.ENDS_AT: "", keys.RUN_TIME: "{}", **records}
    return records


def _records(state: LeaderState, seat: Seat, pod: Pod) -> dict[str, str]:
    app = seat.app
    records = {keys.RECORDED_FOR: pod.uid, keys.RECORDED_QUEUE: app.account.queue.path}
    if app.user_info or pod.ours.user_info:
        records[keys.RECORDED_USER] = app.user_info or "{}"
    if not pod.is_placeholder:
        records |= _run_time(state.cache, seat, pod)
    if (gang := state.gangs.get(app)) is not None:
        records[keys.ATTEMPT] = gang.attempt.text
        is_unprotected = state.cache.autoscaler.name and not pod.ours.instructs_autoscalers
        has_fellows = pod.ours.group and gang.declaration and gang.declaration.size > 1
        if is_unprotected and has_fellows and not is_elastic(app, [app.originator or pod, pod]):
            records |= PROTECTION  # to lose one member would cost the work of all
    return records
