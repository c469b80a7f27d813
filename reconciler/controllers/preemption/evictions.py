"""Carrying a preemption out: the record first, then dry runs for whole gangs, then evictions.

A gang that is to go whole is marked on the member that goes last. Whoever leads next finishes it
from that mark, whatever has become of the preemptor. Only the gang's own users could forge one.

A victim whose budget is out of patience is offered to the Eviction API like any other. If that
refuses, it is given the condition that an eviction leaves, and deleted.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from weakref import WeakKeyDictionary

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.outbox import Outbox
from reconciler.controllers.writes import PatchPod, Request
from reconciler.kube.errors import ApiError, Refused, is_final
from reconciler.kube.kinds import PODS
from reconciler.model import keys
from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.model.records import Preempting
from reconciler.policy.backoff import backoff
from reconciler.scheduler.placement.obstacles import switched_off
from reconciler.scheduler.preemption.explain import names_of
from reconciler.scheduler.preemption.grace import grace_of, lingers
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import Preemption, Underway
from reconciler.state.reports import Notice

SPARED_SECONDS = 60.0
_RECHECK_SECONDS = 0.05
_DOUBTFUL_TRIES = 3
_MARK_SECONDS = 600.0  # short, so that a plan that was dropped does not haunt the gang
_MARKING_SECONDS = 5.0  # its owner can keep a pod from taking the mark, but not from going
_MOST_RECORDED = 5000  # UIDs, which must fit in an annotation


class Step(Enum):
    DRY_RUN = auto()
    EVICT = auto()
    CONDEMN = auto()  # sets DisruptionTarget, by which a Job's failure policy knows a victim
    DELETE = auto()


@dataclass(frozen=True, slots=True)
class Eviction:
    pod: Pod
    step: Step
    grace: int
    at: float

    @property
    def dry_run(self) -> bool:
        return self.step is Step.DRY_RUN

    @property
    def request(self) -> Request:
        pod, where = self.pod, (PODS, self.pod.namespace, self.pod.name)
        if self.step is Step.CONDEMN:
            condition = {
                "type": "DisruptionTarget",
                "status": "True",
                "reason": "PreemptionByScheduler",
                "message": "Its room is reclaimed, and preemption.budget-patience has run out",
                "lastTransitionTime": format_time(self.at),
            }
            patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
            return Request("patch", *where, patch, "status")
        options = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": self.grace}
        if self.step is Step.DELETE:
            return Request("delete", *where, options)
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {**options, "dryRun": ["All"] * self.dry_run},
        }
        return Request("create", *where, body, "eviction")


def record_of(victims: list[list[str]], until: float) -> Preempting:
    """Return a record of as many victims as fit. A group that is cut keeps its last members."""
    listed, room = [], _MOST_RECORDED
    for group in victims:
        if room > 0:
            listed.append(group[-room:])
        room -= len(group)
    return Preempting(victims=listed, until=round(until))


@dataclass(slots=True)
class _Progress:
    wanted: bool = True  # once not, only the gangs that it has begun to evict are finished
    in_flight: bool = False
    rehearsed: set[str] = field(default_factory=set)  # a dry run has passed
    evicted: set[str] = field(default_factory=set)
    steps: dict[str, Step] = field(default_factory=dict)  # of the pods that are to be deleted
    marking_since: dict[str, float] = field(default_factory=dict)  # by the pod that is to carry it
    failures: int = 0
    retry_at: float = 0


class Evictor(Controller[Preemption]):
    """Through the Eviction API, so that budgets hold, and one at a time for each preemption."""

    name, lane = "evictions", Lane.FEW

    def __init__(
        self, state: LeaderState, on_refusal: Callable[[Preemption, Pod | None, float], None]
    ) -> None:
        """`on_refusal` is given the victim if it was a disruption budget that refused."""
        super().__init__()
        self.unfinished: dict[Preemption, None] = {}  # have victims that are not terminating yet
        self._state, self._pods, self._on_refusal = state, state.cache.pods, on_refusal
        self._progress: WeakKeyDictionary[Preemption, _Progress] = WeakKeyDictionary()
        self._spared: dict[str, float] = {}  # pods whose eviction was refused, and until when
        self._guarded: dict[str, float] = {}  # the same, where a disruption budget refused
        self._outbox = Outbox("preemption records", state.reports)
        self.senders = [self._outbox]
        self._resume_half_evicted_gangs(state.cache.now)

    def begin(self, preemption: Preemption) -> _Progress:
        self.unfinished[preemption] = None
        self.due.mark(preemption)
        return self._progress.setdefault(preemption, _Progress())

    def call_off(self, preemption: Preemption) -> None:
        self._progress[preemption].wanted = False
        self.due.mark(preemption)

    def is_wanted(self, preemption: Preemption) -> bool:
        return self._progress[preemption].wanted

    def underway(self, now: float) -> Underway:
        self._spared = {uid: until for uid, until in self._spared.items() if now < until}
        self._guarded = {uid: until for uid, until in self._guarded.items() if now < until}
        return Underway(list(self._condemned(now)), self._spared, self._guarded)

    def _condemned(self, now: float) -> Iterator[Pod]:
        """Yield the victims that are about to be evicted. A half-gone gang that is stuck is not."""
        for preemption in self.unfinished:
            progress = self._progress[preemption]
            for group in preemption.victims:
                finishing = not (progress.failures or progress.evicted.isdisjoint(group))
                if progress.wanted or finishing:
                    yield from self._staying(group, now)

    def _staying(self, uids: list[str], now: float) -> Iterator[Pod]:
        for pod in filter(None, map(self._pods.get, uids)):
            if pod.live or lingers(self._state.cache, pod, now):
                yield pod

    def reconcile(self, key: Preemption, now: float) -> Sequence[Eviction]:
        progress = self._progress[key]
        if progress.in_flight:
            return ()
        if now < progress.retry_at:
            self.due.mark_at(key, progress.retry_at)
            return ()
        if switched_off(self._state.cache):
            progress.wanted = False
        eviction = self._next(key, progress, now) if self._is_on_record(key, now) else None
        progress.in_flight = eviction is not None
        return [eviction] if eviction else []

    def answered(
        self, key: Preemption, write: Eviction, error: ApiError | None, now: float
    ) -> None:
        state, pod, progress = self._state, write.pod, self._progress[key]
        progress.in_flight = False
        self.due.mark(key)
        if isinstance(error, Refused) and error.code == 404:
            progress.evicted.add(pod.uid)
        elif error and write.step is Step.EVICT and pod.uid in key.overdue and _by_budget(error):
            progress.steps[pod.uid] = Step.CONDEMN
        elif write.step is Step.CONDEMN and (error is None or is_final(error)):
            progress.steps[pod.uid] = Step.DELETE
        elif error is not None:
            self._note_failure(key, pod, error, now)
        elif write.dry_run:
            progress.failures = 0
            progress.rehearsed.add(pod.uid)
        else:
            progress.failures = 0
            progress.evicted.add(pod.uid)
            app = state.cache.apps.of_pod.get(pod.uid)
            queue = app.account.queue.path if app else pod.ours.recorded_queue
            state.tally[f"victims {queue}"] += 1
            note = f"Preempted from queue {queue} {key.cause(pod.namespace)}"
            if write.step is Step.DELETE:
                note += ", in spite of a disruption budget"
            state.reports.notify(Notice(pod, "Preempted", "Preempting", note, warning=True), now)

    def _next(self, preemption: Preemption, progress: _Progress, now: float) -> Eviction | None:
        def write(pod: Pod, step: Step) -> Eviction:
            step = progress.steps.get(pod.uid, step)
            return Eviction(pod, step, grace_of(self._state.cache, pod), now)

        begun, untouched, unseen = [], [], False
        for group in preemption.victims:
            pods = list(self._staying(group, now))
            left = [pod for pod in pods if not (pod.uid in progress.evicted or pod.is_placeholder)]
            unseen = unseen or bool(pods)
            if left and not progress.evicted.isdisjoint(group):
                begun.append(left)
            elif left and progress.wanted:
                untouched.append(left)
        if begun:
            return write(begun[0][0], Step.EVICT)
        # Half a gang is the worst outcome, so a refusal is looked for before any is evicted.
        for pod in (pod for pods in untouched if len(pods) > 1 for pod in pods):
            if pod.uid not in progress.rehearsed and pod.uid not in preemption.overdue:
                return write(pod, Step.DRY_RUN)
        if untouched:
            marked = self._is_marked(preemption, untouched[0], now)
            return write(untouched[0][0], Step.EVICT) if marked else None
        if progress.wanted and unseen:
            self.due.mark_at(preemption, now + 1)  # until the watch shows them going
        else:
            self.unfinished.pop(preemption, None)
            if progress.wanted:
                self._outbox.post(preemption, ())
        return None

    def _note_failure(self, preemption: Preemption, pod: Pod, error: ApiError, now: float) -> None:
        """A refusal leads to a new plan without that victim. A gang half gone is retried."""
        progress = self._progress[preemption]
        progress.failures += 1
        progress.retry_at = now + (error.retry_after or backoff(progress.failures, 0.2, longest=30))
        final = isinstance(error, Refused) and not error.retry_after
        if not (final or progress.failures >= _DOUBTFUL_TRIES):
            return
        by_budget = _by_budget(error) and pod.uid not in progress.steps
        (self._guarded if by_budget else self._spared)[pod.uid] = now + SPARED_SECONDS
        if progress.wanted and (lead := preemption.lead) is not None:
            # The server's message names the victim and its budget.
            detail = f": {error}" if pod.namespace == lead.namespace else ""
            note = f"Could not evict {names_of([pod], lead.namespace)}, so it plans again{detail}"
            self._state.reports.notify(
                Notice(lead, "Preempting", "EvictionRefused", note, True), now
            )
        was_wanted, progress.wanted = progress.wanted, False
        if was_wanted:
            self._on_refusal(preemption, pod if by_budget else None, now)

    def _is_on_record(self, preemption: Preemption, now: float) -> bool:
        """Keeps the record on the preemptor. Returns False while evictions must wait for it."""
        lead = self._pods.get(preemption.lead.uid) if preemption.lead else None
        wanted, writes = self.is_wanted(preemption), []
        if lead is not None and lead.pending:
            recorded = lead.ours.preempting == preemption.record
            seated = lead.uid in self._state.seats.of_pod
            if wanted and not recorded:
                writes = [PatchPod(lead, {keys.PREEMPTION: preemption.record.text})]
            elif recorded and not (wanted or seated or self._has_other_plan(lead)):
                writes = [PatchPod(lead, {keys.PREEMPTION: ""})]
        if writes or not wanted:
            self._outbox.post(preemption, writes)
        if writes:
            self.due.mark_at(preemption, now + _RECHECK_SECONDS)
        return not (writes and wanted)

    def _is_marked(self, preemption: Preemption, group: list[Pod], now: float) -> bool:
        """Keeps the mark on a gang's last member. Returns False while evictions wait for it."""
        mark = record_of([[pod.uid for pod in group]], preemption.planned + _MARK_SECONDS)
        if len(group) == 1 or group[-1].ours.preempting == mark:
            return True
        since = self._progress[preemption].marking_since.setdefault(group[0].uid, now)
        if now >= since + _MARKING_SECONDS:
            return True
        self._outbox.post(preemption, [PatchPod(group[-1], {keys.PREEMPTION: mark.text})])
        self.due.mark_at(preemption, now + _RECHECK_SECONDS)
        return False

    def _has_other_plan(self, lead: Pod) -> bool:
        plans = filter(self.is_wanted, self._state.preemptions)
        return any(each.lead and each.lead.uid == lead.uid for each in plans)

    def _resume_half_evicted_gangs(self, now: float) -> None:
        cause = "as part of a gang that an earlier leader had begun to evict"
        for app in self._state.cache.apps:
            for pod in app.pods.values() if app.is_gang else ():
                mark = pod.ours.preempting
                if not (mark and now < mark.until and pod.node and pod.live and mark.victims):
                    continue
                group = mark.victims[0]
                gone = {uid for uid in group if uid not in app.pods or not app.pods[uid].live}
                if pod.uid in group and gone:
                    progress = self.begin(Preemption([group], mark, lambda reader: cause, now))
                    progress.wanted, progress.evicted = False, gone


def _by_budget(error: ApiError) -> bool:
    """The Eviction API answers 429 for a budget that is spent, and 500 for a pod under two."""
    if isinstance(error, Refused):
        return error.code == 429
    return "PodDisruptionBudget" in str(error)
