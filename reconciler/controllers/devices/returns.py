"""Taking back the devices of pods that have lost their allocations, and settling writes in doubt.

Kubernetes never clears a claim that is reserved for a pending pod. What an earlier leader allocated
is left for a moment, so that its pod can be allocated where the devices are.

When a pod ends, its devices are granted again at once, but are written only once Kubernetes has
cleared its claim. Version 1.34 overlooks a claim for extended resources until the pod is deleted or
the claim changes, so that one is touched.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.devices import writes
from reconciler.controllers.devices.writes import ClaimWrite
from reconciler.controllers.writes import PatchPod
from reconciler.kube.errors import ApiError, Unknown, is_outdated
from reconciler.model import events, keys
from reconciler.model.devices.claims import ResourceClaim
from reconciler.model.pod import Pod
from reconciler.model.storage import ClaimKey
from reconciler.policy.backoff import backoff
from reconciler.state.devices.allocations import DeviceClaimUse, SentStatus
from reconciler.state.devices.catalog import Concerned
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.reports import Notice

_UNSEEN_SECONDS = 5.0  # a write that the watch has not shown by then is in doubt
_INHERITED_SECONDS = 2.0


class _Inherited(NamedTuple):
    version: int  # of the pod; an earlier leader's Binding can land for as long as it has this
    since: float


class ReturnController(Controller[ClaimKey]):
    name, lane = "device returns", Lane.FEW

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._state, self._cache, self._real = state, state.cache, state.cache.devices.real
        self._inherited: dict[str, _Inherited] = {}
        self._known: set[str] = set()  # pending pods whose reservations this leader can account for
        self._not_before: dict[ClaimKey, float] = {}
        self._tries: dict[ClaimKey, int] = {}  # writes in a row that did not have their effect
        self._doubled: set[ClaimKey] = set()
        state.cache.changes.device_claim.subscribe(self._claim_changed)
        state.cache.changes.pod.subscribe(self._pod_changed)
        state.cache.changes.ledger.subscribe(self._ledger_changed)
        for key, use in self._real.uses.items():
            if use.sent:  # in an earlier term
                self.work_queue.enqueue(key)
        for uid in self._real.reserved_for:
            if (pod := state.cache.pods.get(uid)) is not None:
                self._pod_changed(None, pod)

    def note_sent(self, use: DeviceClaimUse, sent: SentStatus, now: float) -> None:
        assert use.key is not None
        self._real.set_sent(use, sent)
        self._not_before[use.key] = now + _UNSEEN_SECONDS
        self.work_queue.enqueue_at(use.key, now + _UNSEEN_SECONDS)

    def note_answer(self, write: ClaimWrite, error: ApiError | None, now: float) -> None:
        use = self._real.uses.get(write.key)
        if error is None or use is None or use.sent is None or use.sent.version != write.version:
            return
        if isinstance(error, Unknown):
            self._not_before[write.key] = now
            self.work_queue.enqueue(write.key)
        elif not is_outdated(error):  # else the watch is about to settle it
            freed = [self._cache.devices.node_of(use.plan)] if use.plan else []
            self._real.set_sent(use, None)
            waiting = self._cache.devices.waiting_for(write.key)
            self._cache.follow_devices(Concerned(woken=waiting, claim=write.key, freed=freed))

    def reconcile(self, key: ClaimKey, now: float) -> Sequence[ClaimWrite | PatchPod]:
        use = self._real.uses.get(key)
        if use is None or (claim := use.claim) is None or self._cache.devices.unlisted:
            if use and use.claim:
                self.work_queue.enqueue_at(key, now + _INHERITED_SECONDS)
            return ()
        if now < self._not_before.get(key, 0):
            self.work_queue.enqueue_at(key, self._not_before[key])
            return ()
        if use.sent is not None:
            self._pause(key, now + _UNSEEN_SECONDS)
            return [writes.touch(claim)]
        self._warn_if_doubled(use, now)
        idle = list(filter(self._is_idle, self._consumers(claim)))
        if touches := self._touches(key, idle, now):
            return touches
        if self._is_overlooked(claim):
            # Perhaps again, since Kubernetes may see the touch before it sees the pod's end.
            tries = self._tries[key] = self._tries.get(key, 0) + 1
            self._pause(key, now + backoff(tries, first=1, longest=300))
            return [writes.touch(claim)]
        leaving = {pod.uid for pod in idle if pod.uid not in self._inherited}
        if not leaving:
            self._tries.pop(key, None)
            return ()
        self.note_sent(use, SentStatus(claim.version, None), now)
        return [writes.unreserve(claim, [e for e in claim.consumers if e[0] not in leaving])]

    def answered(
        self, key: ClaimKey, write: ClaimWrite | PatchPod, error: ApiError | None, now: float
    ) -> None:
        if isinstance(write, ClaimWrite) and write.changes_status:
            self._state.tally["device claims returned"] += error is None
            self.note_answer(write, error, now)
        if error is not None and not is_outdated(error):
            self._tries[key] = self._tries.get(key, 0) + 1
            self._pause(key, now + backoff(self._tries[key], first=0.05, longest=10))

    def _is_idle(self, pod: Pod) -> bool:
        return (
            pod.work is not None and pod.pending and pod.uid not in self._state.allocations.of_pod
        )

    def _is_overlooked(self, claim: ResourceClaim) -> bool:
        pods = self._consumers(claim)
        return claim.for_extended_resources and any(pod.work and pod.terminal for pod in pods)

    def _consumers(self, claim: ResourceClaim) -> Iterator[Pod]:
        return filter(None, (self._cache.pods.get(each[0]) for each in claim.consumers))

    def _touches(self, key: ClaimKey, idle: list[Pod], now: float) -> list[PatchPod]:
        touches = []
        for pod in idle:
            if (inherited := self._inherited.get(pod.uid)) is None:
                continue
            if now < (deadline := inherited.since + _INHERITED_SECONDS):
                self.work_queue.enqueue_at(key, deadline)
            elif pod.version == inherited.version:
                touches.append(PatchPod(pod, {keys.FENCE: str(pod.version)}))
                self.work_queue.enqueue_at(key, now + _INHERITED_SECONDS)
            else:
                del self._inherited[pod.uid]
        return touches

    def _warn_if_doubled(self, use: DeviceClaimUse, now: float) -> None:
        """Warn if a pod of ours is already bound with a device that another claim has too."""
        if use.key not in self._doubled or use.recorded is None:
            return
        self._doubled.discard(use.key)
        device = self._real.recorded.overbooked(use.recorded)
        for result, other in self._real.allocated_of({device}) if device else ():
            for pod in () if other is use.claim or result.admin else self._consumers(other):
                if pod.work and pod.node and pod.live:
                    self._state.tally["devices allocated twice"] += 1
                    is_own = use.key.namespace == pod.namespace
                    claim = f"claim {'/'.join(use.key)}" if is_own else "another namespace's claim"
                    note = f"Device {device} has also been allocated to {claim}"
                    notice = Notice(pod, *events.DEVICE_ALLOCATED_TWICE, note, True)
                    self._state.reports.notify(notice, now)

    def _pause(self, key: ClaimKey, until: float) -> None:
        self._not_before[key] = until
        self.work_queue.enqueue_at(key, until)

    def _claim_changed(self, key: ClaimKey) -> None:
        use = self._real.uses.get(key)
        if use is None or use.claim is None:
            self._tries.pop(key, None)
        if not (use and use.sent) and key not in self._tries:
            self._not_before.pop(key, None)
            self.work_queue.forget(key)
        if use and use.recorded and self._real.recorded.overbooked(use.recorded):
            self._doubled.add(key)
            self.work_queue.enqueue(key)
        if use is None or use.claim is None:
            return
        if self._is_overlooked(use.claim):
            self.work_queue.enqueue(key)
        for pod in filter(self._is_idle, self._consumers(use.claim)):
            self._note_idle(pod)
            self.work_queue.enqueue(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and new.terminal and new.uid in self._real.made_for:
            self._enqueue_claims(new.uid)
        if old is not None and not (new and new.pending):
            self._inherited.pop(old.uid, None)
            self._known.discard(old.uid)
        elif new is not None and new.uid in self._real.reserved_for and self._is_idle(new):
            self._note_idle(new)
            self._enqueue_claims(new.uid)

    def _note_idle(self, pod: Pod) -> None:
        if pod.uid not in self._known:
            self._known.add(pod.uid)
            self._inherited[pod.uid] = _Inherited(pod.version, self._cache.now)

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        if old is None or old.occupant.shape.devices is None or not isinstance(old.occupant, Pod):
            return
        if (pod := self._cache.pods.get(old.occupant.uid)) is not None and pod.pending:
            self._known.add(pod.uid)
            self._enqueue_claims(pod.uid)

    def _enqueue_claims(self, uid: str) -> None:
        for key in sorted(self._real.reserved_for.get(uid, ())):
            self.work_queue.enqueue(key)
