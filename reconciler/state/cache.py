"""What every replica knows: a function of the cluster's objects and the config in force.

Start-up, a relist and a watch event all go through the same `put` and `drop` methods. While this
replica leads, controllers subscribe to its changes, and the allocations that they grant count in
it.
"""

from collections import Counter
from collections.abc import Callable, Iterable

from reconciler.model import keys
from reconciler.model.batch_job import BatchJob, parse_job
from reconciler.model.budget import Budget, parse_budget
from reconciler.model.config.configmaps import Config
from reconciler.model.config.placement import NamespaceQuota, parse_namespace_quota
from reconciler.model.config.validate import DEFAULT_PARTITION
from reconciler.model.json import Json, read
from reconciler.model.models import named_by_model
from reconciler.model.node import Node, NodeRules, parse_node
from reconciler.model.pod import Pod, parse_pod
from reconciler.model.resource_quota import parse_resource_quota
from reconciler.model.resources import accumulate
from reconciler.model.selectors import matches, parse_selector_text
from reconciler.model.sources import job as job_source
from reconciler.model.sources.base import Ref
from reconciler.model.sources.catalog import APIS, read_object
from reconciler.model.topology_requests import NO_TOPOLOGY_REQUESTS
from reconciler.model.trust import (
    as_charged,
    as_its_creators,
    parse_daemon_set,
    says_it_is_resident,
)
from reconciler.model.tuning import Tuning
from reconciler.model.workloads.catalog import ADAPTERS, read_workload
from reconciler.state.applications import Application, Applications
from reconciler.state.autoscaler import Autoscaler
from reconciler.state.awaited import AwaitedPods
from reconciler.state.changes import Changes
from reconciler.state.daemons import Daemons
from reconciler.state.devices.catalog import Concerned, Devices
from reconciler.state.endings import Endings
from reconciler.state.gang_sources import GangSources, enrolment
from reconciler.state.jobs.job import Job
from reconciler.state.jobs.registry import Jobs
from reconciler.state.ledger import Entry, Ledger
from reconciler.state.namespaces import NamespaceUsage
from reconciler.state.nodes import NodeTable
from reconciler.state.run_times import RunTimes
from reconciler.state.signals import Signal
from reconciler.state.storage import Storage
from reconciler.state.timing import Timing
from reconciler.state.topology import Topology


