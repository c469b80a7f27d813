from collections.abc import Callable, Iterable

from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.state.nodes import NodeTable


class Storage:
    def __init__(self, nodes: NodeTable, on_change: Callable[[Iterable[str]], None]) -> None:
        """`on_change` takes the UIDs of pending pods of ours that a change may concern."""

    def put(self, kind: str, obj: Json) -> None: ...

    def drop(self, kind: str, namespace: str | None, name: str, uid: str) -> None: ...

    def follow_pod(self, old: Pod | None, new: Pod | None) -> None:
        """A pod of ours that has claims came, changed or went."""

    def add(self, pod: Pod, column: int) -> None:
        """A pod with claims (anyone's) is bound, seated or tried on a node. May precede the
        `remove` of the same pod's earlier version or seat."""

    def remove(self, pod: Pod, column: int) -> None: ...
