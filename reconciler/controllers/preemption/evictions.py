"""Carrying a preemption out: the record, dry runs, what requeues the victims, and evictions.

A gang that is to go whole is recorded on the member that goes last. Whoever leads next finishes it
from that record, whatever has become of the preemptor. Only the gang's own users could forge one.

A victim whose budget is out of patience is offered to the Eviction API like any other. If that
refuses, it is given the condition that an eviction leaves, and deleted.

Nothing is owed a move, so it goes on only if it can cost its jobs nothing: every eviction has
passed a dry run, the records are stored, and the jobs are prepared. Otherwise it is called off.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from weakref import WeakKeyDictionary

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.outbox import Outbox
from reconciler.controllers.preemption.recording import RequeueRecorder
from reconciler.controllers.preemption.requeueing import Requeueing
from reconciler.controllers.preemption.retracking import Retracker
from reconciler.controllers.preemption.steps import Eviction, Step, Tracking
from reconciler.controllers.writes import EditWorkload, PatchPod
from reconciler.kube.errors import ApiError, Refused, Unknown, is_final, is_outdated
from reconciler.model import events, keys
from reconciler.model.pod import Pod
from reconciler.model.records import Preempting
from reconciler.policy.backoff import backoff
from reconciler.scheduler.moves.policy import is_paused
from reconciler.scheduler.placement.obstacles import switched_off
from reconciler.scheduler.preemption.explain import names_of
from reconciler.scheduler.preemption.grace import grace_of, lingers
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import MOVED, PREEMPTED, Preemption, Underway
from reconciler.state.reports import Notice

SPARED_SECONDS = 60.0
_RECHECK_SECONDS = 0.05
_DOUBTFUL_TRIES = 3
_DOUBT_SECONDS = 5.0  # for the watch to show whether an eviction with no answer has landed
_ROUNDS = 20  # of writes for each step. All victims are looked over between two rounds.
_RECORD_SECONDS = 600.0  # short, so that a plan that was dropped does not haunt the gang
_RECORDING_SECONDS = 5.0  # its owner can keep a pod from taking the record, but not from going
_OPERATOR_SECONDS = 10.0  # in which an operator that was asked to is to delete the pods
_MOST_RECORDED = 5000  # UIDs, which must fit in an annotation


def record_of(victims: list[list[str]], until: float) -> Preempting:
    """Return a record of as many victims as fit. A group that is cut keeps its last members."""
    listed, free = [], _MOST_RECORDED
    for group in victims:
        if free > 0:
            listed.append(group[-free:])
        free -= len(group)
    return Preempting(victims=listed, until=round(until))


@dataclass(slots=True)
class _Progress:
    requeueing: Requeueing
    group_of: dict[str, list[str]]  # by a victim's UID
    wanted: bool = True  # once not, only the gangs that it has begun to evict are finished
    in_flight: int = 0
    rehearsed: set[str] = field(default_factory=set)  # a dry run has passed
    evicted: set[str] = field(default_factory=set)  # or left to their operator
    left_to_operator: dict[str, float] = field(default_factory=dict)  # and until when
    in_doubt: dict[str, tuple[Pod, float]] = field(default_factory=dict)  # and until when
    goes_with: dict[str, Pod] = field(default_factory=dict)  # a victim, by each pod of a dry run
    steps: dict[str, Step] = field(default_factory=dict)  # of the pods that are to be deleted
    recording_since: dict[str, float] = field(
        default_factory=dict
    )  # by the pod that is to carry it
    moved: set[Job] = field(default_factory=set)  # have lost a pod to a move
    failures: int = 0
    retry_at: float = 0

    @property
    def batch(self) -> int:
        """Return how many dry runs or evictions are sent in one round."""
        return 1 if self.failures else len(self.group_of) // _ROUNDS + 1


_Write = Eviction | Tracking | EditWorkload


class Evictor(Controller[Preemption]):
    """Evicts each preemption's victims, through the Eviction API so that budgets apply."""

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
        self._recorder = RequeueRecorder(state, self.is_to_go)
        self.senders = [self._outbox, self._recorder, Retracker(state, self.is_to_go)]
        state.cache.changes.job_records.subscribe(self._records_stored)
        state.requeue_wanted.subscribe(self._requeue)
        self._resume_half_evicted_gangs(state.cache.now)

    def begin(self, preemption: Preemption) -> _Progress:
        self.unfinished[preemption] = None
        self.work_queue.enqueue(preemption)
        group_of = {uid: group for group in preemption.victims for uid in group}
        requeueing = Requeueing(self._state, self._recorder, is_optional=bool(preemption.moves))
        progress = _Progress(requeueing, group_of)
        return self._progress.setdefault(preemption, progress)

    def call_off(self, preemption: Preemption) -> None:
        self._progress[preemption].wanted = False
        self.work_queue.enqueue(preemption)

    def is_wanted(self, preemption: Preemption) -> bool:
        return self._progress[preemption].wanted

    def is_switched_off(self, preemption: Preemption) -> bool:
        cache = self._state.cache
        if preemption.reason == MOVED:
            return is_paused(cache)
        return preemption.reason == PREEMPTED and switched_off(cache) is not None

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
        for job in self._state.moves.destinations:  # an earlier leader's, left to their operators
            if job.is_suspended_by_us:
                yield from (p for p in job.live_pods() if p.node and not self.is_to_go(p.uid))

    def _staying(self, uids: list[str], now: float) -> Iterator[Pod]:
        for pod in filter(None, map(self._pods.get, uids)):
            if pod.live or lingers(self._state.cache, pod, now):
                yield pod

    def reconcile(self, key: Preemption, now: float) -> Sequence[_Write]:
        progress = self._progress[key]
        if progress.in_flight:
            return ()
        if now < progress.retry_at:
            self.work_queue.enqueue_at(key, progress.retry_at)
            return ()
        if self.is_switched_off(key):
            progress.wanted = False
        writes = self._next(key, progress, now) if self._is_on_record(key, now) else ()
        progress.in_flight = len(writes)
        return writes

    def answered(self, key: Preemption, write: _Write, error: ApiError | None, now: float) -> None:
        progress = self._progress[key]
        progress.in_flight -= 1
        self.work_queue.enqueue(key)
        if isinstance(write, Eviction):
            self._eviction_answered(key, write, error, now)
        elif pause := progress.requeueing.answered(write, error, now):
            progress.retry_at = now + pause

    def _eviction_answered(
        self, key: Preemption, write: Eviction, error: ApiError | None, now: float
    ) -> None:
        pod, progress = write.pod, self._progress[key]
        is_gone = isinstance(error, Refused) and error.code == 404
        if is_gone and write.dry_run:  # by its own doing, which is no reason to finish its gang
            progress.rehearsed.add(pod.uid)
        elif is_gone:
            progress.evicted.add(pod.uid)
            progress.left_to_operator.pop(pod.uid, None)
        elif error and write.step is Step.EVICT and pod.uid in key.overdue and _by_budget(error):
            progress.steps[pod.uid] = Step.CONDEMN
        elif write.step is Step.CONDEMN and (error is None or is_final(error)):
            progress.steps[pod.uid] = Step.DELETE
        elif error is not None:
            if isinstance(error, Unknown) and not write.dry_run:
                progress.in_doubt[pod.uid] = pod, now + _DOUBT_SECONDS
            self._note_failure(key, progress.goes_with.get(pod.uid, pod), error, now)
        elif write.dry_run:
            progress.failures = 0
            progress.rehearsed.add(pod.uid)
        else:
            progress.failures = 0
            if progress.left_to_operator.pop(pod.uid, None) is None:
                self._note_victim(key, pod, now, past_a_budget=write.step is Step.DELETE)
            elif pod.live:
                cause = "Its operator was asked to delete it, and did not"
                progress.requeueing.warn(pod, cause, now)

    def _note_victim(
        self, preemption: Preemption, pod: Pod, now: float, *, past_a_budget: bool = False
    ) -> None:
        state, progress, reason = self._state, self._progress[preemption], preemption.reason
        job = progress.requeueing.job_of.get(pod.uid)
        progress.evicted.add(pod.uid)
        progress.in_doubt.pop(pod.uid, None)
        app = state.cache.apps.of_pod.get(pod.uid)
        queue = app.account.queue.path if app else pod.ours.recorded_queue
        state.tally[f"victims {queue}"] += reason == PREEMPTED
        whence = f" from queue {queue}" if reason == PREEMPTED else ""
        note = f"{reason}{whence} {preemption.cause(pod.namespace)}"
        note += ", in spite of a disruption budget" * past_a_budget
        if job is not None and (move := preemption.moves.get(job)):
            state.tally[f"moves {queue}"] += job not in progress.moved
            progress.moved.add(job)
            note += f". It is requeued, and node {move.slots[pod.uid].node} is held for it"
        elif job is not None:
            why_not = job.why_not_requeued(pod)
            note += f". It is not requeued: {why_not}" if why_not else ". It is requeued"
        state.reports.notify(Notice(pod, reason, events.PREEMPTED.action, note, warning=True), now)

    def _next(self, preemption: Preemption, progress: _Progress, now: float) -> Sequence[_Write]:
        self._settle_doubts(preemption, progress, now)
        requeueing, untouched, unseen = progress.requeueing, [], False
        for group in preemption.victims:
            pods = list(self._staying(group, now))
            left = [pod for pod in pods if self._is_left(progress, pod, now)]
            is_begun = not progress.evicted.isdisjoint(group)
            if left and (is_begun or requeueing.has_begun(left)):
                # The last member has the record, and goes only when all the others have.
                return self._remove(preemption, left, min(progress.batch, len(left) - 1) or 1, now)
            unseen = unseen or bool(pods and (is_begun or progress.wanted))
            if left and progress.wanted:
                untouched.append(left)
        if untouched:
            dry_runs = self._rehearse(preemption, untouched, now)
            return dry_runs or self._start(preemption, untouched, now)
        if unseen or progress.in_doubt:
            self.work_queue.enqueue_at(preemption, now + 1)  # until the watch shows them going
        else:
            self.unfinished.pop(preemption, None)
            if progress.wanted:
                self._outbox.post(preemption, ())
        return ()

    def _settle_doubts(self, preemption: Preemption, progress: _Progress, now: float) -> None:
        for pod, until in list(progress.in_doubt.values()):
            present = self._pods.get(pod.uid)
            if (present is None or present.deleting) and pod.uid not in progress.evicted:
                self._note_victim(preemption, pod, now)
            elif now >= until:
                del progress.in_doubt[pod.uid]

    def _rehearse(
        self, preemption: Preemption, groups: list[list[Pod]], now: float
    ) -> Sequence[Eviction]:
        """Return the next dry runs, by which a refusal is found before anything is changed."""
        progress = self._progress[preemption]
        untried = (
            (pod, victim)
            for group in groups
            for pod, victim in progress.requeueing.to_rehearse(group)
            if pod.uid not in progress.rehearsed and victim.uid not in preemption.overdue
        )
        batch = list(islice(untried, progress.batch))
        progress.goes_with = {pod.uid: victim for pod, victim in batch}
        return [self._write(progress, pod, Step.DRY_RUN, now) for pod, _ in batch]

    def _start(
        self, preemption: Preemption, groups: list[list[Pod]], now: float
    ) -> Sequence[_Write]:
        """Return the first writes for the next group, once it and its requeues are recorded."""
        progress, victims = self._progress[preemption], (pod for pods in groups for pod in pods)
        progress.goes_with = {}
        is_recorded = self._is_recorded(preemption, groups[0], now)
        if until := progress.requeueing.record(preemption, victims, now):
            self.work_queue.enqueue_at(preemption, until)
        if until or not is_recorded:
            return ()
        if progress.requeueing.is_optional:
            pods = [pod for each in groups for pod in each]
            if unready := progress.requeueing.unprepared(pods):
                self._refuse(preemption, unready, None, now)
                self.work_queue.enqueue(preemption)
                return ()
            if writes := progress.requeueing.untracking_of_all(pods):
                return writes
        single = [pod for (pod,) in takewhile(lambda g: len(g) == 1, groups[: progress.batch])]
        return self._remove(preemption, single or groups[0], len(single) or 1, now)

    def _is_left(self, progress: _Progress, pod: Pod, now: float) -> bool:
        """Return whether we still have to evict the pod.

        One that was left to its operator returns to us if that does not act, or leaves it a long
        grace period.
        """
        if until := progress.left_to_operator.get(pod.uid):
            return pod.deleting or now >= until
        return not (pod.uid in progress.evicted or pod.is_placeholder)

    def _remove(
        self, preemption: Preemption, pods: list[Pod], count: int, now: float
    ) -> Sequence[_Write]:
        """Return what prepares all these pods' jobs, or else the evictions of the first `count`."""
        progress = self._progress[preemption]
        requeueing, fresh = progress.requeueing, [p for p in pods if p.uid not in progress.evicted]
        if handed := requeueing.left_to_operators(fresh):
            for pod in handed:
                progress.left_to_operator[pod.uid] = now + _OPERATOR_SECONDS
                self._note_victim(preemption, pod, now)
            self.work_queue.enqueue(preemption)
            return ()
        return (
            requeueing.operators_writes(fresh)
            or requeueing.untracking_writes(pods)
            or [self._write(progress, pod, Step.EVICT, now) for pod in pods[:count]]
        )

    def _write(self, progress: _Progress, pod: Pod, step: Step, now: float) -> Eviction:
        step = progress.steps.get(pod.uid, step)
        return Eviction(pod, step, grace_of(self._state.cache, pod), now)

    def is_to_go(self, uid: str) -> bool:
        return any(
            each.wanted or each.in_flight or each.in_doubt or not each.evicted.isdisjoint(group)
            for each in map(self._progress.__getitem__, self.unfinished)
            if (group := each.group_of.get(uid))
        )

    def _records_stored(self) -> None:
        for preemption in self.unfinished:
            self.work_queue.enqueue(preemption)

    def _requeue(self, pods: Sequence[Pod], reason: str, cause: str) -> None:
        """Evict these pods together for another controller, unless that was only just refused."""
        now, uids = self._state.cache.now, [pod.uid for pod in pods]
        underway = self.underway(now)
        busy = {*underway.spared, *underway.guarded, *(pod.uid for pod in underway.condemned)}
        if busy.isdisjoint(uids) and not self.is_to_go(uids[0]):
            record = record_of([uids], now + _RECORD_SECONDS)
            self.begin(Preemption([uids], record, lambda reader: cause, now, reason=reason))

    def _note_failure(self, preemption: Preemption, pod: Pod, error: ApiError, now: float) -> None:
        """Back off after a failed eviction.

        A refusal leads to a new plan without that victim, but a gang that is half gone is retried.
        """
        progress = self._progress[preemption]
        progress.failures += 1
        progress.retry_at = now + (error.retry_after or backoff(progress.failures, 0.2, longest=30))
        final = isinstance(error, Refused) and not (error.retry_after or is_outdated(error))
        if not (final or progress.failures >= _DOUBTFUL_TRIES):
            return
        by_budget = _by_budget(error) and pod.uid not in progress.steps
        self._refuse(preemption, pod, error, now, by_budget=by_budget)

    def _refuse(
        self,
        preemption: Preemption,
        pod: Pod,
        error: ApiError | None,
        now: float,
        *,
        by_budget: bool = False,
    ) -> None:
        """Call the plan off, and keep the pod out of the next ones for a while."""
        progress = self._progress[preemption]
        (self._guarded if by_budget else self._spared)[pod.uid] = now + SPARED_SECONDS
        if progress.wanted and (lead := preemption.lead) is not None:
            # The server's message names the victim and its budget.
            detail = f": {error}" if error and pod.namespace == lead.namespace else ""
            note = f"Could not evict {names_of([pod], lead.namespace)}, so it plans again{detail}"
            self._state.reports.notify(Notice(lead, *events.EVICTION_REFUSED, note, True), now)
        was_wanted, progress.wanted = progress.wanted, False
        if was_wanted:
            self._on_refusal(preemption, pod if by_budget else None, now)

    def _is_on_record(self, preemption: Preemption, now: float) -> bool:
        """Write the record on the preemptor, and return False while evictions must wait for it."""
        lead = self._pods.get(preemption.lead.uid) if preemption.lead else None
        wanted, writes = self.is_wanted(preemption), []
        if lead is not None and lead.pending:
            recorded = lead.ours.preempting == preemption.record
            allocated = lead.uid in self._state.allocations.of_pod
            if wanted and not recorded:
                writes = [PatchPod(lead, {keys.PREEMPTION: preemption.record.text})]
            elif recorded and not (wanted or allocated or self._has_other_plan(lead)):
                writes = [PatchPod(lead, {keys.PREEMPTION: ""})]
        if writes or not wanted:
            self._outbox.post(preemption, writes)
        if writes:
            self.work_queue.enqueue_at(preemption, now + _RECHECK_SECONDS)
        return not (writes and wanted)

    def _is_recorded(self, preemption: Preemption, group: list[Pod], now: float) -> bool:
        """Write the record on a gang's last member, and return False while evictions await it."""
        record = record_of([[pod.uid for pod in group]], preemption.planned + _RECORD_SECONDS)
        if len(group) == 1 or group[-1].ours.preempting == record:
            return True
        since = self._progress[preemption].recording_since.setdefault(group[0].uid, now)
        if now >= since + _RECORDING_SECONDS:
            return True
        self._outbox.post(preemption, [PatchPod(group[-1], {keys.PREEMPTION: record.text})])
        self.work_queue.enqueue_at(preemption, now + _RECHECK_SECONDS)
        return False

    def _has_other_plan(self, lead: Pod) -> bool:
        plans = filter(self.is_wanted, self._state.preemptions)
        return any(each.lead and each.lead.uid == lead.uid for each in plans)

    def _resume_half_evicted_gangs(self, now: float) -> None:
        cause = "as part of a gang that an earlier leader had begun to evict"
        for app in self._state.cache.apps:
            for pod in app.pods.values() if app.is_gang else ():
                record = pod.ours.preempting
                if not (record and now < record.until and pod.node and pod.live and record.victims):
                    continue
                group = record.victims[0]
                gone = {uid for uid in group if uid not in app.pods or not app.pods[uid].live}
                if pod.uid in group and gone:
                    progress = self.begin(Preemption([group], record, lambda reader: cause, now))
                    progress.wanted, progress.evicted = False, gone


def _by_budget(error: ApiError) -> bool:
    """Return whether a disruption budget caused the error.

    The Eviction API answers 429 for a budget that is spent, and 500 for a pod under two. A busy
    server answers those too, so only the words tell.
    """
    return any(words in str(error) for words in ("disruption budget", "PodDisruptionBudget"))
