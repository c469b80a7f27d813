"""The cluster as of the event being replayed, with the past that a lagging watch may still show."""

from collections import Counter, defaultdict

from tests.support.invariants.apps import Apps
from tests.support.invariants.config import ConfigMaps, entries_of
from tests.support.invariants.matching import read_node
from tests.support.invariants.pods import Pod
from tests.support.invariants.timeline import Versions, is_home


class Check:
    """Both methods give lines that begin with the invariant's name and a colon."""

    def __init__(self, world):
        self.world, self.time = world, world.time

    def pod_changed(self, pod):
        return ()

    def at_end(self):
        return ()

    def is_our_bind(self, pod):
        return pod.bound_by_us and pod.bound == self.time.now


class World:
    def __init__(self, timeline, scheduler_names, namespace, deleted_by_others):
        self.time = timeline
        self.deleted_by_others = deleted_by_others
        self.nodes, self.namespaces, self.claims, self.volumes = (
            defaultdict(lambda: Versions(timeline)) for _ in range(4)
        )
        self.config = Versions(timeline)
        self.completions = {}  # by Job
        self.pods = {}  # all that there have been
        self.on_node = defaultdict(dict)
        self.used = defaultdict(Counter)
        self.with_label = defaultdict(set)  # names of the nodes that have ever had a (key, value)
        # The last event that could spoil a plan: a node or the config changed, or a pod took room
        # that we did not give it.
        self.upset = -1
        self.losses = []  # the events at which a node changed, or limits may have
        self.time_limits_configured = False
        self._apps, self._config_maps = Apps(), ConfigMaps()
        self._scheduler_names, self._namespace = scheduler_names, namespace

    @property
    def paused(self):
        return bool(self.config.current and self.config.current.paused)

    def apply(self, event, kind, change, obj):
        """Returns the pod, if the event is a pod's."""
        self.time.now = event
        if kind == "Pod":
            return self._apply_pod(event, obj, change == "drop")
        meta, there = obj["metadata"], change == "put"
        name = meta["name"]
        if kind == "Node":
            self._apply_node(name, read_node(obj) if there else None)
        elif kind == "Job":
            self.completions[meta["uid"]] = obj["spec"].get("completions")
        elif kind == "Namespace":
            self.namespaces[name].set(meta if there else None)
        elif kind == "PersistentVolumeClaim":
            self.claims[f"{meta['namespace']}/{name}"].set(obj if there else None)
        elif kind == "PersistentVolume":
            self.volumes[name].set(obj if there else None)
        elif kind == "ConfigMap" and is_home(obj, self._namespace):
            config = self._config_maps.apply(obj, there)
            if config is not None and self.config.set(config):
                self.upset = event
                text = str(dict(entries_of(obj)))
                self.time_limits_configured |= "time-limit." in text
                self.losses += [event] * any(
                    word in text for word in ("max", "guaranteed", "pause")
                )
        return None

    def undisturbed_since(self, event):
        """Whether a plan made for that event had all the facts, and they still stand."""
        return self.time.known(self.upset, event)

    def may_have_missed(self, event, pod):
        """Whether the pod's bind may have been decided in ignorance of another pod's event.

        Pods share one watch, so whoever has seen this pod has seen all before it. A placeholder's
        node is chosen before it exists.
        """
        return (event > pod.created or pod.is_placeholder) and not self.time.known(event)

    def node_may_exist(self, name):
        return any(self.nodes[name].believable())

    def _apply_node(self, name, node):
        existed = self.nodes[name].current is not None
        if self.nodes[name].set(node) and existed:
            self.upset = self.time.now
            self.losses.append(self.time.now)
        for label in node.labels.items() if node else ():
            self.with_label[label].add(name)

    def _apply_pod(self, event, obj, dropped):
        uid = obj["metadata"]["uid"]
        pod = self.pods.get(uid)
        if pod is None:
            pod = self.pods[uid] = Pod(obj, event, self._scheduler_names)
        elif pod.gone:
            return None
        elif pod.takes_room:
            self.used[pod.node].subtract(pod.requests)
            del self.on_node[pod.node][uid]
        pod.update(obj, event, dropped)
        if pod.takes_room:
            self.used[pod.node].update(pod.requests)
            self.on_node[pod.node][uid] = pod
        if pod.grew == event:
            self.upset = event
        if pod.ours:
            self._apps.note(pod, event)
        return pod
