"""Securing the slots that have no member yet, with placeholders or in the attempt's record.

Past the limit on unbound placeholders, a gang still starts when it fits, but autoscalers see only
the members that exist.
"""

from collections import Counter
from itertools import islice

from reconciler.controllers.placeholders import attempts
from reconciler.controllers.placeholders.gang import Gang
from reconciler.controllers.placeholders.manifest import placeholder_manifest, placeholder_names
from reconciler.controllers.placeholders.roster import Slots
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.controllers.writes import CreatePlaceholder, DeletePlaceholder, PatchPod, PodWrite
from reconciler.model import events, keys
from reconciler.model.pod import Pod
from reconciler.model.resources import accumulate, excess
from reconciler.model.wait_reasons import UNSCHEDULABLE
from reconciler.state.allocations import Allocation


def refuse(gang: Gang, error: str) -> None:
    gang.placeholders.refusal = error


def dismiss(gang: Gang, uid: str, cause: str) -> None:
    gang.placeholders.leaving[uid] = cause


def note_departures(sync: GangSync, is_new_attempt: bool) -> None:
    gang = sync.gang
    own, present = gang.placeholders, gang.app.placeholders
    if is_new_attempt:
        own.refusal, own.failed, own.ordered = None, set(), {}
    own.leaving = {uid: cause for uid, cause in own.leaving.items() if uid in present}
    own.terminating = {
        p.uid: own.terminating.get(p.uid, sync.now) for p in present.values() if p.deleting
    }
    for pod in present.values():
        has_claims = pod.claims or (pod.devices and pod.devices.claims)
        if pod.ours.gates or pod.ours.unsupported or has_claims:
            own.refusal = "admission gives them a scheduling gate or a claim"
        if pod.terminal and not pod.deleting:
            own.leaving[pod.uid] = "failed"
            if pod.node and sync.state.cache.nodes.get(pod.node):
                own.failed.add(pod.uid)
    if gang.declaration and len(own.failed) > 2 * gang.declaration.size:
        own.refusal = f"{len(own.failed)} of them failed on their nodes"


def drop_outdated(sync: GangSync) -> None:
    """Dismiss the placeholders that were made for an earlier declaration with other groups."""
    gang = sync.gang
    if gang.declaration is None or sync.has_started:
        return
    for pod in sync.roster.placeholders:
        made_for = pod.ours.declaration
        if made_for and made_for.groups and not made_for.asks_the_same_as(gang.declaration):
            gang.placeholders.leaving.setdefault(pod.uid, "unneeded")
            sync.deallocate(pod)


def record_holds(sync: GangSync, no_capacity: str | None) -> None:
    """Record the vacant allocations in the attempt's `holds`, if placeholders are impossible.

    Once they have proved so, the attempt does without them to its end.
    """
    gang = sync.gang
    cause = gang.placeholders.refusal or no_capacity
    if gang.attempt.phase.has_ended or (gang.attempt.holds is None and cause is None):
        return
    if cause is not None:
        note = f"The gang's room is held without placeholders: {cause}"
        refused = gang.placeholders.refusal is not None
        kind = events.PLACEHOLDERS_REFUSED if refused else events.WITHOUT_PLACEHOLDERS
        sync.announce(kind, note, warning=refused)
    holds: dict[str, dict[str, int]] = {}
    for (group, node), count in _vacant_allocations(gang).items():
        holds.setdefault(group, {})[node] = count
    attempts.revise(gang, holds=holds)


def why_no_placeholders(sync: GangSync) -> str | None:
    """Return why the attempt is to do without placeholders, though they could be made."""
    if sync.has_started and "preempted" in sync.gang.placeholders.leaving.values():
        return "it is being preempted"
    # A placeholder with devices would have them prepared, and could not pass them on.
    is_asking = sync.gang.allocations or sync.gang.app in sync.state.backlog.asks
    if is_asking and any(each.vacancies and each.template.shape.devices for each in sync.slots):
        return "its missing members need devices"
    return None


def vacancies_are_secured(sync: GangSync) -> bool:
    gang = sync.gang
    if gang.attempt.holds is not None:
        record = attempts.recorded(sync)
        recorded = (record.holds if record else None) or {}
        vacant = _vacant_allocations(gang).items()
        return all(recorded.get(group, {}).get(node, 0) >= count for (group, node), count in vacant)
    return all(
        _has_bound_placeholder(sync, allocation)
        for allocation in gang.allocations
        if allocation.member is None
    )


def placeholder_writes(sync: GangSync) -> list[PodWrite]:
    gang, roster = sync.gang, sync.roster
    unallocated = sync.peers.unallocated_placeholders
    unallocated.pop(gang, None)
    writes: list[PodWrite] = list(_nominations(sync))
    record, attempt = attempts.recorded(sync), gang.attempt
    # What follows from an outcome, or from holds, waits until that is on a pod.
    unrecorded = attempt.phase.has_ended and not (record and record.outcome)
    if attempt.holds is not None:
        unrecorded = bool(attempt.holds) and not vacancies_are_secured(sync)
    kept: set[str] = set()
    allocations, swapping = gang.allocated.by_group(), gang.allocated.has_members
    present = {pod.name for pod in roster.placeholders}
    for each in sync.slots if attempt.holds is None else ():
        vacant = [
            allocation for allocation in allocations[each.group.name] if allocation.member is None
        ]
        if signals := _signals_wanted(sync, each, each.vacancies - len(vacant)):
            accumulate(unallocated, {gang: signals})
        signals = _keep(sync, each, signals, kept, swapping)
        wanted = signals + sum(allocation.placeholder is None for allocation in vacant)
        writes += _create(sync, each, _names_to_create(sync, each, wanted, present), signals > 0)
    for pod in roster.placeholders:
        if pod.uid not in kept and not unrecorded:
            gang.placeholders.leaving.setdefault(pod.uid, _cause_to_go(sync))
        if pod.uid in gang.placeholders.leaving and not pod.deleting:
            writes.append(DeletePlaceholder(pod, gang.placeholders.leaving[pod.uid]))
    return writes


