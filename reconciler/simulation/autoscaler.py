"""The stand-in autoscaler of `sandbox/cloud.py` on virtual time, and the bill for its nodes."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from reconciler.kube.kinds import POD_TEMPLATES, PROVISIONING_REQUESTS
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.sandbox import cloud
from reconciler.sandbox.objects import Change, labels_of, name_of, uid_of
from reconciler.simulation.node_changes import NodeChange
from reconciler.simulation.store import Store, has_ended

_KEPT_EVENTS = 1000


class Bill(NamedTuple):
    """What one node group has cost. A node costs from when it is ordered until it is removed."""

    bought: int
    hours: float
    idle_hours: float  # in which it had no pod but placeholders, its boot included
    cost: float


class SimulatedAutoscaler:
    def __init__(
        self,
        store: Store,
        groups: cloud.Cloud,
        *,
        answers: bool = False,
        asks: Callable[[Json], bool] = cloud.is_unschedulable,
    ) -> None:
        """With `answers` it serves ProvisioningRequests. `asks` says if a pod wants a node."""
        self.cloud, self.answers, self._store, self._asks = groups, answers, store, asks
        self.evicted: list[Json] = []
        self.changes: list[NodeChange] = []  # on the store's clock
        self._next_scan = math.inf
        self._events, self._numbers = deque[Json](), count()
        self._bound: dict[str, list[Json]] = {}  # the pods that have not ended, by node
        self._unbound: dict[str, Json] = {}  # by UID
        self._busy_since: dict[str, float] = {}
        self._busy_seconds = defaultdict[str, float](float)
        store.changed.subscribe(self._follow)
        for pod in store.objects["Pod"].values():
            self._follow("Pod", "put", pod)
        self.wake()

    def wake(self) -> None:
        self._scan_by((self._store.clock.now // cloud.SCAN_SECONDS + 1) * cloud.SCAN_SECONDS)

    def bills(self) -> dict[str, Bill]:
        now, found = self._store.clock.now, {}
        for group in self.cloud.groups:
            own = [each for each in self.cloud.machines if each.group is group]
            hours = sum((each.removed or now) - each.ordered for each in own) / 3600
            busy = sum(
                self._busy_seconds[each.name] + now - self._busy_since.get(each.name, now)
                for each in own
            )
            found[group.name] = Bill(len(own), hours, hours - busy / 3600, hours * group.price)
        return found

    def _scan_by(self, deadline: float) -> None:
        if deadline < self._next_scan:
            self._next_scan = deadline
            self._store.clock.at(
                deadline, lambda: self._scan() if self._next_scan == deadline else None
            )

    def _scan(self) -> None:
        store, self._next_scan = self._store, math.inf
        asking = list(filter(self._asks, self._unbound.values()))
        requests = [
            (each, template)
            for (home, _), each in store.objects[PROVISIONING_REQUESTS.name].items()
            for name in [each["spec"]["podSets"][0]["podTemplateRef"]["name"]]
            if self.answers and (template := store.objects[POD_TEMPLATES.name].get((home, name)))
        ]
        nodes = store.objects["Node"].values()
        for action in self.cloud.scan(store.clock.now, nodes, self._bound, asking, requests):
            self._do(action)
        self._scan_by(self.cloud.next_deadline)

    def _do(self, action: cloud.Action) -> None:
        store = self._store
        match action:
            case cloud.AddNode(node):
                store.create(node)
                self.changes.append(NodeChange(store.clock.now, name_of(node), node))
            case cloud.RemoveNode(name, evicted):
                self.evicted += evicted
                self.changes.append(NodeChange(store.clock.now, name, None))
                store.delete(store.objects["Node"][None, name])
                for pod in evicted:
                    store.delete(pod)
            case cloud.Say():
                name, stamp = f"scale-up-{next(self._numbers)}", format_time(store.clock.now)
                self._events.append(store.create(cloud.event_for(action, name, stamp)))
                if len(self._events) > _KEPT_EVENTS:
                    store.delete(self._events.popleft())
            case cloud.Answer(request):
                store.patch(request, cloud.status_for(action))

    def _follow(self, kind: str, change: Change, obj: Json) -> None:
        if kind in ("Pod", "Node", PROVISIONING_REQUESTS.name):
            self.wake()
        if kind != "Pod":
            return
        uid, node = uid_of(obj), obj["spec"].get("nodeName")
        is_live, now = change == "put" and not has_ended(obj), self._store.clock.now
        if is_live and not node:
            self._unbound[uid] = obj
        else:
            self._unbound.pop(uid, None)
        if not node:
            return
        others = [each for each in self._bound.get(node, ()) if uid_of(each) != uid]
        pods = self._bound[node] = [*others, obj] if is_live else others
        if any(keys.PLACEHOLDER not in labels_of(each) for each in pods):
            self._busy_since.setdefault(node, now)
        else:
            self._busy_seconds[node] += now - self._busy_since.pop(node, now)
