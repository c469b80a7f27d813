"""What keeps a gang from asking for capacity at all."""

from collections import Counter

from reconciler.controllers.placeholders.roster import Slots
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model.wait_reasons import WAITING_FOR_GANG
from reconciler.scheduler.placement import obstacles
from reconciler.state.reports import WaitReason

GATHERING = "Gathering the gang's members"
_USUAL_GAP_SECONDS = 6.0  # a busy Job controller leaves gaps of 4.5 s


def blocked_member(slots: list[Slots]) -> WaitReason | None:
    blocked = [each for group in slots for each in group.blocked]
    if not blocked:
        return None
    pod, wait = blocked[0]
    detail = f"{len(blocked)} in all. For pod {pod.name}: {wait.message}"
    return WaitReason(
        WAITING_FOR_GANG, "Another member of the gang is not ready", detail, wait.warning
    )


def absent_members(sync: GangSync) -> WaitReason | None:
    """Return a reason to wait if members that must exist before any starts are missing.

    Those are the members that are created whether or not the others run.
    """
    awaited = [(each, min(each.group.awaited, each.owed)) for each in sync.slots]
    if not (absent := sum(max(count - len(each.members), 0) for each, count in awaited)):
        return None
    total = sum(count for _, count in awaited)
    detail = f"{total - absent} of {total} members exist"
    deadline = max((pod.seen for pod in sync.roster.live), default=0.0) + _USUAL_GAP_SECONDS
    if not sync.is_before(deadline):
        return WaitReason(
            WAITING_FOR_GANG, "Some of the gang's members have not been created", detail
        )
    return WaitReason(WAITING_FOR_GANG, GATHERING, detail, warning=False)


def backing_off(sync: GangSync) -> WaitReason | None:
    attempt = sync.gang.attempt
    if sync.is_before(attempt.not_before):
        detail = (
            f"{attempt.failures} in a row timed out; attempt {attempt.number} begins in "
            f"{attempt.not_before - sync.now:.0f} s"
        )
        return WaitReason(WAITING_FOR_GANG, "Backing off after a failed attempt", detail)
    members = (pod for each in sync.slots for pod in each.members) if sync.state.refusals else ()
    return next(
        filter(None, (obstacles.refused(sync.state, pod, sync.now) for pod in members)), None
    )


def gathering(sync: GangSync) -> WaitReason | None:
    """Return a reason to wait for members that are about to come, and need no placeholders."""
    state, gang, roster = sync.state, sync.gang, sync.roster
    missing = sum(each.vacancies for each in sync.slots)
    if not missing or gang.allocations or roster.placeholders or gang.app in state.backlog.asks:
        return None
    if gang.attempt.clock is not None or state.reservations.get(gang.app):
        return None
    tuning = state.cache.tuning
    made = Counter(pod.owner.uid for pod in roster.live if pod.owner and pod.owner.kind == "Job")
    # A Job that the watch has not shown yet is newer than its pods' gather window.
    jobs = state.cache.batch_jobs
    more_to_come = any(uid not in jobs or jobs[uid].wanted > count for uid, count in made.items())
    quiet = tuning.gang_gather_seconds
    if more_to_come:
        quiet = max(quiet, tuning.gang_job_gather_seconds)
    deadline = max((pod.seen for pod in roster.live), default=0.0) + quiet
    if not sync.is_before(deadline):
        return None
    owed = sum(each.owed for each in sync.slots)
    detail = f"{owed - missing} of {owed} members exist"
    return WaitReason(WAITING_FOR_GANG, GATHERING, detail, warning=False)


def settling(sync: GangSync) -> WaitReason | None:
    """Return a reason to wait while a Binding into a member's lost allocation may still land."""
    allocations = (
        sync.state.allocations.of_pod.get(pod.uid) for each in sync.slots for pod in each.members
    )
    if count := sum(allocation is not None and allocation.recalled for allocation in allocations):
        return WaitReason(
            WAITING_FOR_GANG, "Settling a binding", f"{count} in doubt", warning=False
        )
    return None
