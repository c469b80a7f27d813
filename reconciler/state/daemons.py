"""Which pods the cluster bears out as a DaemonSet's or as static pods.

A pod is a DaemonSet's only if a DaemonSet of its namespace has its owner's UID and selects its
labels. It may ask for no more of an extended resource than that template does. It must also be that
DaemonSet's one pod for its node, or one of two with `maxSurge`.
"""

import heapq

from msgspec import structs

from reconciler.model.pod import Pod
from reconciler.model.trust import DaemonSet, is_static
from reconciler.model.tuning import Tuning

_MOST_RIVALS = 16  # for one node. Further ones are not believed, and cost nothing.

_Owner = tuple[str, str]  # a namespace, and the UID that its pods name


class Daemons:
    """The DaemonSets, and the pods that name them as their owner.

    Each method that changes it returns the UIDs of the pods whose verdict may have changed.
    """

    def __init__(self) -> None:
        self._sets: dict[str, DaemonSet] = {}  # by UID
        # Live pods, by the DaemonSet that they name, by their node and by their UID.
        self._candidates: dict[_Owner, dict[str, dict[str, Pod]]] = {}

    def put(self, uid: str, daemon_set: DaemonSet | None) -> list[str]:
        old = self._sets.pop(uid, None)
        if daemon_set is not None:
            self._sets[uid] = daemon_set
        if old == daemon_set or (either := daemon_set or old) is None:
            return []
        by_node = self._candidates.get((either.namespace, uid), {})
        return [pod for rivals in by_node.values() for pod in rivals]

    def follow_pod(self, old: Pod | None, new: Pod | None) -> list[str]:
        places = list(dict.fromkeys(filter(None, map(_place, (old, new)))))
        before = {uid for place in places for uid in self._believed(*place)}
        if old and (place := _place(old)) and old.uid in self._rivals(*place):
            by_node = self._candidates[place[0]]
            del by_node[place[1]][old.uid]
            if not by_node[place[1]]:
                del by_node[place[1]]
            if not by_node:
                del self._candidates[place[0]]
        if new and (place := _place(new)) and len(self._rivals(*place)) < _MOST_RIVALS:
            self._candidates.setdefault(place[0], {}).setdefault(place[1], {})[new.uid] = new
        after = {uid for place in places for uid in self._believed(*place)}
        return sorted((before ^ after) - {pod.uid for pod in (old, new) if pod})

    def bears_out(self, pod: Pod) -> bool:
        place = _place(pod)
        return pod.uid in self._believed(*place) if place else is_static(pod)

    def judged(self, pod: Pod, tuning: Tuning) -> Pod:
        """Return the pod with `resident` and `permanent` set."""
        resident = self.bears_out(pod)
        permanent = resident and tuning.trusts(pod.namespace)
        return structs.replace(pod, resident=resident, permanent=permanent)

    def _rivals(self, owner: _Owner, node: str) -> dict[str, Pod]:
        return self._candidates.get(owner, {}).get(node, {})

    def _believed(self, owner: _Owner, node: str) -> list[str]:
        """Return the UIDs of the pods that the DaemonSet would keep on the node.

        Of several it keeps the oldest that is bound.
        """
        if (daemon_set := self._sets.get(owner[1])) is None:
            return []
        rivals = self._rivals(owner, node).values()
        first = heapq.nsmallest(daemon_set.pods_per_node, rivals, key=_seniority)
        return [pod.uid for pod in first if daemon_set.could_have_made(pod)]


def _seniority(pod: Pod) -> tuple[bool, tuple[float, int]]:
    return pod.node is None, pod.age_order


def _place(pod: Pod | None) -> tuple[_Owner, str] | None:
    """Return the DaemonSet that a live pod names, and the node that it is for."""
    if pod is None or not pod.live or pod.owner is None or pod.owner.kind != "DaemonSet":
        return None
    node = pod.node or pod.shape.node_rules.only_node
    return ((pod.namespace, pod.owner.uid), node) if node else None
