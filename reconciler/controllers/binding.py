"""The binding controller: sends each allocation's Binding, and handles the answer.

A Binding names the pod's UID and version, so it cannot land once the pod has changed. That is how
an allocation in doubt is given up: we change the pod ourselves, and free the capacity when we see
it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.controllers.base import Controller, Lane, OwnedTable
from reconciler.controllers.writes import PatchPod, Request
from reconciler.kube.errors import ApiError, Unknown, is_final
from reconciler.kube.kinds import PODS
from reconciler.model import events, keys
from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.model.records import RunTime
from reconciler.model.resources import excess
from reconciler.model.scale_up import PROTECTION
from reconciler.model.wait_reasons import SCHEDULER_ERROR
from reconciler.policy.backoff import backoff
from reconciler.scheduler.placement import claims, node_rules
from reconciler.scheduler.placement.obstacles import halt
from reconciler.scheduler.preemption.victims import is_elastic
from reconciler.state.allocations import Allocation, SentBinding
from reconciler.state.applications import Application
from reconciler.state.cache import Cache
from reconciler.state.gangs import GangStatus
from reconciler.state.jobs import clock
from reconciler.state.leader import LeaderState, Refusal
from reconciler.state.reports import Notice, WaitReason

_RECHECK_SECONDS = 0.05
_TOUCH_RETRY_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Binding:
    pod: Pod
    node: str
    annotations: dict[str, str]

    @property
    def sent(self) -> SentBinding:
        return SentBinding(self.pod.uid, self.pod.version)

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


class BindingController(Controller[Allocation]):
    """Binds the pods of ready allocations.

    It alone writes an allocation's `sent`, `in_doubt` and retries, until the watch settles them.
    """

    name, lane = "binding", Lane.BULK

    def __init__(self, state: LeaderState, refusals: OwnedTable[str, Refusal]) -> None:
        super().__init__()
        self._state, self._refusals = state, refusals
        state.allocations.granted.subscribe(self._granted)
        state.allocations.changed.subscribe(self.work_queue.enqueue)
        state.allocations.freed.subscribe(self.work_queue.forget)
        state.allocations.filled.subscribe(self._filled)
        state.gangs.changed.subscribe(self._gang_changed)
        state.cache.changes.claims.subscribe(self._claims_changed)
        state.cache.changes.pod.subscribe(self._pod_changed)

    def reconcile(self, key: Allocation, now: float) -> Sequence[Binding | PatchPod]:
        """Return the allocation's Binding, if it is ready. One that is returned counts as sent."""
        state, cache, allocation = self._state, self._state.cache, key
        if allocation not in state.allocations or (allocation.sent and not allocation.in_doubt):
            return ()
        if allocation.sent and allocation.recalled:
            return [
                PatchPod(
                    cache.pods[allocation.sent.uid], {keys.FENCE: str(allocation.sent.version)}
                )
            ]
        if not allocation.sent and (
            _awaits(state, allocation) or _still_asks_for_nodes(state, allocation, now)
        ):
            return self._later(allocation, now + _RECHECK_SECONDS)
        pod = cache.pods[allocation.sent.uid] if allocation.sent else _ready_pod(state, allocation)
        if pod is None or halt(cache):
            return ()
        if now < allocation.retry_at:
            return self._later(allocation, allocation.retry_at)
        overfull = _is_overfull(state, allocation)
        if overfull and any(
            _awaits(state, each) for each in state.allocations.on_node(allocation.node)
        ):
            return self._later(allocation, now + _RECHECK_SECONDS)
        column = cache.nodes.columns[allocation.node]
        allowed = node_rules.allowed(cache.nodes, allocation.occupant.shape)[column]
        still_suits = allocation.sent or (
            claims.still_suit(cache, allocation) and _ends_in_time(state, allocation, pod)
        )
        if overfull or not allowed or not still_suits:
            state.allocations.release(allocation)
            return ()
        if pod.is_placeholder and not node_rules.allowed(cache.nodes, pod.shape)[column]:
            state.allocations.refused.emit(
                allocation, f"admission gives them rules that node {allocation.node} fails"
            )
            return ()
        binding = Binding(pod, allocation.node, _records(state, allocation, pod))
        allocation.sent = binding.sent
        return [binding]

    def answered(
        self, key: Allocation, write: Binding | PatchPod, error: ApiError | None, now: float
    ) -> None:
        if isinstance(write, PatchPod):
            self._later(key, now + _TOUCH_RETRY_SECONDS)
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
                self._state.allocations.release(key)
            else:
                self._later(key, key.retry_at)

    def _later(self, allocation: Allocation, when: float) -> Sequence[Binding]:
        self.work_queue.enqueue_at(allocation, when)
        return ()

    def _note_failure(self, allocation: Allocation, pod: Pod, error: ApiError, now: float) -> None:
        """Back off after an error that may pass. The allocation keeps its capacity."""
        allocation.retries += 1
        allocation.retry_at = now + (
            error.retry_after or backoff(allocation.retries, first=0.05, longest=10)
        )
        if allocation.retries > 2:
            detail = f"{allocation.retries} tries for node {allocation.node}; the last said {error}"
            self._state.reports.wait(pod.uid, WaitReason(SCHEDULER_ERROR, "Binding fails", detail))

    def _note_refusal(self, allocation: Allocation, pod: Pod, error: ApiError, now: float) -> None:
        """Back off and report a Binding that something such as an admission policy forbids."""
        state, earlier = self._state, self._refusals.get(pod.uid)
        if pod.is_placeholder:
            state.allocations.refused.emit(allocation, str(error))
            return
        times = earlier.times + 1 if earlier else 1
        allocation.retry_at = now + backoff(times, first=1, longest=60)
        wait = WaitReason(SCHEDULER_ERROR, "The API server refuses the binding", str(error))
        self._refusals.set(pod.uid, Refusal(wait, times, allocation.retry_at))
        state.reports.wait(pod.uid, wait)
        state.reports.notify(Notice(pod, *events.BIND_FAILED, str(error), True), now)

    def _granted(self, allocation: Allocation) -> None:
        if allocation.group is None:  # a gang's allocations wait until it is secured
            self.work_queue.enqueue(allocation)

    def _filled(self, allocation: Allocation, pod: Pod) -> None:
        self.work_queue.forget(allocation)
        self._state.tally["pods bound"] += 1
        self._state.tally["pods backfilled"] += allocation.backfilled or allocation.borrowed
        note = f"Successfully assigned {pod.namespace}/{pod.name} to node {pod.node}"
        notice = Notice(pod, *events.SCHEDULED, note)
        self._state.reports.notify(notice, self._state.cache.now)

    def _gang_changed(
        self, app: Application, old: GangStatus | None, new: GangStatus | None
    ) -> None:
        for allocation in new.allocations if new and new.secured else ():
            if allocation.member and not (allocation.placeholder or allocation.sent):
                self.work_queue.enqueue(allocation)

    def _claims_changed(self, uid: str) -> None:
        if (allocation := self._state.allocations.of_pod.get(uid)) is not None:
            self.work_queue.enqueue(allocation)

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
            state.reports.notify(Notice(new, *events.FOREIGN_BIND, note, True), state.cache.now)