def _cause_to_go(sync: GangSync) -> str:
    if sync.gang.attempt.phase.has_ended:
        return "expired"
    return "unneeded" if sync.roster.lead else "orphaned"


def _vacant_allocations(gang: Gang) -> Counter[tuple[str, str]]:
    return Counter(
        (allocation.group or "", allocation.node)
        for allocation in gang.allocations
        if allocation.member is None
    )


def _has_bound_placeholder(sync: GangSync, allocation: Allocation) -> bool:
    pod = sync.state.cache.pods.get(allocation.placeholder or "")
    return (
        pod is not None
        and pod.node is not None
        and pod.live
        and pod.uid not in sync.gang.placeholders.leaving
        and not excess(allocation.occupant.shape.requests, pod.shape.requests)
    )


def _nominations(sync: GangSync) -> list[PatchPod]:
    """Return the writes that nominate members to their placeholders' nodes.

    A placeholder is deleted only once that is seen.
    """
    gang = sync.gang
    writes = []
    for allocation in gang.allocations if gang.allocated.secured else ():
        if allocation.member is not None and allocation.placeholder is not None:
            member = sync.state.cache.pods[allocation.member]
            if member.nominated == allocation.node and member.ours.attempt is not None:
                gang.placeholders.leaving.setdefault(allocation.placeholder, "swapped")
            else:
                record = {keys.ATTEMPT: sync.record_text}
                writes.append(PatchPod(member, record, {"nominatedNodeName": allocation.node}))
    return writes


def _signals_wanted(sync: GangSync, slots: Slots, missing: int) -> int:
    """Return how many unbound placeholders should show autoscalers the missing members."""
    state = sync.state
    if state.cache.autoscaler.name:
        return 0  # what one that is known sees is for the scale-up controller to decide
    ask = state.backlog.asks.get(sync.gang.app)
    unbound = sum(
        p.node is None and p.uid not in state.allocations.of_pod for p in slots.placeholders
    )
    if (ask is not None and ask.wait is None) or (sync.roster.lead is None and slots.owed):
        return min(missing, unbound)  # there is no verdict, so nothing changes
    if ask is None or ask.wait is None or ask.wait.reason != UNSCHEDULABLE:
        return 0
    limit = state.cache.tuning.max_unbound_placeholders
    if missing > unbound and sum(sync.peers.unallocated_placeholders.values()) + missing > limit:
        note = (
            f"Autoscalers will not see {missing - unbound} missing members: the limit of {limit} "
            "unbound placeholders would be passed (RECONCILER_MAX_UNBOUND_PLACEHOLDERS)"
        )
        sync.announce(events.PLACEHOLDER_LIMIT_REACHED, note, warning=True)
        return unbound
    return missing


def _keep(sync: GangSync, slots: Slots, signals: int, kept: set[str], swapping: bool) -> int:
    """Add the placeholders that stay to `kept`, and return how many `signals` are still needed."""
    state, gang = sync.state, sync.gang
    ask, size = state.backlog.asks.get(gang.app), slots.size if slots.placeholders else ""
    for pod in slots.placeholders:
        allocation = state.allocations.of_pod.get(pod.uid)
        if pod.uid in gang.placeholders.leaving or (
            allocation is None and (pod.node or not signals)
        ):
            continue
        if allocation is not None and allocation.member is not None:
            kept.add(pod.uid)
        elif _is_misshapen(pod, slots, size, swapping):
            gang.placeholders.leaving[pod.uid] = "resized"
        else:
            kept.add(pod.uid)
            if allocation is None:
                signals -= 1
                if ask is not None and ask.wait is not None:
                    state.reports.wait(pod.uid, ask.wait)
    return signals


def _create(sync: GangSync, slots: Slots, names: list[str], unallocated: bool) -> list[PodWrite]:
    if not names or (lead := sync.roster.lead) is None:
        return []
    first = f"first {len(names)} in group {slots.group.name}"
    sync.announce(
        events.CREATING_PLACEHOLDERS, f"Creating placeholders for missing members, {first}"
    )
    manifest = placeholder_manifest(
        sync.state.cache.tuning, sync.gang, slots, lead, sync.record_text, unallocated=unallocated
    )
    return [CreatePlaceholder(lead.namespace, name, manifest) for name in names]


def _names_to_create(sync: GangSync, slots: Slots, wanted: int, present: set[str]) -> list[str]:
    """Return the names of the placeholders to create.

    Those that were ordered before come first: they may exist, though the watch has not shown them.
    """
    gang = sync.gang
    key = gang.attempt.number, slots.group.name
    if not (wanted or key in gang.placeholders.ordered):
        return []
    names = [name for name in gang.placeholders.ordered.pop(key, ()) if name not in present]
    taken = present.union(names)
    fresh = (n for n in placeholder_names(sync.state.cache.tuning, gang, slots) if n not in taken)
    names += islice(fresh, max(wanted - len(names), 0))
    if names:
        gang.placeholders.ordered[key] = names
    return names[:wanted]


def _is_misshapen(pod: Pod, slots: Slots, size: str, swapping: bool) -> bool:
    """Return whether a placeholder has the wrong size, and is to be made again.

    One that is too big stays while members are waiting to bind.
    """
    if excess(slots.template.shape.requests, pod.shape.requests):
        return True
    asked = pod.ours.stands_for.size if pod.ours.stands_for else ""
    outdated = slots.sample is not None and asked not in ("", size)
    return outdated and (pod.node is None or not swapping)
