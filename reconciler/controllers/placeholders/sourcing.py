"""The declaration of a gang whose pods do not spell one out, or why there is none yet."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from reconciler.controllers.placeholders.readiness import GATHERING
from reconciler.controllers.placeholders.roster import count_by_group
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model.declaration import DEFAULT_TIMEOUT, MAX_GROUPS, Declaration, TaskGroup
from reconciler.model.pod import Pod
from reconciler.model.sizing import in_order, latest_revision, task_groups
from reconciler.model.sources import job
from reconciler.model.sources.base import GangDemand, Member
from reconciler.model.wait_reasons import INVALID_GANG, WAITING_FOR_GANG
from reconciler.state.reports import WaitReason

# For how long pods wait for the group that Volcano's controller makes for their owner: if it may
# not be running at all, and if it has made others.
_AUTOMATIC_GROUP_SECONDS, _BUSY_CONTROLLER_SECONDS = 2.0, 30.0


def declare(sync: GangSync, pods: list[Pod]) -> Declaration | WaitReason:
    """Return the declaration that these live members' sources give, or why there is none."""
    speaking = latest_revision(pods := in_order(pods))
    member = speaking[0].ours.member
    assert member is not None
    if fault := _fault_of_metadata(speaking, member):
        return _invalid(fault)
    demand = sync.state.cache.sources.demand_of(member)
    if demand is None and member.group and member.group.automatic:
        if _awaits_volcano(sync, pods):
            detail = f"{len(pods)} pod(s) wait for Volcano's controller to make their PodGroup"
            return WaitReason(WAITING_FOR_GANG, GATHERING, detail, warning=False)
        demand = GangDemand(quorum=1)
    if demand is None:
        detail = (
            f"{len(pods)} pod(s) wait for {_subject(member, pods[0])}, which does not exist in "
            f"namespace {pods[0].namespace}, or which the scheduler may not list"
        )
        return WaitReason(WAITING_FOR_GANG, "The gang's size is not known yet", detail)
    if demand.fault:
        return _invalid(f"{_subject(member, pods[0])}: {demand.fault}")
    if demand.roles and not any(role.count for role in demand.roles.values()):
        detail = f"{_subject(member, pods[0])} is suspended, has ended or is scaled to 0"
        return WaitReason(WAITING_FOR_GANG, "Its workload wants no pods", detail, warning=False)
    begun_with = _begun_with(sync)
    succeeded = count_by_group(pod for pod in sync.roster.ended if pod.phase == "Succeeded")
    groups = task_groups(demand, pods, Counter(succeeded), begun_with)
    if begun_with:
        settled = sync.gang.declaration is not None and Counter(sync.gang.attempt.used) >= Counter(
            begun_with
        )
        groups = {name: _capped(each, begun_with, settled) for name, each in groups.items()}
    own = next(filter(None, (pod.ours.declaration for pod in pods)), None)  # parameters alone
    declared = Declaration(
        groups=groups,
        style=own.style if own else None,
        timeout=own.timeout if own else DEFAULT_TIMEOUT,
        groups_text="",
        parameters_text=own.parameters_text if own else "",
        faults=(),
        warnings=demand.warnings,
        default_style="Wait",
    )
    if declared.size > (most := sync.state.cache.tuning.max_gang_members):
        return _invalid(
            f"it has {declared.size} members, and the limit is {most} (RECONCILER_MAX_GANG_MEMBERS)"
        )
    if declared.excess:
        return _invalid(declared.excess)
    if len(groups) > MAX_GROUPS:
        return _invalid(f"it has {len(groups)} roles, and the limit is {MAX_GROUPS}")
    return declared


def _awaits_volcano(sync: GangSync, pods: list[Pod]) -> bool:
    if sync.roster.running or sync.gang.declaration is not None:
        return False
    is_running = sync.state.cache.sources.has_automatic_groups
    patience = _BUSY_CONTROLLER_SECONDS if is_running else _AUTOMATIC_GROUP_SECONDS
    return sync.is_before(min(pod.seen for pod in pods) + patience)


def _fault_of_metadata(pods: Sequence[Pod], first: Member) -> str | None:
    for pod in pods:
        member = pod.ours.member
        if member and member.fault:
            return f"pod {pod.name}: {member.fault}"
        if member and member.minimum != first.minimum:
            return (
                f"its members disagree on the minimum: pod {pods[0].name} says "
                f"{first.minimum or 'all'}, and pod {pod.name} says {member.minimum or 'all'}"
            )
    return None


def _invalid(cause: str) -> WaitReason:
    return WaitReason(INVALID_GANG, "The gang is invalid, so 0 members start", cause, exact=True)


def _subject(member: Member, pod: Pod) -> str:
    source = member.group or member.workload
    assert source is not None
    assert source.ref is not None
    name = pod.owner.name if pod.owner and source.ref.kind == job.KIND else source.ref.name
    return f"{source.ref.kind} {name[:253]}"


def _begun_with(sync: GangSync) -> Mapping[str, int]:
    """Return the size with which each group began, if the gang runs."""
    if not sync.roster.running:
        return {}
    if sync.gang.declaration is not None and sync.has_started:
        return {name: group.min_members for name, group in sync.gang.declaration.groups.items()}
    record = sync.roster.record
    return Counter(record.used) | Counter(record.promised) if record else {}


def _capped(group: TaskGroup, begun_with: Mapping[str, int], settled: bool) -> TaskGroup:
    """Return the group, no larger than it began. New members would pass all work that waits."""
    most = begun_with.get(group.name, 0)
    awaited = min(group.awaited, most)
    count = awaited + group.min_members - group.awaited
    return replace(group, awaited=awaited, min_members=min(count, most) if settled else count)
