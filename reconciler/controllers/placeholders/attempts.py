"""An attempt's life, all of it.

    Waiting ──capacity for one slot──▶ Securing ──a member is bound──▶ Started
                                      │                               │
                                      └───────── the timeout ─────────┴──▶ Failed (Hard)
                                                                           Released (Soft, or
                                                                           only leftovers)

The record is the same on the pods and in memory; the copy with the highest revision wins.
A leader reads it only as it takes a gang over. After that it is the only writer, and puts its own
record over any other.
When none of an attempt's pods is left, new pods of the application begin the next one.
"""

import math
from typing import Any

from reconciler.controllers.placeholders.gang import Gang
from reconciler.controllers.placeholders.roster import RECENCY, count_by_group
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.controllers.writes import PatchPod
from reconciler.model import events, keys
from reconciler.model.pod import Pod
from reconciler.model.records import Attempt, Phase
from reconciler.policy.backoff import backoff
from reconciler.state.leader import LeaderState

_TRANSITIONS = {
    Phase.WAITING: {Phase.SECURING, Phase.STARTED},  # or another scheduler has started it
    Phase.SECURING: {Phase.STARTED, Phase.RELEASED, Phase.FAILED, Phase.WAITING},  # paused
    Phase.STARTED: {Phase.RELEASED, Phase.FAILED, Phase.SECURING, Phase.WAITING},  # redeclared
    Phase.RELEASED: set[Phase](),
    Phase.FAILED: set[Phase](),
}
CARRIERS = 2  # so that the record outlives any one pod
_FINISHING_SECONDS = 30.0  # how far past the timeout a secured gang may go on binding
_LONGEST_BACKOFF_SECONDS = 300.0
_LATE_WRITE_SECONDS = 60.0  # the API server gives up on a request after this long
_GRANT_WRITE_SECONDS = 60.0  # a grant shrinks with each member that ends, mostly in one burst


def resume(sync: GangSync) -> None:
    """Bring the attempt up to date with the pods."""
    gang, roster, progress = sync.gang, sync.roster, sync.gang.progress
    sync.taking_over = progress.taking_over
    progress.taking_over &= gang.declaration is None
    if sync.taking_over and progress.believes_records_until < 0:
        progress.believes_records_until = sync.now + _LATE_WRITE_SECONDS
    sync.inherited = _read_records(sync) or sync.taking_over
    _count_used(sync, sync.inherited)
    if roster.joining and not _is_alive(sync):
        gang.attempt, progress.secured_since = _next(sync.state, gang.attempt), None
        gang.grant.revoke()
        sync.inherited = False
    keeps_capacity = gang.attempt.holds or any(pod.live for pod in roster.placeholders)
    idle = keeps_capacity and roster.lead is None
    revise(gang, idle=min(gang.attempt.idle or math.inf, round(sync.now, 3)) if idle else None)


def revise(gang: Gang, **changes: Any) -> None:
    """Change the attempt and check the transition. This is the only way in which one changes."""
    old = gang.attempt
    if not changes.items() <= vars(old).items():
        new = old.model_copy(update={**changes, "revision": old.revision + 1})
        assert new.phase in (old.phase, *_TRANSITIONS[old.phase]), (old.phase, new.phase)
        gang.attempt = new


def owes_nothing(sync: GangSync) -> bool:
    attempt = sync.gang.attempt
    if attempt.phase.has_ended or (sync.roster.lead is None and attempt.idle is None):
        return True
    # A controller may be about to send the next pods.
    linger = sync.state.cache.tuning.placeholder_linger_seconds
    return attempt.idle is not None and not sync.is_before(attempt.idle + linger)


def start_clock(sync: GangSync) -> None:
    if sync.gang.attempt.clock is None:
        # Another scheduler's clock has run since it bound the first of its placeholders.
        adopted = (pod.ours for pod in sync.roster.placeholders if pod.ours.attempt is None)
        placed = [each.bound_at for each in adopted if each.bound_at]
        revise(
            sync.gang,
            clock=round(min([sync.now, *placed]), 3),
            newest_pod=_newest(sync.roster.pending),
        )


def stop_clock(gang: Gang, back_to: Attempt | None = None) -> None:
    """Stop the clock, to start afresh later. `back_to` undoes a start that was never written."""
    gang.attempt, gang.progress.secured_since = back_to or gang.attempt, None
    if not gang.attempt.phase.has_ended:
        revise(gang, clock=None)


def promise(sync: GangSync) -> None:
    """Note the slots whose members are about to be bound. The Bindings carry this.

    Once it has started they stay noted while they wait, or a successor would shrink the gang.
    """
    gang = sync.gang
    promised, newest_pod = dict(gang.attempt.used), gang.attempt.newest_pod
    for each in sync.slots if gang.allocated.secured or gang.attempt.used else ():
        if each.members:
            promised[each.group.name] = promised.get(each.group.name, 0) + len(each.members)
            newest_pod = max(newest_pod, _newest(each.members))
    revise(gang, promised=promised, newest_pod=newest_pod)


