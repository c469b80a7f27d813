"""Which gang each pod is in by its marks, and the objects that say what those gangs need."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from msgspec import structs

from reconciler.model.job import Job
from reconciler.model.pod import Pod
from reconciler.model.sources import catalog, job, leader_worker_set
from reconciler.model.sources.base import MEMBERS, Demand, Mark, Marked, Member, Ref, Stored
from reconciler.model.wishes import Wishes, read_wishes
from reconciler.state.namespaces import NamespaceUsage

_HIGHEST_USER_PRIORITY = 1_000_000_000  # those above are the system's


class GangSources:
    def __init__(
        self, jobs: dict[str, Job], infers: Callable[[Pod], bool], namespaces: NamespaceUsage
    ) -> None:
        self.objects: dict[Ref, Stored] = {}
        self.priorities: dict[str, int] = {}  # by PriorityClass
        self.referrers: dict[Ref, dict[str, None]] = {}  # pods' UIDs
        self.written: dict[str, Pod] = {}  # pods as they were before `enrol` changed them
        self.some_queue_infers = False
        self.some_object_wishes = False  # a workload or pod group has asked for a topology
        self._refs: dict[str, list[Ref]] = {}
        self._jobs, self._infers, self._namespaces = jobs, infers, namespaces

    def enrol(self, pod: Pod, earlier: Pod | None) -> Pod:
        """The pod with its gang's id, role, queue and priority, as if it had named them itself."""
        if self.written:
            self.forget(pod.uid)
        work = pod.work
        unmarked_too = self.some_queue_infers or self.some_object_wishes
        if work is None or not (
            work.marks or unmarked_too or not catalog.KEYS.isdisjoint(pod.labels)
        ):
            return pod
        declared = work.declaration
        if work.group or work.stands_for or (declared and (declared.groups or declared.faults)):
            return pod
        marked = Marked(pod.namespace, pod.labels, work.marks, pod.owner)
        groups = list(catalog.group_marks(marked))
        group = next((each for each in groups if (self._find(each) or Demand()).is_gang), None)
        workload = catalog.workload_mark(marked)
        infer = self._wishes_a_topology(pod, workload) or (
            self.some_queue_infers and self._infers(pod)
        )
        member = catalog.membership(marked, group, workload, work.app_id, infer)
        marks = (*groups, workload if member or self.some_object_wishes else None)
        self._note(pod, [mark.ref for mark in marks if mark and mark.ref])
        if member is None:
            return structs.replace(
                pod,
                work=structs.replace(
                    work, unheeded=catalog.unheeded(marked, alone=not pod.has_gang_marks)
                ),
            )
        return self._place(pod, member, earlier)

    def forget(self, uid: str) -> None:
        self.written.pop(uid, None)
        for ref in self._refs.pop(uid, ()):
            del self.referrers[ref][uid]
            if not self.referrers[ref]:
                del self.referrers[ref]

    def refs_of(self, uid: str) -> Iterable[Ref]:
        return self._refs.get(uid, ())

    def demand_of(self, member: Member) -> Demand | None:
        """None while the object that has to say is missing."""
        group, workload = self._find(member.group), self._workload(member)
        if member.group is None:
            if member.minimum:
                return Demand(
                    workload.roles if workload and _is_staged(workload) else {}, member.minimum
                )
            return workload
        if member.group.ref is None:
            group = Demand(quorum=member.minimum, warnings=member.group.warnings)
        if group and not group.fault and workload and _is_staged(workload):
            # Only the workload knows what its later pods will ask for. A LeaderWorkerSet's group
            # may count the leader alone.
            quorum = None if member.workload and member.workload.minimum else group.quorum
            return replace(group, roles=workload.roles, quorum=quorum, minimums={}, resources={})
        return group

    def wishes_of(self, pod: Pod) -> Iterator[Wishes]:
        """Those of its pod group and its workload."""
        marked = Marked(pod.namespace, pod.labels, pod.ours.marks, pod.owner)
        for mark in (*catalog.group_marks(marked), catalog.workload_mark(marked)):
            yield from (self._find(mark) or Demand()).wishes

    def _wishes_a_topology(self, pod: Pod, workload: Mark | None) -> bool:
        """That makes a workload a gang: its first pod alone could pick too small a domain."""
        own = read_wishes(pod.ours.marks)
        demand = self._find(workload) if self.some_object_wishes else None
        return bool(own.wishes or own.fault or (demand and demand.wishes))

    def _find(self, mark: Mark | None) -> Demand | None:
        if mark is None or mark.ref is None:
            return None
        if mark.ref.kind == job.KIND:
            found = self._jobs.get(mark.ref.name)
            return job.demand_of(found) if found else None
        stored = self.objects.get(mark.ref)
        return stored.demand if stored else None

    def _workload(self, member: Member) -> Demand | None:
        """With only the roles that are in this member's gang."""
        mark, demand = member.workload, self._find(member.workload)
        if mark and mark.minimum:
            demand = leader_worker_set.sized(demand, mark.minimum)
        if mark is None or demand is None or (own := demand.roles.get(mark.role)) is None:
            return demand
        by_mark = member.opted_in and own.marked
        roles = {
            name: role
            if role.stage == own.stage and (role.marked or not by_mark)
            else replace(role, count=0)
            for name, role in demand.roles.items()
        }
        return replace(demand, roles=roles)

    def _place(self, pod: Pod, member: Member, earlier: Pod | None) -> Pod:
        work, mark, demand = pod.ours, member.group or member.workload, self.demand_of(member)
        assert mark is not None
        gang, role, queue, priority = mark.gang, MEMBERS, work.queue, pod.priority
        if demand is None:
            if earlier and earlier.work and earlier.work.member == member:
                # The loss of its group changes nothing for a pod.
                was = earlier.work
                gang, role, queue, priority = (
                    was.app_id or gang,
                    was.group or role,
                    was.queue,
                    earlier.priority,
                )
        else:
            if member.workload and demand.roles:
                role = member.workload.role
                if role in demand.roles and (stage := demand.roles[role].stage):
                    gang += f"-{stage}"
            elif mark.role in demand.minimums:
                role = mark.role
            queue = queue or demand.queue
            given = demand.priority
            given = self.priorities.get(given) if isinstance(given, str) else given
            if given is not None and given <= _HIGHEST_USER_PRIORITY and not pod.priority_class:
                # Such a quota sees only the pod's own class, which the group's must not outdo.
                is_rationed = self._namespaces.rations_priority(pod.namespace)
                priority = min(given, priority) if is_rationed else given
        work = structs.replace(work, app_id=gang, group=role, queue=queue, member=member)
        return structs.replace(pod, priority=priority, work=work)

    def _note(self, pod: Pod, refs: list[Ref]) -> None:
        self.written[pod.uid], self._refs[pod.uid] = pod, list(dict.fromkeys(refs))
        for ref in refs:
            self.referrers.setdefault(ref, {})[pod.uid] = None


def _is_staged(workload: Demand) -> bool:
    return any(role.later or role.stage for role in workload.roles.values())
