"""What the pods on nodes take of the cluster's storage, and which pods a change concerns.

Invariants:
- An unbound claim has a source only while an allocated or tried pod of ours uses it. All such pods
  share that source, and no two claims have the same volume.
- The assumed volumes, the pools' promises and the attach slots equal a recount of the uses.
- A pod that is taken off a node and put back gets the same sources, if they are still free. So the
  allocations of a plan have what the plan gave them, in whatever order they are granted.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.model.pod import Pod
from reconciler.model.storage import ClaimKey, Disk, Volume, VolumeClaim
from reconciler.state.nodes import NodeTable
from reconciler.state.storage_catalog import Catalog, Index
from reconciler.state.supply import NONE, reached


class ExistingVolume(NamedTuple):
    class_name: str
    volume: str


class ToProvision(NamedTuple):
    class_name: str
    node: str
    pool: str | None
    size: int


Source = ExistingVolume | ToProvision


@dataclass(slots=True)
class VolumeClaimUse:
    """The pods on nodes that have one claim."""

    pods: dict[str, Counter[str]] = field(default_factory=dict)  # by node, then UID
    allocations: Counter[str] = field(default_factory=Counter)  # our unbound ones, by node
    source: Source | None = None
    disk: Disk | None = None


@dataclass(slots=True)
class BindProgress:
    """What this process remembers of its tries to get one claim bound."""

    sent: tuple[str, int] | None = None  # the UID and version of the object last written to
    volume: str | None = None  # asked for, and so preferred while the answer is awaited
    retry_at: float = 0
    failures: int = 0
    failing_since: float | None = None
    error: str = ""
    rest_until: float = 0  # its pods get no allocation before then
    refused_nodes: set[str] = field(default_factory=set)
    refusals: int = 0
    avoiding: bool = False  # the refused nodes are passed over
    avoid_until: float | None = None  # None until the volume controller has seen the latest refusal


class _Departure(NamedTuple):
    place: tuple[str, int, int]  # the node, and the epochs of the nodes and of the catalog
    sources: dict[ClaimKey, Source]


def claim_keys(pod: Pod) -> list[ClaimKey]:
    return list(dict.fromkeys(ClaimKey(pod.namespace, each.name) for each in pod.claims))


class Storage(Catalog):
    def __init__(self, nodes: NodeTable, on_change: Callable[[str], None]) -> None:
        """`on_change` is called with the UID of each pending pod of ours that a change concerns."""
        super().__init__(nodes)
        self.uses: dict[ClaimKey, VolumeClaimUse] = {}
        self.progress: dict[ClaimKey, BindProgress] = {}
        self._on_change = on_change
        self._pending: Index[ClaimKey, str] = Index()
        self._listening: set[str] = set()
        self._holder_of: dict[str, ClaimKey] = {}  # by volume
        self._departures: dict[str, _Departure] = {}

    def follow_pod(self, old: Pod | None, new: Pod | None) -> None:
        """Index the claims of a pod of ours that came, changed or went."""
        if new is not None and new.pending:
            for key in claim_keys(new):
                self._pending.link(key, new.uid)
        elif old is not None:
            for key in claim_keys(old):
                self._pending.unlink(key, old.uid)
            self._listening.discard(old.uid)
            self._departures.pop(old.uid, None)

    def listen(self, pod: Pod) -> None:
        """Wake the pod at the next change in supply. A burst of changes thus wakes it once."""
        if self.is_pending(pod):
            self._listening.add(pod.uid)

    def is_pending(self, pod: Pod) -> bool:
        """Return whether the latest version of the pod is still pending."""
        return pod.uid in self._pending.get(ClaimKey(pod.namespace, pod.claims[0].name), ())

    def wake(self, key: ClaimKey) -> None:
        for uid in sorted(self._pending.get(key, ())):
            self._on_change(uid)

    def node_gone(self) -> None:
        """Wake the waiting pods, since a claim that had selected the node may now go elsewhere."""
        self._supply_changed()

    def add(self, pod: Pod, column: int) -> None:
        """Count the claims of anyone's pod that is bound, allocated or tried on a node.

        This may precede the `remove` of the same pod's earlier version or allocation.
        """
        node = self.nodes.names[column]
        former = self._former_sources(pod, node)
        for key in self.smallest_first(pod):
            use = self.uses.get(key) or self.uses.setdefault(key, VolumeClaimUse())
            if node not in use.pods:
                use.pods[node] = Counter()
                self.attachments.count(use.disk, node, 1)
            use.pods[node][pod.uid] += 1
            if pod.work and pod.node is None:
                use.allocations[node] += 1
            if use.source is None:
                self._supply(key, use, former.get(key) or self._find_source(key, use))

    def remove(self, pod: Pod, column: int) -> None:
        node, uses = self.nodes.names[column], {key: self.uses[key] for key in claim_keys(pod)}
        if self.is_pending(pod):
            sources = {key: use.source for key, use in uses.items() if use.source}
            whole = all(key in sources or not self._lacks_volume(key) for key in uses)
            self._departures[pod.uid] = _Departure(self._place(node), sources if whole else {})
        for key, use in uses.items():
            _decrement(use.pods[node], pod.uid)
            if not use.pods[node]:
                del use.pods[node]
                self.attachments.count(use.disk, node, -1)
            if pod.work and pod.node is None:
                _decrement(use.allocations, node)
            if use.source and not use.allocations:
                self._supply(key, use, None)
            if not use.pods:
                del self.uses[key]

    def settle(self, key: ClaimKey) -> None:
        """Bring the claim's source and attach slots up to date."""
        if (use := self.uses.get(key)) is not None:
            stands = self._lacks_volume(key) and self._source_stands(self.claims[key], use)
            self._supply(key, use, use.source if stands else self._find_source(key, use))

    def smallest_first(self, pod: Pod) -> list[ClaimKey]:
        """Return the pod's claims in the order in which they choose among volumes."""
        claims = self.claims
        return sorted(claim_keys(pod), key=lambda key: claims[key].size if key in claims else 0)

    def volume_for(self, claim: VolumeClaim) -> Volume | None:
        """Return the volume that the claim has, or that is set aside for it."""
        if claim.volume is not None:
            return self.volumes.get(claim.volume)
        use = self.uses.get(claim.key)
        if use is not None and isinstance(use.source, ExistingVolume):
            return self.volumes.get(use.source.volume)
        return self.kept_volume(claim)

    def disk_for(self, claim: VolumeClaim) -> Disk | None:
        if (volume := self.volume_for(claim)) is not None:
            return volume.disk
        storage_class = self.classes.get(claim.class_name)
        driver = storage_class and storage_class.driver
        return Disk(driver, claim.uid) if driver else None

    def avoided(self, claim: VolumeClaim) -> set[str]:
        progress = self.progress.get(claim.key)
        return progress.refused_nodes if progress and progress.avoiding else set()

    def _place(self, node: str) -> tuple[str, int, int]:
        return node, self.nodes.epoch, self.epoch

    def _former_sources(self, pod: Pod, node: str) -> dict[ClaimKey, Source]:
        departure = self._departures.get(pod.uid)
        if departure is None or departure.place != self._place(node):
            return {}
        free = all(
            self._holder_of.get(source.volume, key) == key
            for key, source in departure.sources.items()
            if isinstance(source, ExistingVolume)
        )
        return departure.sources if free else {}

    def _lacks_volume(self, key: ClaimKey) -> bool:
        claim = self.claims.get(key)
        return claim is not None and claim.volume is None and self.kept_volume(claim) is None

    def _source_stands(self, claim: VolumeClaim, use: VolumeClaimUse) -> bool:
        source, selected = use.source, self.selected_node(claim)
        if source is None or source.class_name != claim.class_name:
            return False
        if isinstance(source, ExistingVolume):
            return selected is None and source.volume in self.available[source.class_name].volumes
        if selected is None and source.node in self.avoided(claim):
            return False
        return source.node in use.allocations and selected in (None, source.node)

    def _find_source(self, key: ClaimKey, use: VolumeClaimUse) -> Source | None:
        if not (use.allocations and self._lacks_volume(key)):
            return None
        claim = self.claims[key]
        storage_class, selected = self.classes.get(claim.class_name), self.selected_node(claim)
        node = selected or next(iter(use.allocations))
        if storage_class is None or node not in use.allocations:
            return None
        column = self.nodes.columns[node]
        if selected is None and (volume := self._existing_volume(claim, column)) is not None:
            return ExistingVolume(claim.class_name, volume)
        if (
            storage_class.driver is None
            or not reached(self.nodes, storage_class.node_affinity)[column]
        ):
            return None
        if selected is None and node in self.avoided(claim):
            return None
        pools = self.pools_for(claim)
        row = NONE if pools is None else pools.with_capacity(claim.size).item(column)
        # No pool may have capacity by now, as for a pod's second claim. The provisioner then
        # decides.
        pool = None if pools is None or row == NONE else pools.uid(row)
        return ToProvision(claim.class_name, node, pool, claim.size)

    def _existing_volume(self, claim: VolumeClaim, column: int) -> str | None:
        available, progress = self.available[claim.class_name], self.progress.get(claim.key)
        if not available.volumes:
            return None
        asked = progress.volume if progress and available.is_free(progress.volume or "") else None
        if asked and reached(self.nodes, self.volumes[asked].node_affinity)[column]:
            return asked
        row = available.smallest(claim).item(column)
        return None if row == NONE else available.name(row)

    def _supply(self, key: ClaimKey, use: VolumeClaimUse, source: Source | None) -> None:
        if source != use.source:
            self._count_source(key, use.source, -1)
            self._count_source(key, source, 1)
            use.source = source
        disk = self.disk_for(self.claims[key]) if key in self.claims else None
        if disk != use.disk:
            for node in use.pods:
                self.attachments.count(use.disk, node, -1)
                self.attachments.count(disk, node, 1)
            use.disk = disk

    def _count_source(self, key: ClaimKey, source: Source | None, sign: int) -> None:
        match source:
            case ExistingVolume(class_name, volume) if sign > 0:
                self.available[class_name].assume(volume)
                self._holder_of[volume] = key
            case ExistingVolume(class_name, volume):
                self.available[class_name].forget(volume)
                del self._holder_of[volume]
            case ToProvision(class_name, _, str(pool), size):
                self._pools[class_name].promise(pool, sign * size)

    def _claim_changed(
        self, key: ClaimKey, old: VolumeClaim | None, new: VolumeClaim | None
    ) -> None:
        if new is None or new.bound:
            self.progress.pop(key, None)
        elif old and old.selected_node and not new.selected_node:
            # This is how a provisioner asks for another node.
            progress = self.progress.setdefault(key, BindProgress())
            progress.refused_nodes.add(old.selected_node)
            progress.refusals += 1
            progress.avoiding, progress.avoid_until = True, None
        self.settle(key)
        self.wake(key)

    def _volume_changed(self, name: str, claims: set[ClaimKey]) -> None:
        if (holder := self._holder_of.get(name)) is not None:
            self._supply(holder, self.uses[holder], None)  # it may no longer suit
            claims = claims | {holder}
        for key in claims:
            self.settle(key)
            self.wake(key)

    def _class_changed(self, name: str) -> None:
        for key, use in self.uses.items():
            if key in self.claims and self.claims[key].class_name == name:
                self._supply(key, use, None)
                self.settle(key)
                self.wake(key)
        self._supply_changed()

    def _supply_changed(self) -> None:
        listening, self._listening = self._listening, set()
        for uid in sorted(listening):
            self._on_change(uid)


def _decrement(counter: Counter[str], key: str) -> None:
    counter[key] -= 1
    if not counter[key]:
        del counter[key]
