"""Other schedulers' waiting pods that are headed for a node, and need capacity kept there.

In a trusted namespace a DaemonSet's pod counts on its node as if it were bound. Any other pod, if
it is a DaemonSet's or has been nominated, is in `nominated`, for as long as it is believed.
"""

from collections.abc import Callable

from msgspec import structs

from reconciler.model.pod import Pod
from reconciler.model.resources import excess
from reconciler.state.credit import Credit
from reconciler.state.nodes import NodeTable


class AwaitedPods:
    def __init__(self, nodes: NodeTable, trusts: Callable[[str], bool]) -> None:
        self.nominated: dict[str, Pod] = {}  # each with its node as `nominated`
        self.credit = Credit()
        self.on_change: Callable[[Pod | None, Pod | None], None] = lambda old, new: None
        self._nodes, self._trusts = nodes, trusts
        self._by_node: dict[str, set[str]] = {}
        self._lapsed: set[str] = set()

    def headed_for(self, node: str) -> list[str]:
        return sorted(self._by_node.get(node, ()))

    def node_of(self, pod: Pod) -> str | None:
        """Return the node that the pod is headed for, unless it can never fit there."""
        node = self._nodes.get(_destination(pod) or "")
        return node.name if node and not excess(pod.shape.requests, node.allocatable) else None

    def follow_pod(self, old: Pod | None, new: Pod | None, now: float) -> None:
        if old and (node := _destination(old)):
            self._by_node[node].remove(old.uid)
            if not self._by_node[node]:
                del self._by_node[node]
        if new and (node := _destination(new)):
            self._by_node.setdefault(node, set()).add(new.uid)
        if new is not None:
            self.review(new, now)
        elif old is not None:
            self._lapsed.discard(old.uid)
            self._set(old, None, now)

    def review(self, pod: Pod, now: float) -> None:
        """Bring the pod's row in `nominated` up to date."""
        is_in_ledger = pod.daemon_node is not None
        self._set(pod, None if is_in_ledger or pod.uid in self._lapsed else self.node_of(pod), now)

    def lapse(self, pod: Pod, now: float) -> None:
        """Keep no more capacity for a pod that has not come in time."""
        self._lapsed.add(pod.uid)
        self._set(pod, None, now)

    def _set(self, pod: Pod, node: str | None, now: float) -> None:
        old, new = self.nominated.pop(pod.uid, None), None
        if node is not None:
            new = self.nominated[pod.uid] = structs.replace(pod, nominated=node)
        if (old is None) != (new is None) and not self._trusts(pod.namespace):
            (self.credit.draw if new else self.credit.release)(pod.namespace, pod.uid, now)
        if old or new:
            self.on_change(old, new)


def _destination(pod: Pod) -> str | None:
    if pod.work is not None or not pod.pending:
        return None
    return pod.shape.node_rules.only_node if pod.resident else pod.nominated