def _ready_pod(state: LeaderState, allocation: Allocation) -> Pod | None:
    pods, gang = state.cache.pods, state.gangs.get(allocation.app)
    if allocation.member is not None:
        member = pods.get(allocation.member)
        awaits_gang = allocation.group is not None and not (gang and gang.secured)
        if member is None or not member.pending or awaits_gang or allocation.placeholder:
            return None
        return member if claims.are_bound(state.cache, allocation) else None
    placeholder = pods.get(allocation.placeholder or "")
    if placeholder is None or not placeholder.pending or gang is None:
        return None
    too_big = excess(placeholder.shape.requests, allocation.occupant.shape.requests)
    unwanted = placeholder.uid in gang.leaving or gang.placeholders_refused
    return None if too_big or unwanted else placeholder


def _awaits(state: LeaderState, allocation: Allocation) -> bool:
    return any(uid in state.cache.ledger.entries for uid in allocation.awaiting)


def _still_asks_for_nodes(state: LeaderState, allocation: Allocation, now: float) -> bool:
    """Return whether the Binding must wait for the work's request for nodes to be deleted.

    With the capacity taken, an autoscaler would buy more for the placeholders that asked for it.
    """
    until = state.withdrawing
    return bool(until) and now < max(until.get(allocation.app, 0), until.get(allocation.member, 0))


def _ends_in_time(state: LeaderState, allocation: Allocation, pod: Pod) -> bool:
    """Return whether the pod still has the time limit for which it was backfilled.

    Its owner may have raised it since.
    """
    if allocation.limit is None or pod.is_placeholder:
        return True
    limit = state.cache.timing.run_time(pod, allocation.app)[0]
    return limit is not None and limit <= allocation.limit


def _is_overfull(state: LeaderState, allocation: Allocation) -> bool:
    """Return whether the node is overcommitted, as by another scheduler's pod since the grant."""
    nodes = state.cache.nodes
    column = nodes.columns[allocation.node]
    return any(
        nodes.free.item(nodes.rows[n], column) < 0 for n in allocation.occupant.shape.requests
    )


def _run_time(cache: Cache, allocation: Allocation, pod: Pod) -> dict[str, str]:
    left, expected = cache.timing.run_time(pod, allocation.app)
    limit, spent = cache.timing.time_limit(pod, allocation.app) if left else None, 0
    limit = None if limit == pod.deadline else limit  # that one is the kubelet's to enforce
    if limit and left:
        job = cache.jobs.of_pod[pod.uid]
        spent = clock.spent(job, allocation.app, pod, limit, cache.now)
        # Its extension may have been granted beside a shorter limit, or in another queue.
        if job.extension and (most := allocation.app.account.queue.spec.properties.max_time_limit):
            most += job.forced_extension
            spent, left = max(spent, limit + job.extension - most), min(left, most)
    records = {keys.ENDS_AT: format_time(cache.now // 1 + left)} if left else {}
    if limit or expected or allocation.borrowed:
        run_time = RunTime(
            limit=limit, expected=expected, borrowed=allocation.borrowed, spent=spent
        )
        records[keys.RUN_TIME] = run_time.text
    if pod.ours.ends_at:  # its manifest is a copy of a pod that has run, with that pod's clock
        return {keys.ENDS_AT: "", keys.RUN_TIME: "{}", **records}
    return records


def _records(state: LeaderState, allocation: Allocation, pod: Pod) -> dict[str, str]:
    app = allocation.app
    records = {keys.RECORDED_FOR: pod.uid, keys.RECORDED_QUEUE: app.account.queue.path}
    if app.user_info or pod.ours.user_info:
        records[keys.RECORDED_USER] = app.user_info or "{}"
    if not pod.is_placeholder:
        records |= _run_time(state.cache, allocation, pod)
    protects = allocation.protected
    if (gang := state.gangs.get(app)) is not None:
        records[keys.ATTEMPT] = gang.attempt.text
        has_fellows = pod.ours.group and gang.declaration and gang.declaration.size > 1
        if state.cache.autoscaler.name and has_fellows:
            # To lose one member of a rigid gang would cost the work of all.
            protects |= not is_elastic(app, [app.originator or pod, pod])
    if protects and not pod.ours.instructs_autoscalers:
        records |= PROTECTION
    return records