def note_grant(sync: GangSync) -> None:
    gang, granted = sync.gang, sync.gang.grant.record
    if granted != (gang.attempt.granted or {}) or (sync.has_started and not granted):
        if granted != gang.attempt.granted and gang.progress.write_grant_at is None:
            gang.progress.write_grant_at = sync.now + _GRANT_WRITE_SECONDS
        revise(gang, granted=granted)


def check_clock(sync: GangSync) -> bool:
    """End the attempt if its time is up. Returns whether it did."""
    state, gang, roster, now = sync.state, sync.gang, sync.roster, sync.now
    deadline = gang.attempt.deadline(gang.declaration.timeout) if gang.declaration else None
    owed = sum(each.owed for each in sync.slots)
    if deadline is None or not owed or gang.declaration is None:
        return False
    members = [pod for each in sync.slots for pod in each.members]
    if (
        gang.allocated.secured
        and members
        and not any(state.refusals.get(pod.uid) for pod in members)
    ):
        # Past the timeout, after an outage.
        gang.progress.secured_since = gang.progress.secured_since or now
        deadline = max(deadline, gang.progress.secured_since) + _FINISHING_SECONDS
    ask = state.backlog.asks.get(gang.app)
    if sync.peers.queued.get(gang):
        return False  # it was hopeless when its clock started, and now has only to wait its turn
    if sync.is_before(deadline) or (ask and ask.wait is None):  # one last try, after an outage
        return False
    waiting = bool(members) or any(each.blocked for each in sync.slots)
    stranded = waiting or not (gang.allocated.secured or sync.has_started)
    jobs = state.cache.jobs.of_pod
    # Our own requeue must not be what fails a gang, or splits it.
    if stranded and (gang.style == "Wait" or any(jobs[p.uid].last_requeue for p in roster.live)):
        return False
    failed = stranded and gang.style == "Hard" and bool(roster.pending)
    revise(
        gang,
        outcome="failed" if failed else "released",
        ended=round(now, 3),
        failures=gang.attempt.failures + failed,
        newest_pod=_newest(roster.pending),
        promised=gang.attempt.used,
        holds=None,
    )
    if stranded:
        then = "its pods fail (Hard)" if failed else "its pods are now scheduled singly (Soft)"
        note = f"{timeout_message(gang)}; {then}"
        sync.announce(events.GANG_TIMED_OUT, note, warning=True)
    else:
        note = f"No member came for {owed} slot(s) in {gang.declaration.timeout} s; they are freed"
        sync.announce(events.PLACEHOLDERS_TIMED_OUT, note, warning=True)
    state.tally["gangs timed out"] += stranded
    return True


def timeout_message(gang: Gang) -> str:
    message = "Scheduling has timed out due to insufficient resources"
    if gang.declaration is None:
        return message
    declared = gang.declaration
    return f"{message}: the gang of {declared.size} was not whole after {declared.timeout} s"


def doomed(sync: GangSync) -> list[Pod]:
    """Return the pods that a Hard timeout fails. Those made after it are spared."""
    attempt = sync.gang.attempt
    if attempt.phase is not Phase.FAILED:
        return []
    return [pod for pod in sync.roster.pending if pod.created <= attempt.newest_pod]


def recorded(sync: GangSync) -> Attempt | None:
    """Return the latest copy of this attempt that is on a pod."""
    latest, own = sync.roster.record, sync.gang.attempt
    is_copy = latest and latest.number == own.number and not _is_foreign(latest, own)
    return latest if is_copy else None


def _is_foreign(record: Attempt, own: Attempt) -> bool:
    return RECENCY(record) >= RECENCY(own) and vars(record) != vars(own)


def record_writes(sync: GangSync) -> list[PatchPod]:
    """Return the writes that copy the record to enough pods, unless Bindings are about to."""
    gang, roster = sync.gang, sync.roster
    attempt = gang.attempt
    if gang.allocated.secured and gang.allocated.has_members:
        return []

    def is_of_a_past_loss(record: Attempt) -> bool:
        """Return whether a record has an earlier loss's time, which would cut the next short."""
        is_current = record.short_since in (None, attempt.short_since)
        return record.number == attempt.number and not is_current

    pods = (*roster.live, *roster.ended, *roster.placeholders)
    copies = {id(pod.ours.attempt): pod.ours.attempt for pod in pods}  # equal ones are shared
    foreign = {key for key, record in copies.items() if record and _is_foreign(record, attempt)}
    outdated = [
        pod
        for pod in pods
        if (record := pod.ours.attempt) is not None
        and (id(record) in foreign or (is_of_a_past_loss(record) and not pod.deleting))
    ]
    on_pods = recorded(sync)
    timed = (attempt.clock, attempt.idle, attempt.short_since, on_pods and on_pods.clock)
    if not outdated and timed == (None,) * 4:
        return []
    # A pod that has waited since before the start would look like a member that was left
    # unbound, unless the record says that every promised slot was used.
    ambiguous = any(pod.created <= attempt.newest_pod for pod in roster.pending)

    grant_is_pending = bool(roster.live) and not sync.is_before(gang.progress.write_grant_at or 0)
    if grant_is_pending:
        gang.progress.write_grant_at = None

    def essence(record: Attempt) -> tuple[object, ...]:
        facts = record.number, record.clock, record.outcome, record.holds, record.idle
        return (
            *facts,
            record.short_since,
            record.promised,
            ambiguous and record.used,
            grant_is_pending and record.granted,
        )

    existing = [p for p in roster.placeholders if p.live and p.uid not in gang.placeholders.leaving]
    candidates = roster.live or existing
    if not candidates and (on_pods is None or essence(on_pods) != essence(attempt)):
        outlasting = (pod for pod in (*roster.ended, *roster.placeholders) if not pod.deleting)
        candidates = list(outlasting)[:1]
    wanted, stale, current = essence(attempt), [], 0
    for pod in candidates:
        if pod.ours.attempt is not None and essence(pod.ours.attempt) == wanted:
            current += 1
            if current == CARRIERS:
                break
        else:
            stale.append(pod)
    chosen = dict.fromkeys((*stale[: CARRIERS - current], *outdated))
    return [PatchPod(pod, {keys.ATTEMPT: attempt.text}) for pod in chosen]


