"""The volume controller: the writes that bind an allocated pod's claims, and their deadlines.

A write sets `selected-node` on a claim, or `claimRef` on a volume. It carries its deadline, and
names the version that it changes. So repeating one whose outcome is unknown does no harm, and of
two that race for a volume only one lands. A pod is bound only once its claims are seen to be.

The deadline is stored with the write, so a failover neither extends it nor renews one that has
passed. After it the capacity is released and `selected-node` stays, so that a slow provisioner can
still finish. Any change to the claim's spec, labels or annotations then buys another try. The nodes
that a provisioner has refused are forgotten at a failover.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.controllers.claims import ClaimController
from reconciler.controllers.writes import Request
from reconciler.kube.errors import ApiError, is_final
from reconciler.kube.kinds import CLAIMS, VOLUMES
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.storage import (
    BOUND_BY_CONTROLLER,
    SELECTED_NODE,
    BindDeadline,
    Volume,
    VolumeClaim,
)
from reconciler.policy.backoff import backoff
from reconciler.scheduler.placement import volumes
from reconciler.state.storage import BindProgress, ToProvision

_UNSEEN_SECONDS = 5.0  # a write that the watch has not shown by then is sent again
_LONGEST_AVOIDANCE_SECONDS = 60.0
_CLOCK_SKEW_SECONDS = 30.0  # between replicas


@dataclass(frozen=True, slots=True)
class ClaimBinding:
    claim: VolumeClaim
    target: VolumeClaim | Volume
    record: BindDeadline
    node: str | None = None  # to select

    @property
    def request(self) -> Request:
        target, claim = self.target, self.claim
        annotations = {keys.VOLUME_DEADLINE: self.record.text}
        meta = {"uid": target.uid, "resourceVersion": str(target.version)}
        patch: Json = {"metadata": meta | {"annotations": annotations}}
        if self.node is not None:
            annotations[SELECTED_NODE] = self.node
        if isinstance(target, Volume) and target.claim is None:
            annotations[BOUND_BY_CONTROLLER] = "yes"
            reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": claim.uid}
            patch["spec"] = {"claimRef": reference | claim.key._asdict()}
        if isinstance(target, Volume):
            return Request("patch", VOLUMES, None, target.name, patch)
        return Request("patch", CLAIMS, *target.key, patch)


class VolumeController(ClaimController):
    name, noun, rules = "volumes", "volume", volumes

    def concerns(self, pod: Pod) -> bool:
        return bool(pod.claims)

    def deadlines(self, pod: Pod, now: float) -> list[float]:
        storage, found = self._cache.storage, []
        for claim in volumes.unbound(storage, pod):
            if record := volumes.bind_deadline_of(storage, claim):
                found.append(record.deadline)
            if progress := storage.progress.get(claim.key):
                self._time_avoidance(claim, progress, now)
                found += [progress.rest_until, progress.avoid_until or 0]
        return found

    def has_timed_out(self, pod: Pod, now: float) -> bool:
        storage = self._cache.storage
        records = (
            volumes.bind_deadline_of(storage, claim) for claim in volumes.unbound(storage, pod)
        )
        return any(record and record.deadline <= now for record in records)

    def writes_for(self, pod: Pod, now: float) -> Sequence[ClaimBinding]:
        wanted = (
            self._binding_for(claim, now) for claim in volumes.unbound(self._cache.storage, pod)
        )
        return [binding for binding in wanted if binding and self._is_ready(pod, binding, now)]

    def answered(self, key: str, write: ClaimBinding, error: ApiError | None, now: float) -> None:
        """Back off after a failed write.

        The allocation is kept for another try, unless the server objects or fails for too long.
        """
        begins = write.node or (isinstance(write.target, Volume) and write.target.available)
        self._state.tally["volumes requested"] += bool(begins and error is None)
        if (progress := self._cache.storage.progress.get(write.claim.key)) is None:
            return
        if error is None:
            progress.failures, progress.failing_since = 0, None
            return
        progress.failures += 1
        progress.error = str(error)
        progress.failing_since = progress.failing_since or now
        progress.retry_at = now + backoff(progress.failures, first=0.05, longest=5)
        self.work_queue.enqueue_at(key, progress.retry_at)
        timeout = self._cache.tuning.volume_bind_timeout_seconds
        if is_final(error) or now >= progress.failing_since + timeout:
            progress.rest_until = now + backoff(progress.failures, first=1, longest=60)
            progress.failing_since = None
            self._cache.storage.wake(write.claim.key)

    def _binding_for(self, claim: VolumeClaim, now: float) -> ClaimBinding | None:
        storage, timeout = self._cache.storage, self._cache.tuning.volume_bind_timeout_seconds
        fresh = BindDeadline(deadline=round(now + timeout, 3), claim=claim.fingerprint)
        if (carrier := volumes.deadline_carrier(storage, claim)) is None:
            source = storage.uses[claim.key].source
            if isinstance(source, ToProvision):
                return ClaimBinding(claim, claim, fresh, source.node)
            volume = storage.volume_for(claim)
            return ClaimBinding(claim, volume, fresh) if volume else None
        record = carrier.bind_deadline
        if record is None or not now < record.deadline <= fresh.deadline + _CLOCK_SKEW_SECONDS:
            # Another scheduler began the binding, or the claim has been changed since it timed out.
            return ClaimBinding(claim, carrier, fresh)
        if record.claim == claim.fingerprint:
            return None
        # A change before the deadline buys no time, neither now nor once it has passed.
        return ClaimBinding(
            claim, carrier, BindDeadline(deadline=record.deadline, claim=claim.fingerprint)
        )

    def _is_ready(self, pod: Pod, binding: ClaimBinding, now: float) -> bool:
        progress = self._cache.storage.progress.setdefault(binding.claim.key, BindProgress())
        version = binding.target.uid, binding.target.version
        ready = progress.sent != version or now >= progress.retry_at
        if ready:
            progress.sent, progress.retry_at = version, now + _UNSEEN_SECONDS
            progress.volume = binding.target.name if isinstance(binding.target, Volume) else None
        self.work_queue.enqueue_at(pod.uid, progress.retry_at)
        return ready

    def _time_avoidance(self, claim: VolumeClaim, progress: BindProgress, now: float) -> None:
        """Start or end the avoidance of nodes that the provisioner refused, longer each time."""
        if progress.avoiding and progress.avoid_until is None:
            progress.avoid_until = now + backoff(progress.refusals, 1, _LONGEST_AVOIDANCE_SECONDS)
            self._state.tally["volume refusals"] += 1
        elif progress.avoiding and now >= (progress.avoid_until or 0):
            progress.avoiding = False
            self._cache.storage.wake(claim.key)
