"""Securing the slots that have no member yet, with placeholders or with recorded holds."""

from collections import Counter
from itertools import islice

from reconciler.controllers.placeholders import attempts
from reconciler.controllers.placeholders.gang import Gang
from reconciler.controllers.placeholders.manifest import placeholder_manifest, placeholder_names
from reconciler.controllers.placeholders.notices import announce
from reconciler.controllers.placeholders.roster import Roster, Slots
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.controllers.writes import CreatePlaceholder, DeletePlaceholder, PatchPod, PodWrite
from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.model.resources import excess
from reconciler.state.leader import LeaderState
from reconciler.state.reports import UNSCHEDULABLE
from reconciler.state.seats import Seat


def note_departures(state: LeaderState, gang: Gang, roster: Roster, now: float) -> None:
    present = gang.app.placeholders
    gang.leaving = {uid: cause for uid, cause in gang.leaving.items() if uid in present}
    gang.terminating = {
        pod.uid: gang.terminating.get(pod.uid, now) for pod in roster.placeholders if pod.deleting
    }
    for pod in roster.placeholders:
        if (
            pod.ours.gates
            or pod.ours.unsupported
            or pod.claims
            or (pod.devices and pod.devices.claims)
        ):
            gang.placeholder_refusal = "admission gives them a scheduling gate or a claim"
        if pod.terminal and not pod.deleting:
            gang.leaving[pod.uid] = "failed"
            if pod.node and state.cache.nodes.get(pod.node):
                gang.failed_placeholders.add(pod.uid)
    if gang.declaration and len(gang.failed_placeholders) > 2 * gang.declaration.size:
        gang.placeholder_refusal = f"{len(gang.failed_placeholders)} of them failed on their nodes"


def drop_outdated(state: LeaderState, gang: Gang, roster: Roster) -> None:
    """A job that is sent again with other groups cannot use what was held for the old ones."""
    if gang.declaration is None or attempts.has_started(gang, roster):
        return
    for pod in roster.placeholders:
        made_for = pod.ours.declaration
        if made_for and made_for.groups and not made_for.asks_the_same_as(gang.declaration):
            gang.leaving.setdefault(pod.uid, "unneeded")
            if (seat := state.seats.of_pod.get(pod.uid)) is not None:
                state.seats.release(seat)


def record_holds(
    state: LeaderState, gang: Gang, roster: Roster, no_room: str | None, now: float
) -> None:
    """Once placeholders have proved impossible, the attempt does without them to its end."""
    cause = gang.placeholder_refusal or no_room
    if gang.attempt.phase.has_ended or (gang.attempt.holds is None and cause is None):
        return
    if cause is not None:
        note = f"The gang's room is held without placeholders: {cause}"
        refused = gang.placeholder_refusal is not None
        action = "PlaceholderCreateFailed" if refused else "HoldingWithoutPlaceholders"
        announce(state, gang, roster.lead, action, note, now, warning=refused)
    holds: dict[str, dict[str, int]] = {}
    for (group, node), count in _vacant_seats(gang).items():
        holds.setdefault(group, {})[node] = count
    attempts.revise(gang, holds=holds)


def why_no_placeholders(sync: GangSync) -> str | None:
    """A placeholder with devices would have them prepared, and could not pass them on."""
    is_asking = sync.gang.seats or sync.gang.app in sync.state.backlog.asks
    if is_asking and any(each.vacancies and each.template.shape.devices for each in sync.slots):
        return "its missing members need devices"
    return None


def vacancies_are_secured(state: LeaderState, gang: Gang, roster: Roster) -> bool:
    if gang.attempt.holds is not None:
        record = attempts.recorded(gang, roster)
        held = (record.holds if record else None) or {}
        vacant = _vacant_seats(gang).items()
        return all(held.get(group, {}).get(node, 0) >= count for (group, node), count in vacant)
    return all(_is_held(state, gang, seat) for seat in gang.seats if seat.member is None)


def placeholder_writes(sync: GangSync) -> list[PodWrite]:
    state, gang, roster, now = sync.state, sync.gang, sync.roster, sync.now
    others = sync.peers.unseated_placeholders - gang.unseated_placeholders
    writes: list[PodWrite] = list(_nominations(state, gang))
    record, attempt = attempts.recorded(gang, roster), gang.attempt
    # What follows from an outcome, or from holds, waits until that is on a pod.
    unrecorded = attempt.phase.has_ended and not (record and record.outcome)
    if attempt.holds is not None:
        unrecorded = bool(attempt.holds) and not vacancies_are_secured(state, gang, roster)
    kept: set[str] = set()
    unseated = 0
    if attempt.holds is None:
        for each in sync.slots:
            signals = _signals_wanted(state, gang, roster, each, others + unseated, now)
            unseated += signals
            writes += _keep_or_create(state, gang, roster, each, signals, kept, now)
    sync.peers.unseated_placeholders = others + unseated
    gang.unseated_placeholders = unseated
    for pod in roster.placeholders:
        if pod.uid not in kept and not unrecorded:
            gang.leaving.setdefault(pod.uid, _cause_to_go(gang, roster))
        if pod.uid in gang.leaving and not pod.deleting:
            writes.append(DeletePlaceholder(pod, gang.leaving[pod.uid]))
    return writes


