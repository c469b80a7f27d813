"""Which pods the cluster bears out as a DaemonSet's or as static pods."""

import heapq

from reconciler.model.pod import Pod
from reconciler.model.trust import DaemonSet, is_static


class Daemons:
    """Each method that changes it returns the UIDs of the pods whose verdict may have changed."""

    def __init__(self) -> None:
        self._sets: dict[str, DaemonSet] = {}  # by UID
        # Live pods, by the UID of the DaemonSet that they name, by their node and by their UID.
        self._claimants: dict[str, dict[str, dict[str, Pod]]] = {}

    def put(self, uid: str, daemon_set: DaemonSet | None) -> list[str]:
        if self._sets.get(uid) == daemon_set:
            return []
        if daemon_set is None:
            del self._sets[uid]
        else:
            self._sets[uid] = daemon_set
        return [pod for rivals in self._claimants.get(uid, {}).values() for pod in rivals]

    def follow_pod(self, old: Pod | None, new: Pod | None) -> list[str]:
        places = list(dict.fromkeys(filter(None, map(_place, (old, new)))))
        before = {uid for place in places for uid in self._believed(*place)}
        if old and (place := _place(old)):
            by_node = self._claimants[place[0]]
            del by_node[place[1]][old.uid]
            if not by_node[place[1]]:
                del by_node[place[1]]
            if not by_node:
                del self._claimants[place[0]]
        if new and (place := _place(new)):
            self._claimants.setdefault(place[0], {}).setdefault(place[1], {})[new.uid] = new
        after = {uid for place in places for uid in self._believed(*place)}
        return sorted((before ^ after) - {pod.uid for pod in (old, new) if pod})

    def bears_out(self, pod: Pod) -> bool:
        place = _place(pod)
        return pod.uid in self._believed(*place) if place else is_static(pod)

    def _believed(self, owner: str, node: str) -> list[str]:
        """Of several pods for one node, a DaemonSet keeps the oldest that is bound."""
        if (daemon_set := self._sets.get(owner)) is None:
            return []
        rivals = self._claimants.get(owner, {}).get(node, {}).values()
        first = heapq.nsmallest(daemon_set.pods_per_node, rivals, key=_seniority)
        return [pod.uid for pod in first if daemon_set.could_have_made(pod)]


def _seniority(pod: Pod) -> tuple[bool, tuple[float, int]]:
    return pod.node is None, pod.age_order


def _place(pod: Pod | None) -> tuple[str, str] | None:
    """Return the UID of the DaemonSet that a live pod names, and the node that it is for."""
    if pod is None or not pod.live or pod.owner is None or pod.owner.kind != "DaemonSet":
        return None
    node = pod.node or pod.shape.node_rules.only_node
    return (pod.owner.uid, node) if node else None