def _read_records(sync: GangSync) -> bool:
    gang, roster = sync.gang, sync.roster
    latest = roster.record
    if sync.now >= gang.progress.believes_records_until:
        return False
    if latest is not None and RECENCY(latest) > RECENCY(gang.attempt):
        own, gang.attempt = gang.attempt, latest
        # Of the last leader's late writes, only a Binding that starts the gang brings a grant.
        if not (sync.taking_over or (roster.running and not own.used)):
            revise(gang, granted=own.granted)
        if latest.clock is not None and latest.clock > sync.now + _LATE_WRITE_SECONDS:
            revise(gang, clock=round(sync.now, 3))
        return True
    migrated = [pod for pod in roster.running if pod.ours.recorded_queue is None]
    if latest is None and migrated and gang.declaration and gang.attempt.clock is None:
        # YuniKorn started this gang, so it owes only the slots that still have placeholders.
        existing = count_by_group(pod for pod in roster.placeholders if pod.live)
        groups = gang.declaration.groups.items()
        used = {name: n for name, group in groups if (n := group.min_members - existing[name]) > 0}
        revise(gang, used=used)
    return False


def _count_used(sync: GangSync, inherited: bool) -> None:
    gang, roster = sync.gang, sync.roster
    attempt = gang.attempt
    if gang.declaration is None:
        return
    arrived = gang.allocated.take_arrivals()
    former = (pod for pod in roster.ended if pod.node and sync.is_of_attempt(pod))
    seen = count_by_group((*roster.running, *former))
    trust_promises = inherited and bool(seen or attempt.used)
    covered = (pod for pod in roster.pending if pod.created <= attempt.newest_pod)
    unbound = count_by_group(covered if trust_promises else ())
    used = {}
    for name, group in gang.declaration.groups.items():
        count = max(attempt.used.get(name, 0) + arrived[name], seen[name])
        if trust_promises:
            # A promised member that is neither bound nor waiting has come and gone.
            count = max(count, attempt.promised.get(name, 0) - unbound[name])
        if count := min(count, group.min_members):
            used[name] = count
    revise(gang, used=used)


def _is_alive(sync: GangSync) -> bool:
    gang, roster = sync.gang, sync.roster
    allocations = (sync.state.allocations.of_pod.get(pod.uid) for pod in roster.joining)
    # An extra member that has been given capacity is as good as running.
    if roster.running or any(
        allocation is not None and allocation.group is None for allocation in allocations
    ):
        return True
    attempt = gang.attempt
    covers_some = any(pod.created <= attempt.newest_pod for pod in roster.joining)
    if attempt.phase.has_ended:
        return covers_some
    if not attempt.used:
        carried = any(sync.is_of_attempt(pod) for pod in roster.pending)
        # Placeholders that came before any pod were waiting for these.
        return attempt.clock is None or covers_some or carried or not attempt.newest_pod
    if not {allocation.member for allocation in gang.allocations}.isdisjoint(
        pod.uid for pod in roster.pending
    ):
        return True
    # Members that have succeeded are done rather than gone: a Job's next pods take the slots left.
    succeeded = any(p.phase == "Succeeded" and sync.is_of_attempt(p) for p in roster.ended)
    existing = any(p.live and p.uid not in gang.placeholders.leaving for p in roster.placeholders)
    unfinished = covers_some and attempt.promised != attempt.used
    return succeeded and (existing or bool(attempt.holds) or unfinished)


def _next(state: LeaderState, last: Attempt) -> Attempt:
    if last.phase is not Phase.FAILED or last.ended is None:
        return Attempt(number=last.number + 1)
    first = state.cache.tuning.gang_backoff_seconds
    pause = backoff(last.failures, first, _LONGEST_BACKOFF_SECONDS)
    return Attempt(number=last.number + 1, failures=last.failures, not_before=last.ended + pause)


def _newest(pods: list[Pod]) -> float:
    return max((pod.created for pod in pods), default=0.0)
