"""The cluster as of the event being replayed, with the past that a lagging watch may still show."""

import math
from collections import Counter, defaultdict

from tests.support.invariants.apps import Apps
from tests.support.invariants.calendar import read_windows
from tests.support.invariants.config import ConfigMaps, entries_of
from tests.support.invariants.inventory import DEVICE_KINDS, Inventory
from tests.support.invariants.jobs import Jobs, is_workload
from tests.support.invariants.matching import read_node, selects
from tests.support.invariants.minimums import GANG_APIS
from tests.support.invariants.pods import Pod
from tests.support.invariants.timeline import Versions, is_home


class Check:
    """Its methods give lines that begin with the invariant's name and a colon."""

    def __init__(self, world):
        self.world, self.time = world, world.time

    def pod_changed(self, pod):
        return ()

    def claim_allocated(self, claim):
        return ()

    def workload_changed(self, workload):
        return ()

    def at_rest(self, moment):
        """Only in a history that comes with exact times and with reservations."""
        return ()

    def at_end(self):
        return ()

    def is_our_bind(self, pod):
        return pod.bound_by_us and pod.bound == self.time.now


class World:
    def __init__(
        self,
        timeline,
        scheduler_names,
        namespace,
        deleted_by_others,
        model_label,
        watches_operators,
    ):
        self.time, self._applied = timeline, 0
        self.deleted_by_others = deleted_by_others
        self.nodes, self.namespaces, self.claims, self.volumes = (
            defaultdict(lambda: Versions(timeline)) for _ in range(4)
        )
        self.config, self.calendar = Versions(timeline), Versions(timeline)
        self.completions, self.parallelism = {}, {}  # by Job
        self.gang_objects = defaultdict(lambda: Versions(timeline))  # by group, namespace and name
        self.budgets = {}  # their selectors, by namespace and name
        self.disruptions = defaultdict(lambda: Versions(timeline))  # that each of those allows
        self.jobs = Jobs(timeline, deleted_by_others, watches_operators)
        self.pods = {}  # all that there have been
        self.waiting = {}  # ours that have no node, other than placeholders
        self.foreign = {}  # and those of other schedulers
        self.holding = {}  # gangs that hold room by a record, with no placeholder
        self.lost_members = []  # of gangs, in the order in which they left
        self.inventory = Inventory(timeline, self.pods)
        self.on_node = defaultdict(dict)
        self.used = defaultdict(Counter)
        self.with_label = defaultdict(set)  # names of the nodes that have ever had a (key, value)
        # The last event that could spoil a plan: a node or the config changed, or a pod took room
        # that we did not give it.
        self.upset = -1
        self._reconfigured, self.held = -1, set()  # the UIDs of pods that have had a hold
        self.losses = []  # the events at which a node changed, or limits may have
        self.was_paused = self.was_topped = False
        self.changed_nodes = set()  # nodes that have changed, until their pods are charged anew
        self.model_label, self._classes_and_slices = model_label, set()
        self._apps, self._config_maps = Apps(), ConfigMaps()
        self._scheduler_names, self._namespace = scheduler_names, namespace

    @property
    def paused(self):
        return bool(self.config.current and self.config.current.paused)

    def apply(self, event, kind, change, obj):
        """Returns the event's pod or workload, or its claim if it is an allocation."""
        self.time.now, self._applied = event, event + 1
        if kind == "Pod":
            if "gang-reconciler/hold" in (obj["metadata"].get("annotations") or ()):
                self.held.add(obj["metadata"]["uid"])
            return self._apply_pod(event, obj, change == "drop")
        meta, there = obj["metadata"], change == "put"
        name = meta["name"]
        if (group := obj.get("apiVersion", "").rpartition("/")[0]) in GANG_APIS:
            spec = obj.get("spec") if there else None
            self.gang_objects[group, meta.get("namespace"), name].set(spec)
        if kind in DEVICE_KINDS:
            return self._apply_devices(kind, obj, there)
        if kind == "Node":
            self._apply_node(name, read_node(obj) if there else None)
        elif kind == "Job":
            self.completions[meta["uid"]] = obj["spec"].get("completions")
            self.parallelism[meta["uid"]] = obj["spec"].get("parallelism", 1)
        elif kind == "PodDisruptionBudget":
            self.budgets[meta["namespace"], name] = obj["spec"].get("selector") if there else None
            allowed = obj.get("status", {}).get("disruptionsAllowed", 0)
            self.disruptions[meta["namespace"], name].set(allowed if there else None)
        elif kind == "Namespace":
            self.namespaces[name].set(meta if there else None)
        elif kind == "PersistentVolumeClaim":
            self.claims[f"{meta['namespace']}/{name}"].set(obj if there else None)
        elif kind == "PersistentVolume":
            self.volumes[name].set(obj if there else None)
        elif kind == "ConfigMap" and is_home(obj, self._namespace):
            if name.endswith("-top") and obj.get("data"):
                self.was_topped = True
                self.losses.append(event)
            data = (obj.get("data") or {}) if there else {}
            if name.endswith("-jobs") and self.jobs.apply_records(data):
                self.losses.append(event)  # an operator may extend a job past a promise
            if name == "yunikorn-configs" and there:
                windows = read_windows(dict(entries_of(obj)).get("calendar.yaml", ""))
                if windows is not None and self.calendar.set(windows or None):
                    self.upset = event
                    self.losses.append(event)
            config = self._config_maps.apply(obj, there)
            self._reconfigured = self._reconfigured if config is None else event
            if config is not None and self.config.set(config):
                self.upset = event
                self.was_paused |= config.paused
                text = str(dict(entries_of(obj)))
                self.losses += [event] * any(
                    word in text for word in ("max", "guaranteed", "pause", "held")
                )
        elif kind.partition(".")[0] == "Command":
            return self.jobs.apply_command(obj, event)
        return self.jobs.apply(obj, event, not there) if is_workload(obj) else None

    def catch_up(self, history):
        """Apply what a history that is still growing has gained."""
        for event in range(self._applied, len(history)):
            self.apply(event, *history[event])

    def may_be_paused(self, app):
        """By a hold on one of its pods, or by a config that has come since it did."""
        return self._reconfigured > app.created or any(
            pod.uid in self.held for pod in app.live.values()
        )

    def undisturbed_since(self, event):
        """Whether a plan made for that event had all the facts, and they still stand."""
        return self.time.known(self.upset, event)

    def may_have_missed(self, event, pod):
        """Whether the pod's bind may have been decided in ignorance of another pod's event.

        Pods share one watch, so whoever has seen this pod has seen all before it. A placeholder's
        node is chosen before it exists.
        """
        return (event > pod.created or pod.is_placeholder) and not self.time.known(event)

    def has_budget(self, pod):
        return any(
            namespace == pod.namespace and selects(selector, pod.labels)
            for (namespace, _), selector in self.budgets.items()
        )

    def node_may_exist(self, name):
        return any(self.nodes[name].believable())

    def model_of(self, name):
        """The node's model, unless that is in doubt."""
        nodes = [*filter(None, self.nodes[name].believable())] if self.nodes[name].current else ()
        models = {node.labels.get(self.model_label) for node in nodes}
        return models.pop() if len(models) == 1 else None

    def _apply_devices(self, kind, obj, there):
        claim, uid = self.inventory.apply(kind, obj, there), obj["metadata"]["uid"]
        is_lost = kind != "ResourceClaim" and uid in self._classes_and_slices
        if kind != "ResourceClaim":
            self._classes_and_slices.add(uid)
        if is_lost or (claim and not claim.ours):
            self.upset = self.time.now
            self.losses.append(self.time.now)
        return claim

    def _apply_node(self, name, node):
        existed = self.nodes[name].current is not None
        if existed:
            self.changed_nodes.add(name)
        if self.nodes[name].set(node) and existed:
            self.upset = self.time.now
            self.losses.append(self.time.now)
        for label in node.labels.items() if node else ():
            self.with_label[label].add(name)

    def _note_limit(self, pod, event):
        if pod.bound == event:
            pod.configs_when_bound = [*filter(None, self.config.believable())]
            pod.asked_a_limit = pod.time_limit < math.inf
        if pod.node:
            pod.lowest_limit = min(pod.lowest_limit, pod.own_limit)

    def _apply_pod(self, event, obj, dropped):
        uid = obj["metadata"]["uid"]
        pod = self.pods.get(uid)
        if pod is None:
            pod = self.pods[uid] = Pod(obj, event, self._scheduler_names)
        elif pod.gone:
            return None
        elif pod.takes_capacity:
            self.used[pod.node].subtract(pod.requests)
            del self.on_node[pod.node][uid]
        pod.update(obj, event, dropped)
        if pod.takes_capacity:
            self.used[pod.node].update(pod.requests)
            self.on_node[pod.node][uid] = pod
        if pod.grew == event:
            self.upset = event
        if pod.ours:
            self._apps.note(pod, event)
            if pod.app.present and pod.app.attempt.record.get("holds"):
                self.holding[pod.app] = pod
            else:
                self.holding.pop(pod.app, None)
        if pod.ours and not pod.is_placeholder:
            self.jobs.note(pod, event)
            self._note_limit(pod, event)
        pending = self.waiting if pod.ours else self.foreign
        if pod.pending and not pod.is_placeholder:
            pending[uid] = pod
        else:
            pending.pop(uid, None)
        has_succeeded = pod.status.get("phase") == "Succeeded"
        if pod.left == event and pod.node and pod.group and pod.queue and not has_succeeded:
            self.lost_members.append(pod)
        return pod
