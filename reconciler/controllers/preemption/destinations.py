"""Keeps each moved job's destination, from before its pods go until their replacements have it.

The destinations are on the jobs' records, which no tenant can write, so a successor keeps the same.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass

from reconciler.controllers.base import Controller
from reconciler.controllers.preemption.plans import Plans
from reconciler.controllers.preemption.recording import RECHECK_SECONDS
from reconciler.controllers.writes import Write
from reconciler.model.pod import Occupant, Pod
from reconciler.model.records import HeldSlot, MoveRecord
from reconciler.model.resources import Resources, accumulate, excess, total
from reconciler.scheduler.flavors import by_model
from reconciler.scheduler.moves.outcomes import Relocation
from reconciler.scheduler.placement import node_rules
from reconciler.scheduler.preemption.grace import grace_of
from reconciler.scheduler.timeline import SOMETIME
from reconciler.state.allocations import Allocation
from reconciler.state.backlog import EquivalenceClass, Owner, Tier
from reconciler.state.commitments import Commitment, Holder, Purpose
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.moves import RETURN_SECONDS, DestinationKey, replaces_a_moved_pod
from reconciler.state.queues import QuotaUsage

_REFUSED_SECONDS = 10.0  # after which a job that no longer fits its destination waits as any other


@dataclass(slots=True)
class _Destination:
    open_slots: dict[str, HeldSlot]  # by the UID of the pod that goes, until it is replaced
    going: set[str]  # all those UIDs
    until: float
    quotas: Sequence[QuotaUsage]
    examples: Collection[Occupant]
    end: float = SOMETIME  # of the replacements, if a limit proves it
    refused_since: float | None = None


class DestinationController(Controller[Job]):
    name = "destinations"

    def __init__(self, state: LeaderState, plans: Plans) -> None:
        super().__init__()
        self._state, self._cache, self._is_to_go = state, state.cache, plans.evictor.is_to_go
        self._of_job: dict[Job, _Destination] = {}
        changes = state.cache.changes
        changes.job.subscribe(lambda job, has_new_terms: self._job_changed(job))
        changes.job_pod.subscribe(lambda job, old, new: self._job_changed(job))
        changes.node.subscribe(lambda name, replaced: self._enqueue_all())
        state.preemptions.changed.subscribe(lambda owner, old, new: self._enqueue_all())
        state.allocations.granted.subscribe(self._granted)
        state.backlog.unschedulable.subscribe(self._unschedulable)
        state.moves.revoked.subscribe(self._revoked)
        for job in filter(_move_on_record, state.cache.jobs):
            self.reconcile(job, state.cache.now)  # before any of its pods is filed

    def plan(
        self, relocations: Sequence[Relocation], for_pod: str, now: float
    ) -> dict[Job, MoveRecord]:
        """Note the destinations, and return each job's record. `commit_all` then commits them."""
        cache, jobs = self._cache, dict[Job, _Destination]()
        pods = [pod for each in relocations for pod in each.group.pods]
        # One job's destination may be where another's pods still run.
        until = round(now + max((grace_of(cache, pod) for pod in pods), default=0) + RETURN_SECONDS)
        for job in {cache.jobs.of_pod[pod.uid] for pod in pods} & self._of_job.keys():
            slots_before = self._of_job[job].open_slots  # of a plan that this one takes over
            for uid in [uid for uid in slots_before if not self._is_leaving(job, uid)]:
                del slots_before[uid]
        for group, slots, examples, limit in relocations:
            for pod in group.pods:
                job, end = cache.jobs.of_pod[pod.uid], until + limit if limit else SOMETIME
                new = _Destination({}, set(), until, group.app.account.quotas, examples, end)
                kept = jobs[job] = self._of_job.setdefault(job, new)
                kept.open_slots[pod.uid], kept.until = slots[pod.uid], until
                kept.end = max(kept.end, end)
                kept.going.add(pod.uid)
        return {
            job: MoveRecord(slots=dict(each.open_slots), for_pod=for_pod, until=until)
            for job, each in jobs.items()
        }

    def commit_all(self, now: float) -> None:
        """Bring all the commitments up to date, as a plan has begun or has been called off."""
        for job in list(self._of_job):
            self.reconcile(job, now)

    def reconcile(self, key: Job, now: float) -> Sequence[Write]:
        job, cache = key, self._cache
        if (kept := self._of_job.get(job) or self._restore(job)) is None:
            return ()
        is_over = now >= kept.until or bool(job.end) or not cache.jobs.is_known(job)
        is_over |= not (_move_on_record(job) or any(map(self._is_to_go, kept.going)))  # called off
        if is_over or job.is_suspended or self._is_of_no_use(job, kept, now):
            kept.open_slots.clear()
        leaving = [slot for uid, slot in kept.open_slots.items() if self._is_leaving(job, uid)]
        self._commit(job, kept, leaving)
        if is_over or not (kept.open_slots or self._has_old_pods(kept)):
            self._close(job, now)
        else:
            is_unsure = any(map(self._is_to_go, kept.going))
            self.work_queue.enqueue_at(job, now + RECHECK_SECONDS if is_unsure else kept.until)
        return ()

    def _restore(self, job: Job) -> _Destination | None:
        if (move := _move_on_record(job)) is None:
            return None
        apps, pods = self._cache.apps, list(job.pods.values())
        queue = apps.tree.queues.get(job.queue)
        quotas = [each.quota for each in queue.lineage()] if queue else []
        kept = self._of_job[job] = _Destination(
            dict(move.slots),
            set(move.slots),
            move.until,
            apps.of_pod[pods[0].uid].account.quotas if pods else quotas,
            list({pod.shape: pod for pod in pods}.values()),
        )
        for pod in pods:
            if pod.node and replaces_a_moved_pod(job, pod):
                _fill(kept, pod.node, pod.shape.requests)
        return kept

    def _is_leaving(self, job: Job, uid: str) -> bool:
        """Return whether the pod is to go or has gone, and has not just finished its work."""
        if (pod := self._cache.pods.get(uid)) is None or pod.deleting:
            return True
        return pod.live and (self._is_to_go(uid) or job.is_suspended_by_us)

    def _has_old_pods(self, kept: _Destination) -> bool:
        return any(uid in self._cache.ledger.entries for uid in kept.going)

    def _is_of_no_use(self, job: Job, kept: _Destination, now: float) -> bool:
        """Return whether a node of it is lost, or the job's pods have come and do not fit."""
        nodes, asks = self._cache.nodes, self._state.backlog.asks
        masks = [node_rules.allowed(nodes, each.shape) for each in kept.examples] or [nodes.present]
        for node in {slot.node for slot in kept.open_slots.values()}:
            if not (nodes.get(node) and any(each[nodes.columns[node]] for each in masks)):
                return True
        waiting = filter(None, map(asks.get, self._owners(job)))
        is_refused = any(a.destinations and a.eq_class and a.eq_class.wait for a in waiting)
        # Until all old pods are gone, they may have its capacity or its quota.
        if not is_refused or any(map(self._has_old_pods, self._of_job.values())):
            kept.refused_since = None
            if is_refused:
                self.work_queue.enqueue_at(job, now + _REFUSED_SECONDS)
            return False
        kept.refused_since = kept.refused_since or now
        self.work_queue.enqueue_at(job, kept.refused_since + _REFUSED_SECONDS)
        return now >= kept.refused_since + _REFUSED_SECONDS

    def _commit(self, job: Job, kept: _Destination, slots: Iterable[HeldSlot]) -> None:
        """Have one commitment for each size of pod, so that none takes the place of another."""
        state, by_size = self._state, dict[DestinationKey, dict[str, dict[str, int]]]()
        for slot in slots:
            on_nodes = by_size.setdefault(DestinationKey(job, frozenset(slot.size.items())), {})
            accumulate(on_nodes.setdefault(slot.node, {}), slot.size)
        old = {each.holder.owner: each for each in state.moves.destinations.get(job, ())}
        if by_size == {key: each.capacities for key, each in old.items()}:
            return
        new: dict[Hashable, Commitment[Holder]] = {
            key: self._commitment(key, kept, each) for key, each in by_size.items()
        }
        state.moves.destinations[job] = list(new.values())
        if not new:
            del state.moves.destinations[job]
        for key in dict.fromkeys((*old, *new)):
            state.commitments.put(key, new.get(key))
        for owner in self._owners(job):
            state.backlog.outdate(owner)

    def _commitment(
        self, key: DestinationKey, kept: _Destination, capacities: dict[str, dict[str, int]]
    ) -> Commitment[Holder]:
        cache, models = self._cache, self._cache.ledger.models
        holder = Holder(key, total(capacities.values()), Tier.PREEMPTOR, examples=kept.examples)
        return Commitment(
            holder,
            Purpose.MOVE,
            capacities,
            quotas=tuple(quota for quota in kept.quotas if quota.limit.resources),
            by_model=by_model(cache, ((models.get(n), each) for n, each in capacities.items())),
            end=kept.end,
        )

    def _owners(self, job: Job) -> list[Owner]:
        """Return those of the requests that may be of the job's new pods."""
        apps, asks = self._cache.apps.of_pod, self._state.backlog.asks
        owners = (
            owner
            for pod in job.pods.values()
            if pod.pending
            for owner in (pod.uid, apps[pod.uid])
            if owner in asks and (asks[owner].destinations or replaces_a_moved_pod(job, pod))
        )
        return list(dict.fromkeys(owners))

    def _close(self, job: Job, now: float) -> None:
        del self._of_job[job]
        if (requeue := job.last_requeue) and requeue.move and self._cache.jobs.is_known(job):
            self._cache.jobs.revise(job, now, requeue=requeue.model_copy(update={"move": None}))
        self.work_queue.forget(job)

    def _granted(self, allocation: Allocation) -> None:
        if not self._of_job:
            return
        occupant, jobs = allocation.occupant, self._cache.jobs.of_pod
        for pod in [occupant] if isinstance(occupant, Pod) else allocation.app.pods.values():
            kept = self._of_job.get(job := jobs[pod.uid])
            is_new = pod.pending and replaces_a_moved_pod(job, pod)
            if kept and is_new and _fill(kept, allocation.node, occupant.shape.requests):
                self.work_queue.enqueue(job)
                return

    def _unschedulable(self, eq_class: EquivalenceClass) -> None:
        for key in eq_class.head.destinations:
            assert isinstance(key, DestinationKey)
            self.work_queue.enqueue(key.job)

    def _revoked(self, job: Job) -> None:
        if kept := self._of_job.get(job):
            kept.open_slots.clear()
            self.work_queue.enqueue(job)

    def _job_changed(self, job: Job) -> None:
        if job in self._of_job or (job.record and _move_on_record(job)):
            self.work_queue.enqueue(job)

    def _enqueue_all(self) -> None:
        for job in self._of_job:
            self.work_queue.enqueue(job)


def _move_on_record(job: Job) -> MoveRecord | None:
    requeue = job.last_requeue
    return requeue.move if requeue else None


def _fill(kept: _Destination, node: str, requests: Resources) -> bool:
    """Take off the slot that a new pod stands for, wherever it went. Returns whether it had one."""
    slots = kept.open_slots
    large_enough = [uid for uid, slot in slots.items() if not excess(requests, slot.size)]
    if large_enough:
        del slots[
            min(large_enough, key=lambda u: (slots[u].size != requests, slots[u].node != node))
        ]
    return bool(large_enough)
