"""Reports and requeues a rigid gang that uses capacity and cannot work.

By default it is requeued only if waiting work would fit in its place, and only if it would come
back. A queue's `gang.recovery-timeout` also applies to gangs that would not. The gang's own
annotation applies even if nothing waits. Disruption budgets hold, and a pause of preemption
suspends all this.
"""

import math
from itertools import islice
from typing import NamedTuple

from reconciler.controllers.placeholders.attempts import revise
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model import events, keys
from reconciler.model.recovery import DEFAULT_SECONDS, read_recovery_timeout
from reconciler.model.time_limit import format_duration
from reconciler.scheduler.preemption.victims import is_elastic
from reconciler.scheduler.verdict import Available, Fits, does_it_fit
from reconciler.state.preemptions import STALLED
from reconciler.state.trial import Trial

_QUIET_SECONDS = 5.0  # a job that is being deleted, or a member replaced at once, is no news
_RECHECK_SECONDS = 30.0  # whether other work has come to wait for its capacity
_MOST_TRIED = 50  # kinds of waiting work


class _Timeout(NamedTuple):
    seconds: float
    is_own: bool = False  # its owner has asked for it, so it applies though nobody waits


def watch_over(sync: GangSync) -> None:
    gang, running = sync.gang, sync.roster.running
    unstarted = [pod.ours.bound_at or sync.now for pod in running if pod.phase == "Pending"]
    if missing := _missing(sync):
        since = gang.attempt.short_since or gang.below_minimum_since or round(sync.now, 3)
        gang.below_minimum_since, timeout = since, _timeout(sync)
        revise(gang, short_since=since if timeout.seconds < math.inf else None)
        if not sync.is_before(since + min(_QUIET_SECONDS, timeout.seconds)):
            note = (
                f"The gang has lost {missing} member(s), and {len(running)} run. {_then(timeout)}"
            )
            sync.announce(events.GANG_BELOW_MINIMUM, note, warning=True)
        _requeue_if_overdue(sync, timeout, since, "it was below its minimum")
        return
    gang.below_minimum_since = None
    # A new leader may see the pods before the object that declares their gang.
    if gang.declaration is not None or not sync.lost_members:
        revise(gang, short_since=None)
    gang.events.allow_again(events.GANG_BELOW_MINIMUM)
    if unstarted and gang.declaration is not None and not is_elastic(gang.app, running):
        _requeue_if_overdue(sync, _timeout(sync), min(unstarted), "a bound member did not run")


def _then(timeout: _Timeout) -> str:
    if timeout.seconds == math.inf:
        return "The rest keeps its room"
    unless = f"Unless they are replaced within {format_duration(timeout.seconds)}, it is requeued"
    return unless if timeout.is_own else f"{unless} for work that waits for its room"


def _requeue_if_overdue(sync: GangSync, timeout: _Timeout, since: float, fault: str) -> None:
    state, config = sync.state, sync.state.cache.config
    if sync.is_before(since + timeout.seconds) or (config and config.service.pause_preemption):
        return
    sync.is_before(sync.now + _RECHECK_SECONDS)
    if timeout.is_own or _keeps_others_waiting(sync):
        cause = f"because {fault} for {format_duration(timeout.seconds)}"
        note = f"The gang is requeued {cause}, to start again whole"
        is_news = sync.announce(events.GANG_RECOVERY_TIMEOUT, note, warning=True)
        state.tally["gang recovery timeouts"] += is_news
        state.victim_chosen.emit(sync.gang.app)
        state.requeue_wanted.emit(sync.roster.running, STALLED, cause)


def _keeps_others_waiting(sync: GangSync) -> bool:
    """Return whether some work that does not fit now would without the gang."""
    cache, app = sync.state.cache, sync.gang.app
    classes = dict.fromkeys(
        ask.eq_class for ask in sync.state.backlog.asks.values() if ask.app is not app
    )
    asks = [
        each.head for each in islice(filter(None, classes), _MOST_TRIED) if each.head.app is not app
    ]

    def fitting() -> int:
        verdicts = (does_it_fit(cache, ask, Available(cache.nodes.free)) for ask in asks)
        return sum(isinstance(verdict, Fits) for verdict in verdicts)

    with Trial(
        cache.ledger, without=[*(p.uid for p in sync.roster.running), *sync.gang.allocations]
    ):
        without_it = fitting()
    return without_it > 0 and without_it > fitting()


def _missing(sync: GangSync) -> int:
    gang, running = sync.gang, sync.roster.running
    missing = sum(sync.lost_members.values())
    if not missing or gang.declaration is None or is_elastic(gang.app, running):
        return 0
    # Members that have succeeded may have been deleted since. Their Job still knows.
    owner = running[0].owner
    job = sync.state.cache.batch_jobs.get(owner.uid) if owner else None
    if job is not None and job.succeeded and all(pod.owner == owner for pod in running):
        return max(min(missing, job.wanted - len(running)), 0)
    return missing


def _timeout(sync: GangSync) -> _Timeout:
    """Return the gang's recovery timeout. By default a gang that cannot be requeued has none."""
    running, jobs = sync.roster.running, sync.state.cache.jobs.of_pod
    texts = (pod.ours.annotations.get(keys.RECOVERY_TIMEOUT) for pod in running)
    if asked := next(filter(None, (read_recovery_timeout(text)[0] for text in texts)), None):
        return _Timeout(asked, is_own=True)
    if of_queue := sync.gang.app.account.queue.spec.properties.recovery_timeout:
        return _Timeout(of_queue)
    is_lost = any(jobs[pod.uid].why_not_requeued(pod) for pod in running)
    return _Timeout(math.inf if is_lost else DEFAULT_SECONDS)
