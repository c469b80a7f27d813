"""Replaying jobs through the engine. This plays the users, and the controllers of their jobs.

replayed = replay(read_trace(path).jobs, equal_nodes(100, PROCESSOR))
summarise(replayed)["meanBoundedSlowdown"]
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from reconciler.model import keys
from reconciler.model.config.calendar import KEY as CALENDAR_KEY
from reconciler.model.config.calendar import Calendar
from reconciler.model.config.configmaps import OVERRIDES_NAME, read_data
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.resources import Resources
from reconciler.model.topology_requests import read_topology_requests
from reconciler.model.tuning import Tuning
from reconciler.model.wait_reasons import UNSCHEDULABLE
from reconciler.quiet import without_logs
from reconciler.sandbox.cloud import Cloud, NodeGroup, is_unschedulable
from reconciler.sandbox.objects import Change, name_of, uid_of
from reconciler.scheduler import promises
from reconciler.scheduler.estimates import estimate
from reconciler.scheduler.placement.levels import spread
from reconciler.simulation import moving
from reconciler.simulation.autoscaler import Bill, SimulatedAutoscaler
from reconciler.simulation.calendar import shifted
from reconciler.simulation.driver import EPOCH
from reconciler.simulation.jobs import BadInput, Job, Skipped, pods_of
from reconciler.simulation.node_changes import (
    CapacityOverTime,
    NodeChange,
    NodePlayer,
    at_their_best,
)
from reconciler.simulation.nodes import MAX_NODES, UsableCapacity
from reconciler.simulation.running import Simulator
from reconciler.simulation.store import has_ended
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import MOVED

PATIENCE_SECONDS = 86_400
"""How long jobs may wait on an idle cluster, after the last has come, before the replay ends."""

_FIXED = {"scheduler_name": "yunikorn", "max_gang_members": MAX_NODES}

ANY_QUEUE = """\
partitions:
  - name: default
    placementrules:
      - {name: provided, create: true}
      - {name: tag, value: namespace, create: true}
    queues:
      - {name: root, submitacl: "*"}
"""


@dataclass(slots=True)
class JobResult:
    """What became of a job. Times are on the trace's clock."""

    job: Job
    queue: str
    start: float | None = None  # of the run that was not preempted
    end: float | None = None
    nodes: tuple[str, ...] = ()  # in rank order
    spread: Mapping[str, int] = field(default_factory=dict)  # a gang's domains, by level
    estimate: float | None = None  # the start that was expected at submission
    starts_by: float | None = None  # the earliest start that it was ever promised
    preempted: tuple[tuple[float, float], ...] = ()  # when each lost run began and ended
    moves: int = 0  # they break no run: it goes on elsewhere, and is longer by their cost
    between_nodes: float = 0  # seconds in which it had left one and waited for the next
    started_in_part: bool = False
    why_not: str | None = None  # why it never started

    @property
    def wait(self) -> float:
        assert self.start is not None
        return self.start - self.job.submit + self.between_nodes

    @property
    def runs(self) -> tuple[tuple[float, float], ...]:
        if self.start is None or self.end is None:
            return self.preempted
        return *self.preempted, (self.start, self.end)


@dataclass(slots=True)
class Replayed:
    results: list[JobResult]  # in the order of submission
    skipped: list[Skipped]
    nodes: int
    capacity: Resources
    faults: Counter[str]  # bugs that the engine met and contained, by traceback
    bills: Mapping[str, Bill] = field(default_factory=dict)  # by node group
    supply: CapacityOverTime | None = (
        None  # if nodes came and went. `nodes` and `capacity` are its peak.
    )
    oversized: Sequence[JobResult] = ()  # those of `skipped` that are larger than the cluster
    never_ran: Sequence[JobResult] = ()  # jobs that really only waited, which are not in `results`