class Cache:
    """The cluster's objects as the informers last showed them, with their indexes and usage."""

    def __init__(self, tuning: Tuning) -> None:
        self.tuning = self._from_environment = tuning
        self.config: Config | None = None  # None until there has been a valid one
        self.changes = Changes()
        self.now = 0.0  # for subscribers, which are not handed the time
        self.nodes = NodeTable(tuning.accelerators)
        self._pool = parse_selector_text(tuning.node_selector)
        self.topology = Topology(self.nodes)
        self.storage = Storage(self.nodes, lambda uid: self.changes.claims.emit(uid))
        self.devices = Devices(self.nodes, lambda: self.now)
        self.devices.on_unfinished = lambda survey: self.changes.long_survey.emit(survey)
        self.ledger = Ledger(self.nodes, self.topology, [self.storage], self.devices)
        self.ledger.on_change = self._ledger_changed
        self.run_times = RunTimes()
        self.pods: dict[str, Pod] = {}
        self.apps = Applications(DEFAULT_PARTITION)
        self.apps.unique_ids = tuning.unique_app_ids
        self.apps.on_account_left = lambda account: self.changes.account_left.emit(account)
        self.namespaces = NamespaceUsage()
        self.batch_jobs: dict[str, BatchJob] = {}  # by UID
        self.sources = GangSources(self.batch_jobs, self.apps.infers_gangs, self.namespaces)
        self._names = tuning.scheduler_names
        self.jobs = Jobs(self.apps, self._names)
        self.jobs.changed.subscribe(self._job_changed)
        self.jobs.pod_changed.subscribe(lambda *change: self.changes.job_pod.emit(*change))
        self.apps.batch_job_of = self.jobs.workloads.batch_job_of
        self.timing = Timing(self.jobs, self.batch_jobs, self.run_times, lambda: self.now)
        self.endings = Endings(self.ledger, self.nodes, self.timing.ending)
        self.budgets: dict[str, dict[str, Budget]] = {}  # by namespace and name
        self.namespace_meta: dict[str, Json] = {}  # labels, annotations and uid
        self.preemptible_classes: dict[str, bool] = {}  # PriorityClasses that say
        # For history and metrics. They run on every replica, after the change is in the cache.
        self.on_pod: Callable[[Pod | None, Pod | None, Application], None] = lambda *_: None
        self.pod_charged: Signal[[Pod | None, Pod | None, Application]] = Signal()
        self.on_node: Callable[[Node | None, Node | None], None] = lambda *_: None
        # Our pending pods, by how many of an accelerator they ask for and by its name.
        self.accelerators_wanted: dict[int, dict[str, int]] = {}
        # How many accelerators those ask for that select nodes, by their rules.
        self.accelerators_selected: Counter[NodeRules] = Counter()
        self.carried: set[str] = set()  # placeholders whose charge an allocation carries
        self._daemons = Daemons()
        self.awaited = AwaitedPods(self.nodes, tuning.trusts)
        self.awaited.on_change = self._nomination_changed
        self.nominated = self.awaited.nominated
        self.autoscaler = Autoscaler(tuning, lambda name: self.changes.autoscaler.emit(name))
        self._written_off: set[str] = set()

    def configure(self, config: Config) -> None:
        self.config, were_off = config, self.tuning.disable_gangs
        self.tuning = self._from_environment.with_service(
            config.service, config.partition.binpacking
        )
        self.nodes.set_weights(config.partition.weights)
        self.ledger.name_by_model(named_by_model(config.partition))
        self._rebuild_queues(reenrol=were_off != self.tuning.disable_gangs)

    def put_pod(self, obj: Json, now: float) -> None:
        old = self.pods.get(obj["metadata"]["uid"])
        if old is None or old.version != int(obj["metadata"]["resourceVersion"]):
            pod = read(parse_pod, obj, self.tuning.scheduler_name, now, old, self._names)
            self._set_pod(old, as_charged(self._enrolled(pod, old), old))
            if self.sources.referrers:
                self._announce(self.sources.refs_of(pod.uid))

    def drop_pod(self, uid: str) -> None:
        if uid in self.pods:
            self._announce(self.sources.refs_of(uid))
            self.sources.forget(uid)
            self._set_pod(self.pods[uid], None)

    def put_node(self, obj: Json, now: float) -> None:
        meta = obj["metadata"]
        if not matches(self._pool, meta.get("labels", {})):
            self.drop_node(meta["name"])
            return
        old = self.nodes.get(meta["name"])
        same_node = old is not None and old.uid == meta["uid"]
        node = read(parse_node, obj, old.seen if old and same_node else now)
        if node != old:
            self.nodes.put(node)
            restocked = self.devices.follow_node(node.name)
            self.ledger.set_model(node.name, node.labels.get(self.tuning.model_label) or None)
            for uid in self.awaited.headed_for(node.name):
                self.charge(self.pods[uid])
                self.awaited.review(self.pods[uid], now)
            self.changes.node.emit(node.name, not same_node)
            self.follow_devices(restocked)
            self.on_node(old, node)

    def drop_node(self, name: str) -> None:
        if old := self.nodes.get(name):
            self.nodes.drop(name)
            if name not in self.ledger.on_node:
                self.ledger.set_model(name, None)
            self.storage.node_gone()
            restocked = self.devices.follow_node(name)
            self.changes.node.emit(name, True)
            self.follow_devices(restocked)
            self.on_node(old, None)

    def put_namespace(self, obj: Json) -> None:
        meta = obj["metadata"]
        self.namespace_meta[meta["name"]] = {
            part: meta.get(part, {}) for part in ("labels", "annotations", "uid")
        }
        self.topology.set_namespace(meta["name"], meta.get("labels"))
        self.changes.namespace_labels.emit()
        quota = parse_namespace_quota(meta.get("annotations"))
        if quota != self.apps.namespace_quotas.get(meta["name"], NamespaceQuota()):
            self.apps.namespace_quotas[meta["name"]] = quota
            self.changes.namespace_quota.emit(meta["name"])
            if self.namespaces.pods(meta["name"]):
                self._rebuild_queues()
            else:
                self.apps.forget_placements()

    def drop_namespace(self, name: str) -> None:
        self.put_namespace({"metadata": {"name": name}})
        self.apps.namespace_quotas.pop(name, None)
        self.awaited.credit.forget(name)
        del self.namespace_meta[name]

    def put_priority_class(self, obj: Json) -> None:
        meta = obj["metadata"]
        self.drop_priority_class(meta["name"])
        self.sources.priorities[meta["name"]] = obj["value"]
        for ref, stored in self.sources.objects.items():
            if stored.demand.priority == meta["name"]:
                self._reenrol(self.sources.referrers.get(ref, ()))
        if (text := meta.get("annotations", {}).get(keys.ALLOW_PREEMPTION)) in ("true", "false"):
            self.preemptible_classes[meta["name"]] = text == "true"

    def drop_priority_class(self, name: str) -> None:
        self.preemptible_classes.pop(name, None)
        self.sources.priorities.pop(name, None)

    def put_resource_quota(self, obj: Json) -> None:
        quota = read(parse_resource_quota, obj)
        self.namespaces.put(quota)
        self.changes.namespace.emit(quota.namespace)

    def drop_resource_quota(self, namespace: str, name: str) -> None:
        self.namespaces.drop(namespace, name)
        self.changes.namespace.emit(namespace)

    def put_budget(self, obj: Json) -> None:
        meta, budget = obj["metadata"], read(parse_budget, obj)
        self.budgets.setdefault(meta["namespace"], {})[meta["name"]] = budget
        self.changes.protection.emit()

    def drop_budget(self, namespace: str, name: str) -> None:
        budgets = self.budgets.get(namespace, {})
        budgets.pop(name, None)
        if not budgets:
            self.budgets.pop(namespace, None)
        self.changes.protection.emit()

    def put_workload(self, kind: str, obj: Json) -> None:
        workload = read(read_workload, ADAPTERS[kind], obj)
        uids = self.jobs.put_workload(workload, self.now)
        self._reenrol(uids)
        for pod in [self.pods[uid] for uid in uids]:
            if pod.pending and self.apps.key_of(pod) != self.apps.of_pod[pod.uid].key:
                self._set_pod(pod, pod)

    def put_job(self, obj: Json) -> None:
        meta, job = obj["metadata"], read(parse_job, obj)
        if (old := self.batch_jobs.get(meta["uid"])) != job:
            self.batch_jobs[meta["uid"]] = job
            ref = Ref(job_source.KIND, meta["namespace"], meta["uid"])
            if job.topology_requests != (old.topology_requests if old else NO_TOPOLOGY_REQUESTS):
                self._note_topology_requests()
                self._reenrol(self.sources.referrers.get(ref, ()))
            self._resync(ref)
            self.changes.namespace.emit(meta["namespace"])

    def drop_job(self, uid: str) -> None:
        self.batch_jobs.pop(uid, None)

    def put_daemon_set(self, obj: Json) -> None:
        self._judge_again(self._daemons.put(obj["metadata"]["uid"], read(parse_daemon_set, obj)))

    def drop_daemon_set(self, uid: str) -> None:
        self._judge_again(self._daemons.put(uid, None))

    def put_source(self, kind: str, obj: Json) -> None:
        meta, stored = obj["metadata"], read(read_object, APIS[kind], obj)
        ref = Ref(kind, meta["namespace"], meta["name"])
        old, self.sources.objects[ref] = self.sources.objects.get(ref), stored
        if stored.demand.topology_requests:
            self._note_topology_requests()
        if old is None or (old.generation, old.demand) != (stored.generation, stored.demand):
            self._reenrol(self.sources.referrers.get(ref, ()))
            self._resync(ref)
        self._announce([ref])

    def drop_source(self, kind: str, namespace: str, name: str) -> None:
        self.sources.objects.pop(ref := Ref(kind, namespace, name), None)
        self._resync(ref)
        self._announce([ref])

    def follow_devices(self, concerned: Concerned) -> None:
        """Reshape the pods and emit the signals that a change to `devices` calls for."""
        changes = self.changes
        self._reshape(concerned.reshaped)
        for name in concerned.restocked:
            changes.node.emit(name, False)
        for name in sorted(concerned.replanned):
            changes.allocated_devices.emit(name)
        if concerned.claim:
            changes.device_claim.emit(concerned.claim)
        for node in concerned.freed:
            changes.devices.emit(node)
        if concerned.namespace:
            changes.namespace.emit(concerned.namespace)
        for uid in sorted(concerned.woken):
            changes.claims.emit(uid)

    def charge(self, pod: Pod) -> None:
        """Bring the pod's ledger entry up to date."""
        self.ledger.enter(pod.uid, self._entry(pod))

    def write_off(self, pod: Pod) -> None:
        """Stop charging quotas for a pod past its grace period. It still counts on its node."""
        self._written_off.add(pod.uid)
        self.charge(pod)

    def _entry(self, pod: Pod) -> Entry | None:
        if pod.terminal or pod.uid in self.carried:
            return None
        if pod.node is not None:
            # A placeholder that is slow to go must not keep its own member out of the queue.
            exempt = pod.deleting and (pod.is_placeholder or pod.uid in self._written_off)
            app = None if exempt else self.apps.of_pod.get(pod.uid)
            return Entry(pod.node, pod, pod.shape.requests, app, pod.deleting)
        node = self.awaited.node_of(pod) if pod.daemon_node else None
        return Entry(node, pod, pod.shape.requests) if node else None

    def _enrolled(self, pod: Pod, earlier: Pod | None) -> Pod:
        if pod.work and pod.owner and (creator := self.jobs.workloads.creator_of(pod)):
            pod = as_its_creators(pod, creator)
        if self.tuning.disable_gangs:
            self.sources.forget(pod.uid)
            return pod
        return self.sources.enrol(pod, earlier)

    def _reenrol(self, uids: Iterable[str]) -> None:
        """Work out these pods' gang, queue and priority again, since a source has changed."""
        for uid in [uid for uid in uids if not self.pods[uid].ours.relabelled]:
            old = self.pods[uid]
            new = self._enrolled(self.sources.written.get(uid, old), old)
            if enrolment(new) != enrolment(old) or new.ours.user_info != old.ours.user_info:
                self._set_pod(old, new)

    def _note_topology_requests(self) -> None:
        if not self.sources.topology_is_requested:
            self.sources.topology_is_requested = True
            self._reenrol(self.apps.of_pod)

    def _resync(self, ref: Ref) -> None:
        for app in dict.fromkeys(map(self.apps.of_pod.get, self.sources.referrers.get(ref, ()))):
            if app is not None:
                self.changes.app.emit(app, False)

    def _announce(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            self.changes.source.emit(ref)

    def _reshape(self, uids: Iterable[str]) -> None:
        for uid in uids:
            pod = self.pods[uid]
            if self.devices.charging.shape_for(pod) is not pod.shape:
                self._set_pod(pod, pod)

    def _judge_again(self, uids: Iterable[str]) -> None:
        for uid in uids:
            pod = self.pods[uid]
            if self._daemons.bears_out(pod) != pod.resident:
                self._set_pod(pod, pod)

    def _set_pod(self, old: Pod | None, new: Pod | None) -> None:
        self._replace_pod(old, new)
        while self.apps.misfiled:
            stray = self.pods[self.apps.misfiled.pop()]
            if self.apps.key_of(stray) != self.apps.of_pod[stray.uid].key:
                self._replace_pod(stray, stray)

    def _replace_pod(self, old: Pod | None, new: Pod | None) -> None:
        rivals: Iterable[str] = ()
        if (new and says_it_is_resident(new)) or (old and says_it_is_resident(old)):
            rivals = self._daemons.follow_pod(old, new)
            new = new and self._daemons.judged(new, self.tuning)
        if (new and new.devices) or (old and old.devices):
            others = self.devices.follow_pod(old, new)
            self._enter_pod(old, new and self.devices.charging.equip(new))
            self._reshape(sorted(others))
        else:
            self._enter_pod(old, new)
        self._judge_again(rivals)

    def _enter_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        left = self.apps.of_pod.get(pod.uid)
        self._index(old, new)
        if left and old and old.node and old.live and not (new and new.live):
            self.timing.learn(old, new, left)
        joined = None
        if new is not None and new.work is not None:
            joined = self.apps.file(new)
        elif left is not None:
            self.apps.unfile(pod.uid)
        apps = list(filter(None, (joined,) if joined is left else (joined, left)))
        moved = list(map(self.apps.settle, apps))
        if any(moved):
            self.endings.update(key for app in apps for key in app.pods)
        if apps:
            self.jobs.follow_pod(old, new, apps[0], self.now)
        if pod.work is not None:
            self.changes.pod.emit(old, new)
        self.ledger.enter(pod.uid, self._entry(new) if new else None)
        if old and new and old.node and old.own_limit != new.own_limit:
            self._limit_changed(new)
        for app, app_moved in zip(apps, moved, strict=True):
            self.apps.tidy(app)
            self.changes.app.emit(app, app_moved)
        if apps:
            self.on_pod(old, new, apps[0])
            self.pod_charged.emit(old, new, apps[0])
        if pod.namespace in self.namespaces.quotas and not (old and new and new.live):
            self.changes.namespace.emit(pod.namespace)

    def _job_changed(self, job: Job, has_new_terms: bool) -> None:
        if has_new_terms and job.running and (job.time_limit or job.extension):
            for pod in job.live_pods():
                if pod.node:
                    self._limit_changed(pod)
        self.changes.job.emit(job, has_new_terms)

    def _limit_changed(self, pod: Pod) -> None:
        self.endings.update([pod.uid])
        self.changes.limit.emit(pod)

    def _index(self, old: Pod | None, new: Pod | None) -> None:
        if (new and new.claims and new.work) or (old and old.claims and old.work):
            self.storage.follow_pod(old, new)
        self.namespaces.follow_pod(old, new)
        self._count_wanted(new, 1)
        self._count_wanted(old, -1)
        if new is not None:
            self.pods[new.uid] = new
        elif old is not None:
            del self.pods[old.uid]
            self._written_off.discard(old.uid)
        if (pod := new or old) and pod.work is None:
            self.awaited.follow_pod(old, new, self.now)
        if pod and keys.SCALE_UP in pod.labels:
            self.autoscaler.follow_pod(pod, exists=new is not None)

    def _nomination_changed(self, old: Pod | None, new: Pod | None) -> None:
        if pod := new or old:
            self.changes.nominated.emit(pod)

    def _count_wanted(self, pod: Pod | None, sign: int) -> None:
        if pod is None or not (pod.work and pod.pending):
            return
        for name in filter(self.nodes.is_accelerator, pod.shape.requests):
            size = pod.shape.requests[name]
            wanted = self.accelerators_wanted.setdefault(size, {})
            accumulate(wanted, {name: sign})
            if not wanted:
                del self.accelerators_wanted[size]
            if (rules := pod.shape.node_rules).selector or rules.required:
                self.accelerators_selected[rules] += sign * size
                if not self.accelerators_selected[rules]:
                    del self.accelerators_selected[rules]

    def _rebuild_queues(self, *, reenrol: bool = False) -> None:
        apps = self.apps
        ids_changed = apps.unique_ids != self.tuning.unique_app_ids
        apps.unique_ids = self.tuning.unique_app_ids
        apps.rebuild(self.config.partition if self.config else DEFAULT_PARTITION)
        inferred = self.sources.some_queue_infers
        self.sources.some_queue_infers = any(
            spec.properties.infer_gangs or (spec.template and spec.template.properties.infer_gangs)
            for spec in apps.tree.partition.queues.values()
        )
        if reenrol or inferred or self.sources.some_queue_infers:
            self._reenrol(apps.of_pod)
        # Which application a pod with no id belongs to depends on the config.
        for app in [app for app in apps if app.implicit or ids_changed]:
            uids = app.pods.keys() if ids_changed else app.pods.keys() - app.recorded.keys()
            for pod in [app.pods[uid] for uid in uids]:
                if apps.key_of(pod) != app.key:
                    self._set_pod(pod, pod)
        self.jobs.follow_config()
        self.endings.reset()
        self.changes.config.emit()

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        self.changes.ledger.emit(old, new)
        if old is not None and old.app is not None:
            self.apps.tidy(old.app)
