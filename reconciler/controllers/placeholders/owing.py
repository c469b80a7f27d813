"""Keeps a gang's grant up to date with the slots that it has, and says what it is owed.

A member's own `spec.nodeName` or nomination adds nothing to the grant, and nor does a placeholder
or a record that we did not write. A new leader cannot tell such forgeries from its predecessor's
writes if they were made between the two terms. Only admission stops that.
"""

from collections import defaultdict

from reconciler.controllers.placeholders import attempts
from reconciler.controllers.placeholders.roster import Slots, count_by_group
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model.pod import Pod
from reconciler.model.shape import Shape
from reconciler.scheduler import reservations
from reconciler.state.backlog import Need


def inherit_grant(sync: GangSync) -> None:
    """Take the grant from an earlier leader's record, if some pod shows that there was one."""
    gang, roster, attempt = sync.gang, sync.roster, sync.gang.attempt
    if sync.taking_over:
        gang.grant.note_bound(pod.uid for pod in roster.running)
    if not any(p.node or p.nominated for p in (*roster.live, *roster.ended, *roster.placeholders)):
        return
    if attempt.granted is not None:
        gang.grant.load(attempt.granted)
        return
    # YuniKorn and earlier releases recorded no grant, and granted the whole gang.
    record = attempts.recorded(sync)
    has_begun = record and (record.used or record.promised or record.holds)
    if sync.taking_over and (has_begun or any(p.node and p.live for p in roster.placeholders)):
        for each in sync.slots:
            shapes = [pod.shape for pod in (*each.running, *each.members)]
            rest = [each.template.shape] * (each.group.min_members - len(shapes))
            gang.grant.assume(each.group.name, shapes + rest)


def correct_estimates(sync: GangSync) -> None:
    """Recut the grant to the members' real sizes.

    A PodGroup may declare only a sum, and then its slots are our estimate until members come.
    """
    for each in sync.slots if sync.has_started else ():
        if each.group.follows_members and each.members:
            wanted = [pod.shape for pod in each.members] + [each.template.shape] * each.vacancies
            sync.gang.grant.recut(each.group.name, _running(sync, each), wanted)


def revise_grant(sync: GangSync) -> None:
    gang, roster = sync.gang, sync.roster
    if gang.declaration is None:
        return
    allocations, lost = gang.allocated.by_group(), sync.lost_members
    timed_out = count_by_group(p for p in roster.ended if _ran_to_its_limit(p, sync.now))
    slots = sync.slots if gang.allocations or sync.has_started else []
    gang.grant.keep_only((each.group.name for each in slots), gang.app.pods)
    for each in slots:
        name = each.group.name
        in_use = _running(sync, each) + [
            allocation.occupant.shape for allocation in allocations[name]
        ]
        unallocated = max(each.owed - len(allocations[name]), 0)
        missing = unallocated + max(lost.get(name, 0) - timed_out[name], 0)
        sync.is_before(gang.grant.revise(name, in_use, missing, sync.now))
    attempts.note_grant(sync)


def is_owed(sync: GangSync, needs: list[Need]) -> bool:
    """Give lost slots of the grant to the needs, and return whether each got one."""
    shapes = defaultdict[str, list[Shape]](list)
    for need in needs:
        shapes[need.group or ""].append(need.occupant.shape)
    retaken = [sync.gang.grant.retake(group, each) for group, each in shapes.items()]
    return all(retaken)


def give_way(sync: GangSync) -> None:
    """Release the allocations of a gang that waits for more, if work ahead of it needs them.

    Otherwise each would wait for the other.
    """
    state, gang = sync.state, sync.gang
    if gang in sync.peers.outgrown and (ask := state.backlog.asks.get(gang.app)):
        awaited = (
            key for each in reservations.reserved_ahead_of(state, ask) for key in each.awaited
        )
        binding = sync.grows_singly  # then an allocation with a member waits for no other
        idle = dict.fromkeys(
            allocation for allocation in gang.allocations if not (binding and allocation.member)
        )
        if any(key in idle for key in awaited):
            for allocation in idle:
                state.allocations.release(allocation, "unneeded")
            gang.grant.revoke()


def _running(sync: GangSync, slots: Slots) -> list[Shape]:
    """Return the shapes of the members that run in granted slots, not by their own `nodeName`."""
    grant, name = sync.gang.grant, slots.group.name
    granted = [pod.shape for pod in slots.running if pod.uid in grant.granted_pods]
    return granted[: sync.gang.attempt.used.get(name, 0)]


def _ran_to_its_limit(pod: Pod, now: float) -> bool:
    if pod.phase != "Failed" or pod.started is None or pod.deadline is None:
        return False
    return (pod.ours.finished or now) >= pod.started + pod.deadline
