"""A copy of a live cluster, which can be changed and run forward."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from reconciler.engine.kind_groups import AUTOSCALER_KINDS
from reconciler.kube.kinds import CONFIG_MAPS, Kind
from reconciler.model import keys
from reconciler.model.accounts import AccountsState
from reconciler.model.config.calendar import KEY as CALENDAR_KEY
from reconciler.model.config.configmaps import OVERRIDES_NAME
from reconciler.model.config.service import POLICY_GROUP
from reconciler.model.json import Json
from reconciler.model.meta import parse_time
from reconciler.model.records import RunTimeHistory
from reconciler.model.selectors import matches, parse_selector_text
from reconciler.model.trust import says_it_is_resident
from reconciler.model.tuning import Tuning
from reconciler.model.wait_reasons import APPLICATION_REJECTED, STRANDED
from reconciler.policy.webhooks.review import Caller
from reconciler.policy.webhooks.routing import Routing
from reconciler.policy.webhooks.rules import Rules
from reconciler.sandbox.nodes import HOSTNAME
from reconciler.sandbox.objects import Change, labels_of, name_of, uid_of, version_of
from reconciler.simulation import workloads
from reconciler.simulation.jobs import BadInput
from reconciler.simulation.running import Simulator
from reconciler.simulation.store import Key, has_ended, kind_of, merged
from reconciler.state.run_times import RunTimes

_QUIET_SECONDS = 1000
_LATENESS = 0.05
_CORDON = "node.kubernetes.io/unschedulable"


def listed_kinds() -> list[Kind]:
    """Return the kinds that the engine watches, except ConfigMaps and the autoscaler's kinds."""
    simulator = Simulator(Tuning())
    simulator.start()
    return [
        kind for kind in simulator.engine.informers if kind not in (CONFIG_MAPS, *AUTOSCALER_KINDS)
    ]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A live cluster at one moment, as the API server and the scheduler report it."""

    now: float
    objects: Sequence[Json]
    config: dict[str, str]  # the data of the ConfigMaps in force
    tuning: Tuning = field(default_factory=Tuning)
    caller: Caller | None = None  # whom the webhook would see, if there is one
    route_all: bool = False
    run_times: RunTimeHistory = field(default_factory=RunTimeHistory)
    past_usage: AccountsState | None = None
    topped: dict[str, float] = field(default_factory=dict)
    # Namespaces that only stand in for those which the user may not see, each with its queue.
    stand_ins: dict[str, str | None] = field(default_factory=dict)


@dataclass(slots=True)
class Fate:
    """What becomes of a pod and of its replacements. Times are seconds from the snapshot."""

    queue: str | None = None
    start: float | None = None  # unless it is running already
    node: str | None = None
    lost: str | None = None  # `preempted`, `relocated` or `evicted`, with its node
    lost_at: float | None = None
    rejected: str | None = None  # why, here and in the next two
    failed: str | None = None
    waiting: str | None = None
    stranded: bool = False  # it was accepted, and waits because no queue takes it now


class Future:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self.simulator = snapshot, Simulator(snapshot.tuning, snapshot.now)
        self._store, self._clock = self.simulator.store, self.simulator.clock
        self._fates: dict[Key, Fate] = {}
        self._bound: set[str] = set()  # UIDs of the pods that would be missed
        self._last_change = snapshot.now
        self._config = self._store.create(
            {"kind": "ConfigMap", "metadata": {"name": OVERRIDES_NAME}, "data": snapshot.config}
        )
        # The store numbers its own versions from 1, and they must come after these.
        newest = max(map(version_of, snapshot.objects), default=0)
        for obj in snapshot.objects:
            meta = obj["metadata"] | {"resourceVersion": str(version_of(obj) - newest - 1)}
            stored = obj | {"metadata": meta}
            self._store.objects[kind_of(obj)][self._store.key(obj)] = stored
            self._store.changed.emit(kind_of(obj), "put", stored)  # for Kubernetes' controllers
        self.simulator.start()
        self.cache = self.simulator.engine.cache
        if snapshot.stand_ins and self.cache.config:
            self.cache.apps.pinned = {name: q for name, q in snapshot.stand_ins.items() if q}
            self.cache.configure(self.cache.config)  # which places every pod again
        # This one learns nothing more, so that a pod runs for as long in each future.
        self._run_times = RunTimes()
        for each in (self._run_times, self.cache.run_times):
            each.restore(snapshot.run_times)
        self.cache.apps.topped = snapshot.topped
        if snapshot.past_usage:
            self.cache.apps.shares.restore(snapshot.past_usage)
        for pod in self._store.objects["Pod"].values():
            self._adopt(pod)
        self._store.changed.subscribe(self._follow)
        self.simulator.lead()

    def configure(self, queues: str) -> None:
        key = f"{self._snapshot.config.get(POLICY_GROUP, '').strip() or 'queues'}.yaml"
        self._store.patch(self._config, {"data": {key: queues}})

    def set_calendar(self, calendar: str) -> None:
        self._store.patch(self._config, {"data": {CALENDAR_KEY: calendar}})

    def make_all_movable(self) -> None:
        """Have every pod of ours consent to moves that does not say otherwise."""
        for pod in list(self._store.objects["Pod"].values()):
            known = self.cache.pods.get(uid_of(pod))
            if known and known.work and known.live and known.work.consent is None:
                self._store.patch(pod, {"metadata": {"annotations": {keys.MOVABLE: "true"}}})

    def add_nodes(self, like: str, number: int) -> None:
        """Add copies of a node, with its CSI drivers, devices, DaemonSet and static pods."""
        if (model := self._store.objects["Node"].get((None, like))) is None:
            raise BadInput(f"--add-nodes: there is no node {like} to copy")
        taints = [each for each in model["spec"].get("taints", ()) if each["key"] != _CORDON]
        drivers = [
            each for each in self._store.objects["CSINode"].values() if name_of(each) == like
        ]
        slices = self._store.objects["ResourceSlice"].values()
        devices = [each for each in slices if each["spec"].get("nodeName") == like]
        residents = [
            pod
            for pod in self._pods_on({like})
            if says_it_is_resident(self.cache.pods[uid_of(pod)])
        ]
        names = (f"{like}-new-{each}" for each in count(1))
        for _ in range(number):
            name = next(each for each in names if (None, each) not in self._store.objects["Node"])
            meta = {"name": name, "labels": {HOSTNAME: name}}
            spec: Json = {"unschedulable": None, "taints": taints}
            self._store.create(merged(model, {"metadata": meta, "spec": spec}))
            for each in drivers:
                self._store.create(merged(each, {"metadata": {"name": name}}))
            for each in devices:
                meta = {"name": f"{name_of(each)}-{name}"}
                spec = {
                    "nodeName": name,
                    "pool": {"name": f"{each['spec']['pool']['name']}-{name}"},
                }
                self._store.create(merged(each, {"metadata": meta, "spec": spec}))
            for pod in residents:
                meta = {"name": f"{name_of(pod)}-{name}"}
                self._store.create(merged(pod, {"metadata": meta, "spec": {"nodeName": name}}))

    def remove_nodes(self, selector: str) -> None:
        try:
            rules = parse_selector_text(selector)
        except ValueError as error:
            raise BadInput(f"--without-nodes: {error}") from error
        gone = [n for n in self._store.objects["Node"].values() if matches(rules, labels_of(n))]
        if not (gone and rules):
            raise BadInput(f"--without-nodes: no node has the labels {selector!r}")
        for obj in (*gone, *self._pods_on(set(map(name_of, gone)))):
            self._store.delete(obj)

    def apply(self, objects: Iterable[Json]) -> None:
        for obj in objects:
            workloads.apply(self._store, obj, self._admit)

    @property
    def next_moment(self) -> float:
        """The time to which the clock moves next.

        The longer no pod has moved, the later retries may be, so that days pass quickly.
        """
        now, deadline = self._clock.now, self.simulator.next_deadline
        if (quiet := now - self._last_change) > _QUIET_SECONDS:
            deadline = max(deadline, now + quiet * _LATENESS)
        return min(deadline, self._clock.next_deadline)

    def move_on(self) -> None:
        self.simulator.move_to(self.next_moment)

    def fates(self) -> dict[Key, Fate]:
        for pod in self.cache.pods.values():
            fate = self._fates.get((pod.namespace, pod.name))
            if fate is None or not pod.pending:
                continue
            state = self.simulator.state
            gang = state.backlog.asks.get(self.cache.apps.of_pod.get(pod.uid) or pod.uid)
            wait = state.reports.waits.get(pod.uid) or (gang.wait if gang else None)
            if wait and wait.reason == APPLICATION_REJECTED:
                fate.rejected = wait.detail
                continue
            fate.stranded = wait is not None and wait.reason == STRANDED
            self._note_queue(fate, pod.uid)
            why = wait.message if wait else "It is in line"
            fate.waiting = why if pod.work else "It is another scheduler's"
        return self._fates

    def _admit(self, pod: Json) -> Json:
        snapshot, cache, namespace = self._snapshot, self.cache, pod["metadata"]["namespace"]
        if (home := self._store.objects["Namespace"].get((None, namespace))) is None:
            raise ValueError(f"there is no namespace {namespace}")
        if snapshot.caller is None or cache.config is None:
            return pod
        annotations = home["metadata"].get("annotations", {})
        trusted = cache.tuning.trusts(namespace)
        routing = Routing(namespace, annotations, cache.config.service, snapshot.route_all, trusted)
        rules = Rules(cache.tuning, routing, "", cache.preemptible_classes)
        return workloads.as_the_webhook_would(pod, snapshot.caller, rules)

    def _pods_on(self, nodes: set[str]) -> list[Json]:
        pods = self._store.objects["Pod"].values()
        return [
            pod
            for pod in pods
            if pod["spec"].get("nodeName") in nodes and uid_of(pod) in self.cache.pods
        ]

    def _adopt(self, pod: Json) -> None:
        meta = pod["metadata"]
        if "deletionTimestamp" in meta:
            self._at(parse_time(meta["deletionTimestamp"]), pod, self._store.delete)
        elif (fate := self._fate_of(pod)) and not has_ended(pod):
            if pod["spec"].get("nodeName"):
                self._runs(pod, fate)
            else:
                self._note_queue(fate, uid_of(pod))

    def _follow(self, kind: str, change: Change, pod: Json) -> None:
        if kind != "Pod" or (fate := self._fate_of(pod)) is None:
            return
        uid, node, status = uid_of(pod), pod["spec"].get("nodeName"), pod["status"]
        seconds = self._clock.now - self._snapshot.now
        if has_ended(pod):
            self._bound.discard(uid)
            if not node and status.get("reason") == APPLICATION_REJECTED:
                fate.rejected = status["message"]
            elif not node:
                fate.failed = status.get("message")
        elif change == "drop" and uid in self._bound:
            self._bound.remove(uid)
            has_node = (None, node) in self._store.objects["Node"]
            if fate.lost is None:
                taken = "relocated" if self._is_moving(uid) else "preempted"
                fate.lost, fate.lost_at = taken if has_node else "evicted", seconds
            fate.start = fate.node = None
            self._clock.after(0, partial(self._replace, pod))
        elif node and uid not in self._bound and "deletionTimestamp" not in pod["metadata"]:
            fate.start = seconds
            self._runs(pod, fate)
        else:
            return
        self._last_change = self._clock.now

    def _is_moving(self, uid: str) -> bool:
        requeues = (job.last_requeue for job in self.simulator.state.moves.destinations)
        return any(each and each.move and uid in each.move.slots for each in requeues)

    def _fate_of(self, pod: Json) -> Fate | None:
        """Return the pod's fate, or None for a placeholder, DaemonSet pod or static pod."""
        owners = (each["kind"] for each in pod["metadata"].get("ownerReferences", ()))
        annotations = pod["metadata"].get("annotations", {})
        if keys.YUNIKORN_PLACEHOLDER in annotations or {"DaemonSet", "Node"}.intersection(owners):
            return None
        return self._fates.setdefault(self._store.key(pod), Fate())

    def _runs(self, pod: Json, fate: Fate) -> None:
        self._bound.add(uid_of(pod))
        fate.node = pod["spec"]["nodeName"]
        self._note_queue(fate, uid_of(pod))
        if (end := self._end_of(pod)) < math.inf:
            self._at(end, pod, self._store.end)

    def _end_of(self, pod: Json) -> float:
        """Return when the pod will end.

        An estimate that has been outlived doubles, as the scheduler's do.
        """
        now, uid, status = self._clock.now, uid_of(pod), pod["status"]
        started = parse_time(status["startTime"]) if "startTime" in status else now
        known, app = self.cache.pods.get(uid), self.cache.apps.of_pod.get(uid)
        estimate = None
        if known and app and not known.restarts_always:
            given = known.ours.expected_seconds if known.node else None
            estimate = given or self._run_times.expected(app, known)
        while estimate and started + estimate <= now:
            estimate *= 2
        limit: float = pod["spec"].get("activeDeadlineSeconds", math.inf)
        return started + min(limit, estimate or math.inf)

    def _at(self, when: float, pod: Json, action: Callable[[Json], object]) -> None:
        def act() -> None:
            if (current := self._store.current(pod)) and uid_of(current) == uid_of(pod):
                action(current)

        self._clock.at(when, act)

    def _replace(self, pod: Json) -> None:
        """Replace a pod that is gone as its controller would, if it has one."""
        if pod["metadata"].get("ownerReferences") and not self._store.current(pod):
            new = {"metadata": {"deletionTimestamp": None}, "spec": {"nodeName": None}}
            self._store.create(merged(pod, new | {"status": None}))

    def _note_queue(self, fate: Fate, uid: str) -> None:
        if app := self.cache.apps.of_pod.get(uid):
            fate.queue = app.account.queue.path
