"""Carrying a preemption out: the record first, then dry runs for whole gangs, then evictions.

A gang that is to go whole is marked on the member that goes last. Whoever leads next finishes it
from that mark, whatever has become of the preemptor. Only the gang's own users could forge one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.outbox import Outbox
from reconciler.controllers.writes import PatchPod, Request
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import PODS
from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.model.records import Preempting
from reconciler.policy.backoff import backoff
from reconciler.scheduler.placement.obstacles import switched_off
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import Preemption
from reconciler.state.reports import Notice

SPARED_SECONDS = 60.0
_RECHECK_SECONDS = 0.05
_DOUBTFUL_TRIES = 3
_MARK_SECONDS = 600.0  # short, so that a plan that was dropped does not haunt the gang


@dataclass(frozen=True, slots=True)
class Eviction:
    pod: Pod
    dry_run: bool

    @property
    def request(self) -> Request:
        options = {"preconditions": {"uid": self.pod.uid}, "dryRun": ["All"] * self.dry_run}
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": self.pod.name, "namespace": self.pod.namespace},
            "deleteOptions": options,
        }
        return Request("create", PODS, self.pod.namespace, self.pod.name, body, "eviction")


@dataclass(slots=True)
class _Progress:
    wanted: bool = True  # once not, only the gangs that it has begun to evict are finished
    in_flight: bool = False
    rehearsed: set[str] = field(default_factory=set)  # a dry run has passed
    evicted: set[str] = field(default_factory=set)
    failures: int = 0
    retry_at: float = 0


class Evictor(Controller[Preemption]):
    """Through the Eviction API, so that budgets hold, and one at a time for each preemption."""

    name, lane = "evictions", Lane.FEW

    def __init__(self, state: LeaderState, on_refusal: Callable[[Pod], None]) -> None:
        super().__init__()
        self.unfinished: dict[Preemption, None] = {}  # have victims that are not terminating yet
        self._state, self._pods, self._on_refusal = state, state.cache.pods, on_refusal
        self._progress: WeakKeyDictionary[Preemption, _Progress] = WeakKeyDictionary()
        self._spared: dict[str, float] = {}  # pods whose eviction was refused, and until when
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

    def spared(self, now: float) -> Mapping[str, float]:
        self._spared = {uid: until for uid, until in self._spared.items() if now < until}
        return self._spared

    def condemned(self) -> list[Pod]:
        """The victims that are not terminating yet."""
        return [
            pod
            for each in self.unfinished
            for unit in each.record.victims
            if self.is_wanted(each) or not self._progress[each].evicted.isdisjoint(unit)
            for uid in unit
            if (pod := self._pods.get(uid)) and pod.live
        ]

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
            note = f"Preempted from queue {queue} {key.cause}"
            state.reports.notify(Notice(pod, "Preempted", "Preempting", note, warning=True), now)

    def _next(self, preemption: Preemption, progress: _Progress, now: float) -> Eviction | None:
        begun, untouched = [], []
        for unit in preemption.record.victims:
            pods = [self._pods.get(uid) for uid in unit if uid not in progress.evicted]
            left = [pod for pod in pods if pod and pod.live and not pod.is_placeholder]
            if left and not progress.evicted.isdisjoint(unit):
                begun.append(left)
            elif left and progress.wanted:
                untouched.append(left)
        if begun:
            return Eviction(begun[0][0], dry_run=False)
        # Half a gang is the worst outcome, so a refusal is looked for before any is evicted.
        together = (pod for pods in untouched if len(pods) > 1 for pod in pods)
        if unproven := next((pod for pod in together if pod.uid not in progress.rehearsed), None):
            return Eviction(unproven, dry_run=True)
        if untouched:
            marked = self._is_marked(preemption, untouched[0], now)
            return Eviction(untouched[0][0], dry_run=False) if marked else None
        victims = (self._pods.get(uid) for unit in preemption.record.victims for uid in unit)
        if progress.wanted and any(pod and pod.live for pod in victims):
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
        if progress.wanted and (final or progress.failures >= _DOUBTFUL_TRIES):
            self._spared[pod.uid] = now + SPARED_SECONDS
            progress.wanted = False
            if (lead := preemption.lead) is not None:
                note = f"Could not evict {pod.namespace}/{pod.name}, so it plans again: {error}"
                notice = Notice(lead, "Preempting", "EvictionRefused", note, True)
                self._state.reports.notify(notice, now)
                self._on_refusal(lead)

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

    def _is_marked(self, preemption: Preemption, unit: list[Pod], now: float) -> bool:
        until = round(preemption.planned + _MARK_SECONDS)
        mark = Preempting(victims=[[pod.uid for pod in unit]], until=until)
        marked = len(unit) == 1 or unit[-1].ours.preempting == mark
        if not marked:
            self._outbox.post(preemption, [PatchPod(unit[-1], {keys.PREEMPTION: mark.text})])
            self.due.mark_at(preemption, now + _RECHECK_SECONDS)
        return marked

    def _has_other_plan(self, lead: Pod) -> bool:
        plans = filter(self.is_wanted, self._state.preemptions)
        return any(each.lead and each.lead.uid == lead.uid for each in plans)

    def _resume_half_evicted_gangs(self, now: float) -> None:
        for app in self._state.cache.apps:
            for pod in app.pods.values() if app.is_gang else ():
                mark = pod.ours.preempting
                if not (mark and now < mark.until and pod.node and pod.live and mark.victims):
                    continue
                unit = mark.victims[0]
                gone = {uid for uid in unit if uid not in app.pods or not app.pods[uid].live}
                if pod.uid in unit and gone:
                    cause = "as part of a gang that an earlier leader had begun to evict"
                    record = Preempting(victims=[unit], until=mark.until)
                    progress = self.begin(Preemption(record, cause, now))
                    progress.wanted, progress.evicted = False, gone