def replay(
    jobs: Iterable[Job],
    nodes: Sequence[Json],
    queues: str | None = None,
    *,
    limits: bool = True,
    estimates: bool = True,
    move_cost: float = moving.DEFAULT_MOVE_COST,
    tuning: Tuning | None = None,
    calendar: Calendar = (),
    groups: Sequence[NodeGroup] = (),
    node_changes: Sequence[NodeChange] = (),
    namespaces: Sequence[Json] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Replayed:
    """Run the jobs on the nodes, and return what became of each.

    `queues` is a queues.yaml. With none, each queue that a job names exists, with no limit. The
    calendar's times are on the trace's clock. An autoscaler grows and shrinks the `groups`.
    Without `estimates` no job's start is predicted, which saves time and changes no decision.
    A job that is moved keeps its work but for `move_cost` seconds.
    """
    config = {"queues.yaml": queues or ANY_QUEUE}
    if errors := read_data(config).errors:
        raise BadInput("\n".join(map(str, errors)))
    in_order = sorted(jobs, key=attrgetter("submit"))
    at_most = (n for g in groups for n in [g.node(g.name, None)] * g.max * max(len(g.zones), 1))
    capacity = UsableCapacity([*at_their_best(nodes, node_changes), *at_most], in_order)
    results, oversized = list[JobResult](), list[JobResult]()
    for job in in_order:
        result = JobResult(job, job.queue or "root.default", why_not=capacity.too_small_for(job))
        (oversized if result.why_not else results).append(result)
    if calendar and results:
        config[CALENDAR_KEY] = shifted(calendar, _offset_of(results))
        if errors := read_data(config).calendar_errors:
            raise BadInput("\n".join(f"{each.path}: {each.message}" for each in errors))
    simulator = Simulator((tuning or Tuning()).model_copy(update=_FIXED))
    names = {simulator.store.namespace, *(job.namespace for job in in_order if job.namespace)}
    spaces = {name: {"kind": "Namespace", "metadata": {"name": name}} for name in sorted(names)}
    spaces |= {name_of(each): each for each in namespaces}
    config_map = {"kind": "ConfigMap", "metadata": {"name": OVERRIDES_NAME}, "data": config}
    for obj in (*spaces.values(), config_map, *nodes):
        simulator.store.create(obj)
    bills, changes = {}, list(node_changes)
    if results:
        with without_logs():
            simulator.start()
            simulator.lead()
            is_hidden = tuning is not None and tuning.autoscaler == "none"
            autoscaler = _autoscale(simulator, groups, is_hidden=is_hidden) if groups else None
            player = _Replay(simulator, results, limits, progress, node_changes, move_cost)
            player.run(estimates=estimates)
            if autoscaler:
                bills, offset = _last_bills(simulator, autoscaler), _offset_of(results)
                changes += (each._replace(at=each.at - offset) for each in autoscaler.changes)
                changes.sort(key=attrgetter("at"))
    supply = CapacityOverTime(nodes, changes, in_order) if changes else None
    return Replayed(
        results=[each for each in results if not each.job.never_ran],
        skipped=[Skipped(each.job.id, each.job.line, each.why_not or "") for each in oversized],
        nodes=supply.nodes if supply else capacity.nodes,
        capacity={**capacity.total, **supply.peak} if supply else capacity.total,
        faults=simulator.faults,
        bills=bills,
        supply=supply,
        oversized=oversized,
        never_ran=[each for each in results if each.job.never_ran],
    )


def _autoscale(
    simulator: Simulator, groups: Sequence[NodeGroup], *, is_hidden: bool
) -> SimulatedAutoscaler:
    """Start a simulated autoscaler.

    No conditions are written here, so it reads what they would say.
    """
    reports = simulator.state.reports

    def asks(pod: Json) -> bool:
        wait = reports.waits.get(uid_of(pod))
        return wait.reason == UNSCHEDULABLE if wait else is_unschedulable(pod)

    if not is_hidden:
        simulator.find_autoscaler("cluster-autoscaler")
    autoscaler = SimulatedAutoscaler(simulator.store, Cloud(groups), asks=asks)
    reports.changed.subscribe(lambda uid, not_before: autoscaler.wake())
    return autoscaler


def _last_bills(simulator: Simulator, autoscaler: SimulatedAutoscaler) -> dict[str, Bill]:
    """Run on until the autoscaler has removed its last nodes, and return the bills."""
    for pod in list(simulator.store.objects["Pod"].values()):
        simulator.store.delete(pod)
    simulator.settle()
    while autoscaler.cloud.running and simulator.next_deadline < math.inf:
        simulator.move_to(simulator.next_deadline)
        simulator.settle()
    return autoscaler.bills()


def _offset_of(results: Sequence[JobResult]) -> float:
    """Return the simulator's time minus the trace's.

    The nodes are made long before the first job, so that none counts as just bought for a gang.
    """
    return EPOCH + PATIENCE_SECONDS - math.floor(results[0].job.submit)


class _Moved(NamedTuple):
    """What a job takes along to its next nodes."""

    began: float  # its run
    stopped: float
    left: float  # seconds of work
    phase: str  # in which it is to end


@dataclass(slots=True, eq=False)
class _Attempt:
    """One set of a job's pods."""

    result: JobResult
    application: str
    pods: list[Json]
    bound: dict[str, str] = field(default_factory=dict)  # nodes, by UID
    start: float | None = None  # of its run, which may have begun on other nodes
    owner: Json | None = None  # only a job that may be moved has one
    moved: _Moved | None = None
    ending: tuple[float, str] = (math.inf, "")  # when, and in which phase


class _Replay:
    def __init__(
        self,
        simulator: Simulator,
        results: list[JobResult],
        limits: bool,
        progress: Callable[[int, int], None],
        node_changes: Sequence[NodeChange],
        move_cost: float,
    ) -> None:
        self._simulator, self._store, self._clock = simulator, simulator.store, simulator.clock
        self._results, self._limits, self._progress = results, limits, progress
        config = simulator.engine.cache.config
        self._move_cost = move_cost
        self._has_movable_queues = bool(config and moving.has_movable_queues(config.partition))
        self._submitted = self._done = self._running = self._held = 0
        self._attempts: dict[str, _Attempt] = {}  # by application
        self._partly_bound: set[_Attempt] = set()
        self._newcomers: list[_Attempt] = []
        self._ended: list[Json] = []  # to delete, once the scheduler has seen them
        self._last_change = self._clock.now
        self._offset = _offset_of(results)
        self._store.changed.subscribe(self._follow)
        NodePlayer(simulator, node_changes, self._offset)
        self._nodes_settle = node_changes[-1].at + self._offset if node_changes else 0

    def run(self, *, estimates: bool) -> None:
        simulator = self._simulator
        self._submit_arrivals()
        while True:
            simulator.settle()
            self._note_promises()
            while self._newcomers:
                newcomer = self._newcomers.pop()
                if estimates:
                    self._note_estimate(newcomer)
            while self._partly_bound:
                self._partly_bound.pop().result.started_in_part = True
            if self._is_over():
                break
            if self._ended:
                for pod in filter(self._store.current, self._ended):
                    self._store.delete(pod)
                self._ended.clear()
                simulator.settle()
            simulator.move_to(simulator.next_deadline)
        for attempt in self._attempts.values():
            self._note_queue(attempt)
            attempt.result.why_not = self._why_waiting(attempt)

    def _is_over(self) -> bool:
        if self._running or self._held or self._submitted < len(self._results):
            return False
        # A job may wait for the end of any window's next opening.
        config, since = self._state.cache.config, max(self._last_change, self._nodes_settle)
        openings = (
            next(each.openings(since), None) for each in (config.calendar if config else ())
        )
        given_up_at = max([since, *(each.end for each in openings if each)]) + PATIENCE_SECONDS
        return not self._attempts or self._simulator.next_deadline > given_up_at

    @property
    def _state(self) -> LeaderState:
        return self._simulator.state

    @property
    def _now(self) -> float:
        return round(self._clock.now - self._offset, 3)

    def _submit_arrivals(self) -> None:
        while self._submitted < len(self._results):
            result = self._results[self._submitted]
            if (deadline := result.job.submit + self._offset) > self._clock.now:
                self._clock.at(deadline, self._submit_arrivals)
                return
            self._submitted += 1
            self._newcomers.append(self._submit(result, f"job-{self._submitted}"))

    def _submit(self, result: JobResult, application: str, owner: Json | None = None) -> _Attempt:
        pods = pods_of(result.job, application, limits=self._limits)
        if result.job.was_running and not (result.preempted or result.moves):
            pods = self._where_they_ran(pods, result.job.ran_on)
        is_again = owner is not None
        if not is_again and moving.may_be_moved(result.job, by_its_queue=self._has_movable_queues):
            owner = moving.create_owner(self._store, application, pods)
        if owner is not None:
            pods = [moving.owned_by(owner, pod) for pod in pods]
        attempt = _Attempt(result, application, list(map(self._store.create, pods)), owner=owner)
        self._attempts[application], self._last_change = attempt, self._clock.now
        job = result.job
        since = job.submit if job.waits_since is None else job.waits_since
        if since < self._now - 1 and not is_again:
            # Bare pods have no other way to keep their job's queue position.
            self._patch(attempt, {"creationTimestamp": format_time(since + self._offset)})
        if job.held_until is not None and job.held_until > self._now:
            self._patch(attempt, {"annotations": {keys.HOLD: "true"}})
            self._held += 1
            self._clock.at(job.held_until + self._offset, partial(self._release, attempt))
        if job.never_ran and job.until is not None:
            self._clock.at(job.until + self._offset, partial(self._withdraw, attempt))
        return attempt

    def _where_they_ran(self, pods: list[Json], nodes: Sequence[str]) -> list[Json]:
        """Return the pods bound to those nodes, as a switch of schedulers would find them."""
        present = self._store.objects["Node"]
        if len(nodes) != len(pods) or any((None, name) not in present for name in nodes):
            return pods
        placed = zip(pods, nodes, strict=True)
        return [pod | {"spec": pod["spec"] | {"nodeName": name}} for pod, name in placed]

    def _withdraw(self, attempt: _Attempt) -> None:
        if attempt.start is None:
            self._end(attempt, "Failed")

    def _release(self, attempt: _Attempt) -> None:
        self._patch(attempt, {"annotations": {keys.HOLD: None}})
        self._held, self._last_change = self._held - 1, self._clock.now

    def _patch(self, attempt: _Attempt, metadata: Json) -> None:
        for pod in filter(self._store.current, attempt.pods):
            self._store.patch(pod, {"metadata": metadata})

    def _follow(self, kind: str, change: Change, pod: Json) -> None:
        meta = pod["metadata"]
        labels = meta.get("labels", {})
        attempt = self._attempts.get(labels.get(keys.APP_ID))
        if attempt is None or keys.PLACEHOLDER in labels:
            return
        if change == "drop" or "deletionTimestamp" in meta:
            stopping = 0 if change == "drop" else attempt.result.job.stop_seconds
            self._clock.after(stopping, partial(self._resubmit, attempt))
        elif has_ended(pod):
            self._ended_early(attempt, pod)
        elif meta["uid"] not in attempt.bound and (node := pod["spec"].get("nodeName")):
            attempt.bound[meta["uid"]] = node
            self._partly_bound.add(attempt)
            if len(attempt.bound) == len(attempt.pods):
                self._start(attempt)

    def _start(self, attempt: _Attempt) -> None:
        job = attempt.result.job
        self._partly_bound.discard(attempt)
        self._note_queue(attempt)
        attempt.start = self._now
        if job.members > 1:
            named = (
                str(each.level) for each in read_topology_requests(job.annotations or {}).requests
            )
            attempt.result.spread = spread(self._state.cache, attempt.bound.values(), named)
        self._running += 1
        tries = len(attempt.result.preempted)
        run = job.longer_runs[tries] if tries < len(job.longer_runs) else job.run
        if job.until is not None:
            run = job.open_run(job.until - self._now)
        phase = "Succeeded" if job.limit is None or run <= job.limit else "Failed"
        run = min(run, job.limit or math.inf)
        if moved := attempt.moved:
            attempt.start, run, phase = moved.began, moved.left, moved.phase
            attempt.result.between_nodes += self._now - moved.stopped
        attempt.ending = self._now + run, phase
        self._clock.after(run, partial(self._end, attempt, phase))

    def _end(self, attempt: _Attempt, phase: str) -> None:
        if self._attempts.get(attempt.application) is not attempt:
            return
        result = attempt.result
        if attempt.start is not None:
            result.start, result.end = attempt.start, self._now
            result.nodes = tuple(attempt.bound[uid_of(pod)] for pod in attempt.pods)
        self._close(attempt)
        # The scheduler learns a run time only from a pod that it sees end. One of them is enough.
        pods = list(filter(self._store.current, attempt.pods))
        for pod in pods[:1]:
            self._store.end(pod, phase)
            self._ended.append(pod)
        for pod in pods[1:]:
            self._store.delete(pod)
        self._ended += filter(None, [attempt.owner])
        self._done += 1
        self._progress(self._done, len(self._results))

    def _ended_early(self, attempt: _Attempt, pod: Json) -> None:
        """End a job whose pod was rejected, timed out, or met a limit not in the trace."""
        if attempt.start is None and attempt.result.why_not is None:
            cause = pod["status"].get("message") or "a member ended before the last was bound"
            attempt.result.why_not = cause
        self._clock.after(0, partial(self._end, attempt, pod["status"]["phase"]))

    def _resubmit(self, attempt: _Attempt) -> None:
        """Submit a job again that has lost a member.

        A rigid job cannot go on without one, so it loses its run, unless it was moved.
        """
        if not attempt.result.job.comes_back and attempt.start is not None:
            self._end(attempt, "Failed")
        elif self._attempts.get(attempt.application) is attempt:
            result, moved = attempt.result, self._progress_kept(attempt)
            if moved is None:
                start = self._now if attempt.start is None else attempt.start
                result.preempted += ((start, self._now),)
            result.moves += moved is not None
            self._close(attempt)
            self._delete(attempt)
            first = attempt.application.partition(".")[0]
            application = f"{first}.{len(result.preempted) + result.moves}"
            self._submit(result, application, attempt.owner).moved = moved

    def _progress_kept(self, attempt: _Attempt) -> _Moved | None:
        """Return what is left of a job that has lost its pods to a move, or else None."""
        if attempt.owner is None or attempt.start is None:
            return None
        meta = attempt.owner["metadata"]
        jobs = self._state.cache.jobs.named(meta["namespace"], meta["name"])
        requeue = jobs[-1].last_requeue if jobs else None
        if not (requeue and requeue.reason == MOVED and requeue.move):
            return None
        if requeue.move.slots.keys().isdisjoint(attempt.bound):
            return None
        end, phase = attempt.ending
        return _Moved(attempt.start, self._now, end - self._now + self._move_cost, phase)

    def _close(self, attempt: _Attempt) -> None:
        del self._attempts[attempt.application]
        self._running -= attempt.start is not None
        self._last_change = self._clock.now

    def _delete(self, attempt: _Attempt) -> None:
        for pod in filter(self._store.current, attempt.pods):
            self._store.delete(pod)

    def _note_queue(self, attempt: _Attempt) -> None:
        app = self._simulator.engine.cache.apps.of_pod.get(uid_of(attempt.pods[0]))
        if app is not None:
            attempt.result.queue = app.account.queue.path

    def _note_estimate(self, attempt: _Attempt) -> None:
        uid, state = uid_of(attempt.pods[0]), self._state
        asks, app = state.backlog.asks, state.cache.apps.of_pod.get(uid)
        if attempt.start is not None:
            attempt.result.estimate = attempt.start
        elif app and (ask := asks.get(uid) or asks.get(app)):
            start = estimate(state, ask, self._clock.now).expected_start
            attempt.result.estimate = start and round(start - self._offset, 3)

    def _note_promises(self) -> None:
        """Record the starts that are promised at rest, which a user could have seen."""
        for reservation in self._state.reservations:
            promised = promises.starts_by(reservation)
            if promised and (attempt := self._attempts.get(reservation.ask.app.key.id)):
                result = attempt.result
                if not (result.preempted or result.moves):
                    result.starts_by = min(promised - self._offset, result.starts_by or math.inf)

    def _why_waiting(self, attempt: _Attempt) -> str:
        waits = (self._state.reports.waits.get(uid_of(pod)) for pod in attempt.pods)
        return next((wait.message for wait in waits if wait), "the scheduler gave no reason")
