"""A rigid gang that runs below its minimum: saying so, and evicting the rest if it has asked."""

from reconciler.controllers.placeholders.attempts import revise
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.controllers.writes import EvictMember
from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.model.recovery import read_recovery_timeout
from reconciler.model.time_limit import format_duration
from reconciler.scheduler.preemption.victims import is_elastic

_QUIET_SECONDS = 5.0  # a job that is being deleted, or a member replaced at once, is no news


def watch_over(sync: GangSync) -> list[EvictMember]:
    # Once one has gone, the others follow, and no replacement starts.
    gang, roster = sync.gang, sync.roster
    sync.restarting = 0 < len(roster.running) < gang.attempt.survivors and _is_overdue(sync)
    if not (missing := _missing(sync)) and not sync.restarting:
        gang.below_minimum_since = None
        # A new leader may see the pods before the object that declares their gang.
        if gang.declaration is not None or not sync.lost_members:
            revise(gang, short_since=None, survivors=0)
        gang.events.allow_again("GangBelowMinimum")
        return []
    since = gang.below_minimum_since = (
        gang.attempt.short_since or gang.below_minimum_since or round(sync.now, 3)
    )
    timeout = _timeout(sync)
    survivors = gang.attempt.survivors if sync.restarting else len(roster.running)
    # Without a timeout, it is not worth a write.
    revise(gang, short_since=since if timeout else None, survivors=survivors if timeout else 0)
    if sync.restarting:
        return _evictions(sync)
    if not sync.is_before(since + min(_QUIET_SECONDS, timeout or _QUIET_SECONDS)):
        then = (
            f"Unless they are replaced within {format_duration(timeout)}, the rest is evicted"
            if timeout
            else f"The rest keeps its room, as no {keys.RECOVERY_TIMEOUT} is set"
        )
        note = f"The gang has lost {missing} member(s), and {len(roster.running)} run. {then}"
        sync.announce("GangBelowMinimum", note, warning=True)
    if not timeout or sync.is_before(since + timeout) or not _is_overdue(sync):
        return []
    note = (
        f"The gang was below its minimum for {format_duration(timeout)}, so its "
        f"{len(roster.running)} running member(s) are evicted, to start again whole"
    )
    is_news = sync.announce("GangRecoveryTimeout", note, warning=True)
    sync.state.tally["gang recovery timeouts"] += is_news
    return _evictions(sync)


def _is_overdue(sync: GangSync) -> bool:
    since, timeout, config = sync.gang.attempt.short_since, _timeout(sync), sync.state.cache.config
    paused = config and config.service.pause_preemption
    return bool(since and timeout and sync.now >= since + timeout and not paused)


def _evictions(sync: GangSync) -> list[EvictMember]:
    """The pods that carry the record go last, so that a new leader can finish the job."""

    def carries_it(pod: Pod) -> bool:
        return bool(pod.ours.attempt and pod.ours.attempt.short_since)

    return [EvictMember(pod) for pod in sorted(sync.roster.running, key=carries_it)]


def _missing(sync: GangSync) -> int:
    gang, running = sync.gang, sync.roster.running
    missing = sum(sync.lost_members.values())
    if not missing or gang.declaration is None or is_elastic(gang.app, running):
        return 0
    # Members that have succeeded may have been deleted since. Their Job still knows.
    owner = running[0].owner
    job = sync.state.cache.jobs.get(owner.uid) if owner else None
    if job is not None and job.succeeded and all(pod.owner == owner for pod in running):
        return max(min(missing, job.wanted - len(running)), 0)
    return missing


def _timeout(sync: GangSync) -> int | None:
    texts = (pod.ours.marks.get(keys.RECOVERY_TIMEOUT) for pod in sync.roster.running)
    asked = next(filter(None, (read_recovery_timeout(text)[0] for text in texts)), None)
    return asked or sync.gang.app.account.queue.spec.properties.recovery_timeout
