"""The devices controller: writes the devices planned for an allocated pod into its claims.

For each claim: the finalizer, then the allocation with the pod's reservation. Each step waits until
the watch shows the one before. The watch brings all claims in order, so by the time that a pod is
bound, any earlier allocation of its devices by another scheduler has been seen.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence

from reconciler.controllers.base import Lane
from reconciler.controllers.claims import ClaimController
from reconciler.controllers.devices import writes
from reconciler.controllers.devices.returns import ReturnController
from reconciler.controllers.devices.upkeep import UpkeepController
from reconciler.controllers.devices.writes import ClaimWrite
from reconciler.controllers.writes import PatchPod, Write
from reconciler.kube.errors import ApiError, Unknown, is_final, is_outdated
from reconciler.model.devices.claims import MOST_CONSUMERS, ResourceClaim
from reconciler.model.devices.manifests import allocation_manifest
from reconciler.model.pod import Pod
from reconciler.model.storage import ClaimKey
from reconciler.policy.backoff import backoff
from reconciler.scheduler.placement import devices
from reconciler.state.devices.allocations import AssumedClaims, DeviceClaimUse, SentStatus
from reconciler.state.devices.catalog import ClaimAttempts
from reconciler.state.leader import LeaderState

_UNSEEN_SECONDS = 5.0  # a write that the watch has not shown by then is sent again
_DRAINING_SECONDS = 60.0  # for Kubernetes to clear the claim of a pod that has ended


class DeviceController(ClaimController):
    name, noun, rules, lane = "devices", "device", devices, Lane.BULK

    def __init__(self, state: LeaderState) -> None:
        super().__init__(state)
        self._devices, self._real = state.cache.devices, state.cache.devices.real
        self._returns = ReturnController(state)
        self._upkeep = UpkeepController(state)
        self.senders = [self._returns, self._upkeep]
        self._unseen: dict[str, dict[object, float]] = {}  # by pod: its writes, and their repeats
        self._begun: OrderedDict[str, None] = OrderedDict()  # pods whose claims have changed
        self._draining: dict[str, dict[str, float]] = {}  # by node and pod: since when it waits
        state.cache.changes.device_claim.subscribe(self._claim_changed)
        state.cache.changes.pod.subscribe(self._forget_tries)
        state.allocations.freed.subscribe(
            lambda allocation: self._forget(allocation.member or "", allocation.node)
        )
        state.allocations.filled.subscribe(
            lambda allocation, pod: self._forget(pod.uid, allocation.node)
        )

    def next_key(self, now: float) -> str | None:
        """Return the next key, begun pods first, or a backlog would keep all of them unbound."""
        if not self._begun:
            return self.work_queue.pop(now)
        uid, _ = self._begun.popitem(last=False)
        self.work_queue.dequeue(uid)
        return uid

    def concerns(self, pod: Pod) -> bool:
        return pod.shape.devices is not None

    def deadlines(self, pod: Pod, now: float) -> list[float]:
        found = []
        for key in devices.keys_of(self._cache, pod):
            if (claim := self._real.claim(key)) and claim.attaching:
                found.append(devices.deadline_of(claim))
                self._rest_if_not_attached(claim, pod, now)
            if tries := self._devices.tries.get(key):
                found.append(tries.rest_until)
        return [each for each in found if each < math.inf]

    def has_timed_out(self, pod: Pod, now: float) -> bool:
        claims = map(self._real.claim, devices.keys_of(self._cache, pod))
        return any(claim and devices.deadline_of(claim) <= now for claim in claims)

    def writes_for(self, pod: Pod, now: float) -> Sequence[Write]:
        assumed = devices.assumed_claims(self._cache, pod)
        assert assumed is not None
        assert pod.devices is not None
        found: list[Write] = [
            write for use in assumed.uses if (write := self._next_write(pod, assumed, use, now))
        ]
        status = devices.extended_status(pod, assumed)
        is_made = not assumed.extended or assumed.uses[-1].claim is not None
        if status != pod.devices.extended_status and is_made:
            patch = PatchPod(pod, status={"extendedResourceClaimStatus": status})
            if self._may_try(pod, devices.own_key(pod), now) and self._is_new(pod, patch.key, now):
                found.append(patch)
        return found

    def answered(
        self, key: str, write: ClaimWrite | PatchPod, error: ApiError | None, now: float
    ) -> None:
        if isinstance(write, ClaimWrite) and write.changes_status:
            self._state.tally["device claims allocated"] += write.step == "allocate" and not error
            self._returns.note_answer(write, error, now)
        if error is None or (pod := self._cache.pods.get(key)) is None or not pod.pending:
            return
        self._unseen.pop(key, None)
        is_own = isinstance(write, PatchPod) or write.step == "create"
        claim_key = write.key if isinstance(write, ClaimWrite) else devices.own_key(pod)
        self._note_failure(pod, devices.own_key(pod) if is_own else claim_key, error, now)

    def _next_write(
        self, pod: Pod, assumed: AssumedClaims, use: DeviceClaimUse, now: float
    ) -> ClaimWrite | None:
        claim, key = use.claim, use.key
        assert key is not None
        if use.sent or not self._may_try(pod, key if claim else devices.own_key(pod), now):
            return None
        if claim is None:
            return (
                writes.create(key, pod, assumed.extended) if self._is_new(pod, key, now) else None
            )
        if claim.allocation is not None:
            if claim.is_reserved_for(pod.uid):
                return None
            write = writes.reserve(claim, self._joining(claim, pod))
        elif not claim.protected:
            return writes.protect(claim) if self._is_new(pod, (key, claim.version), now) else None
        elif use.plan is None or self._is_draining(pod, assumed, use, now):
            return None
        else:
            manifest = allocation_manifest(claim, use.plan, self._devices.inventory.classes, now)
            write = writes.reserve(claim, self._joining(claim, pod), manifest)
        self._returns.note_sent(use, SentStatus(claim.version, use.plan), now)
        return write

    def _joining(self, claim: ResourceClaim, pod: Pod) -> list[Pod]:
        """Return the allocated pods that share a claim, to be reserved in one write.

        Each write has to await the last.
        """
        others = self._devices.waiting_for(claim.key) - {pod.uid, *(c[0] for c in claim.consumers)}
        allocations = filter(None, map(self._state.allocations.of_pod.get, sorted(others)))
        uids = [
            pod.uid,
            *(s.member or "" for s in allocations if not s.recalled and self._is_placed(s)),
        ]
        return [self._cache.pods[uid] for uid in uids[: MOST_CONSUMERS - len(claim.consumers)]]

    def _is_draining(
        self, pod: Pod, assumed: AssumedClaims, use: DeviceClaimUse, now: float
    ) -> bool:
        """Return whether the planned devices are still allocated to an ended pod's claim."""
        assert use.plan is not None
        if not self._real.recorded.would_overbook(use.plan):
            return False
        deadline = (
            self._draining.setdefault(assumed.node, {}).setdefault(pod.uid, now) + _DRAINING_SECONDS
        )
        if now >= deadline:
            self._forget(pod.uid, assumed.node)
            self._cache.follow_devices(self._devices.keep_spent(use))
        self.work_queue.enqueue_at(pod.uid, deadline)
        return True

    def _is_new(self, pod: Pod, write: object, now: float) -> bool:
        unseen = self._unseen.setdefault(pod.uid, {})
        if is_ready := now >= unseen.get(write, 0):
            unseen[write] = now + _UNSEEN_SECONDS
        self.work_queue.enqueue_at(pod.uid, unseen[write])
        return is_ready

    def _may_try(self, pod: Pod, key: ClaimKey, now: float) -> bool:
        if (tries := self._devices.tries.get(key)) is None or now >= tries.retry_at:
            return True
        self.work_queue.enqueue_at(pod.uid, tries.retry_at)
        return False

    def _note_failure(self, pod: Pod, key: ClaimKey, error: ApiError, now: float) -> None:
        """Back off after a failed write to a claim.

        The allocation is kept for another try, unless the server objects or fails for too long.
        """
        tries = self._devices.tries.setdefault(key, ClaimAttempts())
        tries.failures += 1
        tries.failing_since = tries.failing_since or now
        tries.retry_at = now + backoff(tries.failures, first=0.02, longest=5)
        self.work_queue.enqueue_at(pod.uid, tries.retry_at)
        timeout = self._cache.tuning.volume_bind_timeout_seconds
        if is_final(error) or (now >= tries.failing_since + timeout and not is_outdated(error)):
            outcome = "has no clear answer:" if isinstance(error, Unknown) else "fails with"
            self._rest(
                key, tries, f"the write that would allocate it {outcome} {error!s:.500}", now
            )
            self._cache.changes.claims.emit(pod.uid)

    def _rest_if_not_attached(self, claim: ResourceClaim, pod: Pod, now: float) -> None:
        """Back off from a claim whose devices failed to attach, and remember why.

        Once its devices are given back, the claim no longer says what went wrong.
        """
        cause = devices.why_not_attached(claim, now)
        if cause and claim.is_reserved_for(pod.uid):
            tries = self._devices.tries.setdefault(claim.key, ClaimAttempts())
            if now >= tries.rest_until:
                tries.failures += 1
                self._rest(claim.key, tries, cause, now)
                assert claim.attaching is not None
                pause = backoff(tries.failures, first=5, longest=300)
                self._upkeep.avoid(claim.attaching.device, now + pause)

    def _rest(self, key: ClaimKey, tries: ClaimAttempts, error: str, now: float) -> None:
        tries.error, tries.failing_since = error, None
        tries.rest_until = now + backoff(tries.failures, first=1, longest=60)
        for uid in sorted(self._devices.waiting_for(key)):
            self._cache.changes.claims.emit(uid)

    def _claim_changed(self, key: ClaimKey) -> None:
        for uid in filter(self.awaited_since.__contains__, sorted(self._devices.waiting_for(key))):
            self._begun[uid] = None
            self.work_queue.enqueue(uid)
        if self._draining and not ((claim := self._real.claim(key)) and claim.allocation):
            for uid in (uid for pods in self._draining.values() for uid in pods):
                self.work_queue.enqueue(uid)

    def _forget_tries(self, old: Pod | None, new: Pod | None) -> None:
        if self._devices.tries and old and old.pending and not (new and new.pending):
            for key in devices.keys_of(self._cache, old) if self.concerns(old) else ():
                if not self._devices.waiting_for(key):
                    self._devices.tries.pop(key, None)

    def _forget(self, uid: str, node: str) -> None:
        self._unseen.pop(uid, None)
        if self._draining.get(node, {}).pop(uid, None) is not None and not self._draining[node]:
            del self._draining[node]
