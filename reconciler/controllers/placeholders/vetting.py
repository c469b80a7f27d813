"""Which declaration a gang goes by, and which of its pods are rejected for a faulty one.

Where pods disagree, the oldest one's declaration holds, and a gang that has started keeps it. If
the faulty pod is the gang's first, the pods that wait with it are rejected too. A faulty latecomer
is rejected alone.
"""

from reconciler.controllers.placeholders import sourcing
from reconciler.controllers.placeholders.roster import AGE, Roster, takes_part
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model import events, keys
from reconciler.model.declaration import Declaration
from reconciler.model.pod import Pod
from reconciler.model.recovery import read_recovery_timeout
from reconciler.state.applications import is_refused
from reconciler.state.leader import LeaderState

DECLARATION_WAIT_SECONDS = 3.0
"""How long a pod that names a task group waits for another pod to declare it."""
_ONE_SUBMISSION_SECONDS = 60


def revise_declaration(sync: GangSync) -> None:
    sync.gang.declaration = _declaration(sync)


def _declaration(sync: GangSync) -> Declaration | None:
    """Return the first pod's declaration. An ended pod's counts only if no other has one."""
    gang, roster = sync.gang, sync.roster
    tuning = sync.state.cache.tuning
    if tuning.disable_gangs:
        return None
    if members := [pod for pod in roster.live if pod.ours.member]:
        outcome = sourcing.declare(sync, members)
        if isinstance(outcome, Declaration):
            return outcome
        sync.undeclared = outcome
        return gang.declaration if roster.running else None
    if not roster.live and any(pod.ours.member for pod in roster.ended):
        return gang.declaration
    if gang.declaration and gang.attempt.used and roster.running:
        return gang.declaration  # a rolling update must not add slots whose time is long over
    live = sorted(roster.live, key=AGE)
    for pod in (*live, *roster.placeholders, *reversed(roster.ended)):
        declared = pod.ours.declaration
        if declared is None or (declared.faults and tuning.invalid_gangs == "reject"):
            continue
        if declared.groups and declared.size <= tuning.max_gang_members:
            return declared
    return gang.declaration if roster.running else None


def rejections(sync: GangSync) -> dict[Pod, str]:
    """Return the pending pods to reject, each with the cause. A running pod is never rejected."""
    state, gang, roster = sync.state, sync.gang, sync.roster
    tuning = state.cache.tuning
    faults = {pod: fault for pod in roster.pending if (fault := _fault(state, pod))}
    for pod, fault in faults.items():
        sync.say(pod, events.TASK_GROUPS_ERROR, fault)
    if gang.app.turned_away and roster.pending:
        cause = state.cache.apps.rejection(gang.app, roster.pending[0])
        if cause is not None:
            return dict.fromkeys(roster.pending, cause)
    if not (faults or roster.running) and (rest := _rest_of_a_rejection(sync)):
        return rest
    if tuning.invalid_gangs == "warn":
        return {}
    if roster.running or not roster.joining:
        return faults
    culprit = roster.lead if roster.lead in faults else None
    if not any(pod.ours.declaration and pod not in faults for pod in roster.pending):
        # These pods rely on another's declaration, which may already have been rejected.
        failed = (pod for pod in roster.ended if pod.node is None and _fault(state, pod))
        relied_on = next(iter(faults), None)
        if relied_on is None and sync.now >= _declaration_deadline(roster):
            relied_on = next(failed, None)
        culprit = culprit or relied_on
    if culprit is None or any(pod.node for pod in roster.placeholders if pod.live):
        return faults
    cause = f"pod {culprit.name} of the same application is invalid: {_fault(state, culprit)}"
    # A corrected Deployment makes new pods while the rejected ones are still pending.
    return {
        pod: faults.get(pod, cause)
        for pod in roster.pending
        if pod in faults or pod.owner == culprit.owner or not pod.ours.declaration
    }


def _rest_of_a_rejection(sync: GangSync) -> dict[Pod, str]:
    """Return the pods that were waiting when another was failed for a fault of the whole gang.

    Without that one, they might look like a gang that can run.
    """
    failed = [pod for pod in sync.roster.ended if is_refused(pod) and not pod.deleting]
    if not failed or any(_fault(sync.state, pod) for pod in failed):
        return {}
    last = max(failed, key=lambda pod: pod.version)
    assert last.ours.condition is not None
    # A failed pod also gets a new version when it is edited, maybe days later.
    made_by = max(pod.created for pod in failed) + _ONE_SUBMISSION_SECONDS
    waited = (p for p in sync.roster.pending if p.sequence < last.version and p.created <= made_by)
    return dict.fromkeys(waited, last.ours.condition.message)


def awaits_declaration(sync: GangSync) -> bool:
    roster = sync.roster
    relying = any(
        p.ours.group and not (p.ours.declaration or p.ours.member) for p in roster.pending
    )
    if not relying or roster.running or sync.state.cache.tuning.disable_gangs:
        return False
    return sync.is_before(_declaration_deadline(roster))


def _declaration_deadline(roster: Roster) -> float:
    return roster.joining[0].seen + DECLARATION_WAIT_SECONDS


def warn_of_oddities(sync: GangSync) -> None:
    declared, first = sync.gang.declaration, next(filter(takes_part, sync.roster.pending), None)
    for pod in sync.roster.pending:
        work, notes = pod.ours, []
        own = work.declaration
        if work.conflict or pod is first:
            notes += sync.state.cache.apps.warnings_for(pod)
        if own and pod is first:
            notes += own.warnings
        if pod is first:
            notes += declared.warnings if declared and work.member else ()
            _, fault = read_recovery_timeout(work.annotations.get(keys.RECOVERY_TIMEOUT))
            notes += [f"{fault}; it is ignored"] if fault else []
        if declared and own and own.groups and not own.asks_the_same_as(declared):
            notes.append(f"Its {keys.TASK_GROUPS} differs from the first pod's, which is used")
        if declared and work.group is None and own and own.groups:
            notes.append(f"It has no {keys.TASK_GROUP_NAME}, so it takes none of the gang's slots")
        elif work.group and not work.member and not (declared and work.group in declared.groups):
            known = ", ".join(declared.groups) if declared else "none"
            notes.append(
                f"Task group {work.group!r} is not declared (the groups are: {known}), so the pod "
                "is scheduled as an ordinary one"
            )
        for note in notes:
            sync.say(pod, events.TASK_GROUPS_WARNING, note)


def _fault(state: LeaderState, pod: Pod) -> str | None:
    tuning, declared = state.cache.tuning, pod.ours.declaration
    return (
        None
        if declared is None or tuning.disable_gangs
        else declared.fault(tuning.max_gang_members)
    )