def _cause_to_go(gang: Gang, roster: Roster) -> str:
    if gang.attempt.phase.has_ended:
        return "expired"
    return "unneeded" if roster.lead else "orphaned"


def _vacant_seats(gang: Gang) -> Counter[tuple[str, str]]:
    return Counter((seat.group or "", seat.node) for seat in gang.seats if seat.member is None)


def _is_held(state: LeaderState, gang: Gang, seat: Seat) -> bool:
    pod = state.cache.pods.get(seat.placeholder or "")
    return (
        pod is not None
        and pod.node is not None
        and pod.live
        and pod.uid not in gang.leaving
        and not excess(seat.occupant.shape.requests, pod.shape.requests)
    )


def _nominations(state: LeaderState, gang: Gang) -> list[PatchPod]:
    """The swap: record the node on the member, and only then delete the placeholder."""
    writes = []
    for seat in gang.seats if gang.secured else ():
        if seat.member is not None and seat.placeholder is not None:
            member = state.cache.pods[seat.member]
            if member.nominated == seat.node and member.ours.attempt is not None:
                gang.leaving.setdefault(seat.placeholder, "swapped")
            else:
                record = {keys.ATTEMPT: gang.attempt.text}
                writes.append(PatchPod(member, record, {"nominatedNodeName": seat.node}))
    return writes


def _signals_wanted(
    state: LeaderState, gang: Gang, roster: Roster, slots: Slots, others: int, now: float
) -> int:
    """How many unbound placeholders should show autoscalers the members that are missing."""
    ask, name = state.backlog.asks.get(gang.app), slots.group.name
    missing = slots.vacancies - sum(s.group == name and s.member is None for s in gang.seats)
    unbound = sum(p.node is None and p.uid not in state.seats.of_pod for p in slots.placeholders)
    if (ask is not None and ask.wait is None) or (roster.lead is None and slots.owed):
        return min(missing, unbound)  # there is no verdict, so nothing changes
    if ask is None or ask.wait is None or ask.wait.reason != UNSCHEDULABLE:
        return 0
    limit = state.cache.tuning.max_unbound_placeholders
    if others + missing > limit and missing > unbound:
        note = (
            f"Autoscalers will not see {missing - unbound} missing members: the limit of {limit} "
            "unbound placeholders would be passed (RECONCILER_MAX_UNBOUND_PLACEHOLDERS)"
        )
        announce(state, gang, roster.lead, "PlaceholderLimitReached", note, now, warning=True)
        return unbound
    return missing


def _keep_or_create(
    state: LeaderState,
    gang: Gang,
    roster: Roster,
    slots: Slots,
    signals: int,
    kept: set[str],
    now: float,
) -> list[CreatePlaceholder]:
    seats = [seat for seat in gang.seats if seat.group == slots.group.name]
    swapping = any(seat.member for seat in gang.seats)
    ask, size = state.backlog.asks.get(gang.app), slots.size if slots.placeholders else ""
    for pod in slots.placeholders:
        seat = state.seats.of_pod.get(pod.uid)
        if pod.uid in gang.leaving or (seat is None and (pod.node or not signals)):
            continue
        if seat is not None and seat.member is not None:
            kept.add(pod.uid)
        elif _is_misshapen(pod, slots, size, swapping):
            gang.leaving[pod.uid] = "resized"
        else:
            kept.add(pod.uid)
            if seat is None:
                signals -= 1
                if ask is not None and ask.wait is not None:
                    state.reports.wait(pod.uid, ask.wait)
    wanted = signals + sum(seat.member is None and seat.placeholder is None for seat in seats)
    names = _names_to_create(state, gang, roster, slots, wanted)
    lead, tuning = roster.lead, state.cache.tuning
    if not wanted or lead is None:
        return []
    note = f"Creating placeholders for missing members, first {wanted} in group {slots.group.name}"
    announce(state, gang, lead, "CreatingPlaceholders", note, now)
    manifest = placeholder_manifest(tuning, gang, slots, lead, unseated=signals > 0)
    return [CreatePlaceholder(lead.namespace, name, manifest) for name in names]


def _names_to_create(
    state: LeaderState, gang: Gang, roster: Roster, slots: Slots, wanted: int
) -> list[str]:
    """Those that were ordered before come first: they may exist, though the watch has not said."""
    key = gang.attempt.number, slots.group.name
    if not (wanted or key in gang.ordered):
        return []
    present = {pod.name for pod in roster.placeholders}
    names = [name for name in gang.ordered.pop(key, ()) if name not in present]
    taken = present.union(names)
    fresh = (n for n in placeholder_names(state.cache.tuning, gang, slots) if n not in taken)
    names += islice(fresh, max(wanted - len(names), 0))
    if names:
        gang.ordered[key] = names
    return names[:wanted]


def _is_misshapen(pod: Pod, slots: Slots, size: str, swapping: bool) -> bool:
    """One that is too big is made again too, but not while members are waiting to bind."""
    if excess(slots.template.shape.requests, pod.shape.requests):
        return True
    asked = pod.ours.stands_for.size if pod.ours.stands_for else ""
    outdated = slots.sample is not None and asked not in ("", size)
    return outdated and (pod.node is None or not swapping)
