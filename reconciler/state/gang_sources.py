"""Which gang each pod's labels and annotations put it in, and what those gangs need."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from msgspec import structs

from reconciler.model import keys
from reconciler.model.batch_job import BatchJob
from reconciler.model.consent import read_consent
from reconciler.model.pod import Pod
from reconciler.model.sizing import least_of
from reconciler.model.sources import catalog, job, leader_worker_set, ray, volcano
from reconciler.model.sources.base import (
    MEMBERS,
    GangDemand,
    Member,
    Membership,
    PodMeta,
    Ref,
    Role,
    Stored,
    part_name,
)
from reconciler.model.topology_requests import (
    TopologyRequests,
    read_topology_requests,
    without_kueues,
)
from reconciler.state.namespaces import NamespaceUsage

_HIGHEST_USER_PRIORITY = 1_000_000_000  # those above are the system's
_NOTHING = GangDemand()


class GangSources:
    """The pod groups and workloads that declare gangs, and the pods that refer to them."""

    def __init__(
        self, jobs: dict[str, BatchJob], infers: Callable[[Pod], bool], namespaces: NamespaceUsage
    ) -> None:
        self.objects: dict[Ref, Stored] = {}
        self.priorities: dict[str, int] = {}  # by PriorityClass
        self.referrers: dict[Ref, dict[str, None]] = {}  # pods' UIDs
        self.written: dict[str, Pod] = {}  # pods as they were before `enrol` changed them
        self.some_queue_infers = False
        # A workload or pod group has asked for a topology.
        self.topology_is_requested = False
        self._refs: dict[str, list[Ref]] = {}
        self._jobs, self._infers, self._namespaces = jobs, infers, namespaces

    def enrol(self, pod: Pod, earlier: Pod | None) -> Pod:
        """Return the pod with its gang's id, role, queue and priority, as if it had named them."""
        if self.written:
            self.forget(pod.uid)
        work = pod.work
        any_pod_may_join = self.some_queue_infers or self.topology_is_requested
        if work is None or not (
            work.annotations or any_pod_may_join or not catalog.LABELS.isdisjoint(pod.labels)
        ):
            return pod
        if work.stands_for:
            return pod
        meta, declared = _meta_of(pod), work.declaration
        is_declared = work.group or (declared and (declared.groups or declared.faults))
        groups = [] if is_declared else self._groups_of(meta)
        workload = self._workload_of(meta)
        refs = [ref for source in groups for ref in (source.ref, source.other_ref)]
        self._note(pod, [*refs, *self._lineage(workload), ray.job_of_submitter(meta)])
        pod = self._with_what_it_inherits(pod, groups, workload)
        member = None if is_declared else self._membership(pod, groups, workload)
        if member is None:
            alone, meta = not pod.has_gang_metadata, _meta_of(pod)
            notes = catalog.ignored(meta) if is_declared else catalog.unheeded(meta, alone=alone)
            return _changed(pod, unheeded=notes)
        return self._place(pod, member, earlier)

    def forget(self, uid: str) -> None:
        self.written.pop(uid, None)
        for ref in self._refs.pop(uid, ()):
            del self.referrers[ref][uid]
            if not self.referrers[ref]:
                del self.referrers[ref]

    def refs_of(self, uid: str) -> Iterable[Ref]:
        return self._refs.get(uid, ())

    def demand_of(self, member: Member) -> GangDemand | None:
        """Return what the member's gang needs, or None while the object that says so is missing."""
        workload = self._workload(member)
        if member.group is None:
            if not member.minimum:
                return workload
            group: GangDemand | None = GangDemand(quorum=member.minimum)
        elif member.group.ref is None:
            group = GangDemand(quorum=member.minimum, warnings=member.group.warnings)
        else:
            group = self._find(member.group)
        if group is None or group.fault or workload is None:
            return group
        if _is_staged(workload):
            # Only the workload knows what its later pods will ask for. A LeaderWorkerSet's group
            # may count the leader alone.
            is_whole = member.group and member.workload and member.workload.minimum
            quorum = None if is_whole else group.quorum
            return replace(
                group, roles=workload.roles, quorum=quorum, minimums={}, pooled=False, resources={}
            )
        if not group.minimums and (least := least_of(workload.roles, group.quorum or 0)):
            return replace(group, minimums=least, pooled=True)
        return group

    def topology_requests_of(self, pod: Pod) -> Iterator[TopologyRequests]:
        """Yield the topology requests of the pod's group and of its workload."""
        meta = _meta_of(pod)
        refs = [each.ref for each in self._groups_of(meta)]
        for ref in (*refs, *self._lineage(self._workload_of(meta))):
            yield from (self._at(ref) or _NOTHING).topology_requests

    @property
    def has_automatic_groups(self) -> bool:
        """Return whether Volcano's controller has made groups for pods that name none."""
        kind, prefix = volcano.API.kind, volcano.AUTOMATIC
        return any(ref.kind == kind and ref.name.startswith(prefix) for ref in self.objects)

    def _groups_of(self, pod: PodMeta) -> list[Membership]:
        """Return the pod's groups. One that may be in two APIs refers to the one that has it."""

        def resolved(source: Membership) -> Membership:
            refs = (source.ref, source.other_ref) if source.other_ref else ()
            found = next(filter(self.objects.__contains__, refs), None)
            return source._replace(ref=found, other_ref=None) if found else source

        return list(map(resolved, catalog.group_memberships(pod)))

    def _workload_of(self, pod: PodMeta) -> Membership | None:
        if (ray_job := self._at(ray.job_of_submitter(pod))) and ray_job.child:
            return ray.submitter_in(ray_job.child)
        return catalog.workload_membership(pod)

    def _lineage(self, workload: Membership | None) -> list[Ref]:
        """Return the workload, and the one that it was made for."""
        if workload is None or workload.ref is None:
            return []
        stored = self.objects.get(workload.ref)
        return list(filter(None, (workload.ref, stored.demand.parent if stored else None)))

    def _with_what_it_inherits(
        self, pod: Pod, groups: list[Membership], workload: Membership | None
    ) -> Pod:
        """Return the pod with what its workloads, groups and other schedulers' keys say for it."""
        work, meta = pod.ours, _meta_of(pod)
        stored = filter(None, map(self.objects.get, self._lineage(workload)))
        workloads = [each.demand for each in stored]
        annotations, given = work.annotations, _annotations_of(workloads)
        if ray_job := self._at(ray.job_of_submitter(meta)):
            inherited = next((role.gang_annotation for role in ray_job.roles.values()), None)
            given |= {keys.GANG: inherited} if inherited else {}
        if given := {key: text for key, text in given.items() if not meta.says(key)}:
            annotations = {**annotations, **given}
        if pod.owner and pod.owner.kind == "ReplicaSet" and not groups:
            annotations = without_kueues(annotations)  # Kueue places each replica by itself
        said = [*filter(None, map(self._find, groups)), *workloads]
        queues = (work.queue, volcano.queue_of(meta), *(each.queue for each in said))
        opted_out = meta.says(volcano.PREEMPTABLE) == "false"
        return _changed(
            structs.replace(pod, priority=self._priority(pod, said)),
            annotations=annotations,
            queue=next(filter(None, queues), None),
            gang_style=work.gang_style or given.get(keys.GANG_STYLE),
            opportunistic=work.opportunistic or given.get(keys.OPPORTUNISTIC, "").lower() == "true",
            consent=work.consent or read_consent(given.get(keys.MOVABLE)),
            held=work.held or given.get(keys.HOLD, "").lower() == "true",
            may_preempt=work.may_preempt and all(each.preempts for each in said),
            preemptible=False if work.preemptible is None and opted_out else work.preemptible,
        )

    def _priority(self, pod: Pod, said: list[GangDemand]) -> int:
        given = next((each.priority for each in said if each.priority is not None), None)
        given = self.priorities.get(given) if isinstance(given, str) else given
        if given is None or given > _HIGHEST_USER_PRIORITY or pod.priority_class:
            return pod.priority
        # Such a quota sees only the pod's own class, which the group's must not outdo.
        is_rationed = self._namespaces.rations_priority(pod.namespace)
        return min(given, pod.priority) if is_rationed else given

    def _membership(
        self, pod: Pod, groups: list[Membership], workload: Membership | None
    ) -> Member | None:
        meta, app_id = _meta_of(pod), pod.ours.app_id
        group = next(filter(self._may_be_a_gang, groups), None)
        infer = self._requests_a_topology(pod, workload) or (
            self.some_queue_infers and self._infers(pod)
        )
        if group and (group.automatic or (meta.says(keys.GANG) and self._is_of_one(group))):
            # Such a group must not cancel a gang that somebody has asked for.
            own = catalog.membership(meta, None, workload, app_id, infer)
            if own and (group.automatic or not own.fault):
                return own
        return catalog.membership(meta, group, workload, app_id, infer)

    def _may_be_a_gang(self, group: Membership) -> bool:
        """Return whether a pod group may be a gang.

        Volcano's controller makes a group of one for every owner, gang or not.
        """
        if (demand := self._find(group)) is None:
            return True
        return demand.is_gang and not (group.automatic and self._is_of_one(group))

    def _is_of_one(self, group: Membership) -> bool:
        demand = self._find(group)
        return bool(
            demand
            and demand.quorum in (0, 1)
            and not (demand.indivisible or demand.topology_requests)
        )

    def _requests_a_topology(self, pod: Pod, workload: Membership | None) -> bool:
        """Return whether the pod or its workload requests a topology.

        That makes a workload a gang, since its first pod alone could pick too small a domain.
        """
        own = read_topology_requests(pod.ours.annotations)
        refs = self._lineage(workload) if self.topology_is_requested else ()
        return bool(
            own.requests
            or own.fault
            or any((self._at(r) or _NOTHING).topology_requests for r in refs)
        )

    def _find(self, source: Membership | None) -> GangDemand | None:
        return self._at(source.ref) if source else None

    def _at(self, ref: Ref | None) -> GangDemand | None:
        if ref is None:
            return None
        if ref.kind == job.KIND:
            found = self._jobs.get(ref.name)
            return job.demand_of(found) if found else None
        stored = self.objects.get(ref)
        return stored.demand if stored else None

    def _workload(self, member: Member) -> GangDemand | None:
        """Return the demand of the member's workload, with only the roles in the member's gang."""
        source, demand = member.workload, self._find(member.workload)
        if source and source.minimum:
            demand = leader_worker_set.sized(demand, source.minimum, source.subgroups)
        if source is None or demand is None:
            return demand
        parent, roles = self._at(demand.parent) or _NOTHING, demand.roles
        # A pod group or a number says itself how much more is to be allocated.
        if parent.child == source.ref and not (member.group or member.minimum):
            roles = {**roles, **parent.roles}
        if (own := roles.get(_role_in(source, demand))) is None:
            return demand
        by_annotation = (
            member.opted_in
            and own.gang_annotation
            and keys.GANG not in _annotations_of([demand, parent])
        )

        def takes_part(role: Role) -> bool:
            declines = role.gang_annotation == "false" and member.group is None
            return (
                role.stage == own.stage
                and not declines
                and bool(role.gang_annotation or not by_annotation)
            )

        roles = {name: r if takes_part(r) else replace(r, count=0) for name, r in roles.items()}
        return replace(demand, roles=roles)

    def _place(self, pod: Pod, member: Member, earlier: Pod | None) -> Pod:
        source, demand = member.group or member.workload, self.demand_of(member)
        assert source is not None
        meta, was = _meta_of(pod), earlier.work if earlier else None
        if demand is None and earlier and was and was.member and was.member[:5] == member[:5]:
            # The loss of its group changes nothing for a pod.
            pod = structs.replace(pod, priority=earlier.priority)
            return _changed(
                pod, app_id=was.app_id, group=was.group, queue=was.queue, member=was.member
            )
        demand, gang, role = demand or _NOTHING, source.gang, MEMBERS
        if member.workload and demand.roles:
            role = _role_in(member.workload, demand)
            if role in demand.roles and (stage := demand.roles[role].stage):
                gang += f"-{stage}"
        else:
            roles = (each.role for each in (source, member.workload) if each)
            role = next(filter(demand.minimums.__contains__, roles), MEMBERS)
        is_one = (demand.quorum or 0) <= 1
        if source.automatic and not is_one and (deployment := meta.deployment):
            # A rollout makes only a few new pods at a time, so they replace members.
            gang = f"{deployment}.deployment"
        is_no_gang = source.automatic and is_one
        return _changed(
            pod,
            app_id=gang,
            group=MEMBERS if demand.pooled else role,
            member=member._replace(role=role, indivisible=demand.indivisible),
            gang_style="rigid" if demand.indivisible else pod.ours.gang_style,
            unheeded=catalog.unheeded(meta, alone=False) if is_no_gang else catalog.ignored(meta),
        )

    def _note(self, pod: Pod, refs: Iterable[Ref | None]) -> None:
        self.written[pod.uid] = pod
        self._refs[pod.uid] = list(dict.fromkeys(filter(None, refs)))
        for ref in self._refs[pod.uid]:
            self.referrers.setdefault(ref, {})[pod.uid] = None


def enrolment(pod: Pod) -> object:
    """Return all that `enrol` may have changed, to compare."""
    work = pod.ours
    gang = work.app_id, work.group, work.member, work.annotations, work.unheeded
    return *gang, work.queue, pod.priority, work.may_preempt


def _meta_of(pod: Pod) -> PodMeta:
    return PodMeta(pod.namespace, pod.labels, pod.ours.annotations, pod.owner)


def _changed(pod: Pod, **fields: object) -> Pod:
    return structs.replace(pod, work=structs.replace(pod.ours, **fields))


def _annotations_of(workloads: list[GangDemand]) -> dict[str, str]:
    """Return the workloads' labels and annotations. The workload nearest to the pods wins."""
    return {key: text for each in reversed(workloads) for key, text in each.annotations.items()}


def _role_in(source: Membership, demand: GangDemand) -> str:
    part = part_name(source.role, source.part or 0)
    return part if part in demand.roles else source.role


def _is_staged(workload: GangDemand) -> bool:
    return any(role.later or role.stage for role in workload.roles.values())
