"""What one sync of a gang works from, and the writes that it gathers."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from reconciler.controllers import filing
from reconciler.controllers.placeholders.gang import Gang
from reconciler.controllers.placeholders.roster import Roster, Slots, count_by_group
from reconciler.controllers.writes import PodWrite
from reconciler.model import events
from reconciler.model.pod import Pod
from reconciler.model.records import Attempt
from reconciler.model.remaking import is_made_again
from reconciler.model.resource_quota import QuotaClass
from reconciler.model.resources import excess
from reconciler.model.wait_reasons import APPLICATION_REJECTED
from reconciler.scheduler.preemption.victims import is_elastic
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice, WaitReason


@dataclass(slots=True)
class Peers:
    """What gangs have to know of each other."""

    # How many of each gang's placeholders are unbound, for autoscalers to see.
    unallocated_placeholders: dict[Gang, int] = field(default_factory=dict)
    queued: dict[Gang, bool] = field(default_factory=dict)  # whether it fits once work has ended
    outgrown: dict[Gang, None] = field(default_factory=dict)  # have allocations, and wait for more
    # By namespace, the gangs with vacant slots, and their allocations that no ResourceQuota counts
    # yet.
    with_vacancies: dict[str, dict[Gang, Counter[QuotaClass]]] = field(default_factory=dict)

    def forget(self, gang: Gang) -> None:
        self.watch(gang, None)
        for each in (self.unallocated_placeholders, self.queued, self.outgrown):
            each.pop(gang, None)

    def uncounted(self, gang: Gang) -> Counter[QuotaClass] | None:
        return self.with_vacancies.get(gang.app.key.namespace, {}).get(gang)

    def watch(self, gang: Gang, uncounted: Counter[QuotaClass] | None) -> None:
        """Have the gang synced when its namespace's quotas or Jobs change or, with None, not."""
        namespace = gang.app.key.namespace
        if uncounted is not None:
            self.with_vacancies.setdefault(namespace, {})[gang] = uncounted
        elif namespace in self.with_vacancies:
            self.with_vacancies[namespace].pop(gang, None)
            if not self.with_vacancies[namespace]:
                del self.with_vacancies[namespace]


@dataclass(slots=True)
class GangSync:
    state: LeaderState
    gang: Gang
    peers: Peers
    roster: Roster
    now: float
    slots: list[Slots] = field(default_factory=list)
    writes: list[PodWrite] = field(default_factory=list)
    taking_over: bool = False  # it is this leader's first sync of a gang that is older
    inherited: bool = False  # so it is, or the last leader's record has only now landed
    undeclared: WaitReason | None = None  # why its source gives no declaration
    recheck: float = math.inf  # when the gang is to be synced again
    # The rank of each allocation, once that is needed.
    ranks: Mapping[Hashable, int] = field(default_factory=dict)
    _written: tuple[Attempt, str] | None = None

    @property
    def record_text(self) -> str:
        """Return the attempt's text, cached: it can be long, and one sync may write it often."""
        if self._written is None or self._written[0] is not self.gang.attempt:
            self._written = self.gang.attempt, self.gang.attempt.text
        return self._written[1]

    @property
    def has_started(self) -> bool:
        attempt = self.gang.attempt
        return bool(attempt.used) or any(map(self.is_of_attempt, self.roster.running))

    @property
    def grows_singly(self) -> bool:
        """Return whether each member starts as soon as it fits, as in a running elastic gang."""
        return self.has_started and is_elastic(self.gang.app, self.roster.live)

    @property
    def lost_members(self) -> dict[str, int]:
        """Return how many members of each group were bound, and neither run nor have succeeded."""
        running, ended = self.roster.running, self.roster.ended
        succeeded = (pod for pod in ended if pod.phase == "Succeeded" and self.is_of_attempt(pod))
        present = count_by_group((*running, *succeeded))
        return excess(self.gang.attempt.used, present) if running else {}

    def is_of_attempt(self, pod: Pod) -> bool:
        return pod.ours.attempt is not None and pod.ours.attempt.number == self.gang.attempt.number

    def is_before(self, deadline: float) -> bool:
        """Return whether that time is still to come. If so, the gang is synced again then."""
        if self.now < deadline:
            self.recheck = min(self.recheck, deadline)
        return self.now < deadline

    def say(self, pod: Pod, kind: events.EventKind, note: str, *, warning: bool = True) -> None:
        """Send an event, once for each pod and text."""
        if self.gang.events.is_new_for(pod.uid, (kind, note), self.gang.app.pods):
            self._notify(pod, kind, note, warning)

    def announce(self, kind: events.EventKind, note: str, *, warning: bool = False) -> bool:
        """Send an event to the lead pod, once for each attempt. Returns whether it did."""
        lead = self.roster.lead
        if lead is None or not self.gang.events.is_new_in(self.gang.attempt.number, kind):
            return False
        self._notify(lead, kind, note, warning)
        return True

    def _notify(self, pod: Pod, kind: events.EventKind, note: str, warning: bool) -> None:
        self.state.reports.notify(Notice(pod, *kind, note, warning), self.now)

    def reject(self, causes: dict[Pod, str]) -> None:
        """Fail all these pods or, if any of them would only be made again, have them all wait."""
        must_wait = any(map(is_made_again, causes))
        for pod, cause in causes.items():
            if not self.deallocate(pod):
                continue
            if must_wait:
                wait = WaitReason(APPLICATION_REJECTED, "The gang is rejected", cause, exact=True)
                filing.set_waiting(self.state, pod, wait)
            else:
                self.writes.append(filing.fail(self.state, pod, APPLICATION_REJECTED, cause, {}))
        if causes:
            self.roster.set_pending([pod for pod in self.roster.pending if pod not in causes])

    def deallocate(self, pod: Pod) -> bool:
        """Release the pod's allocation, and return whether it is gone.

        It lasts while a Binding into it is in flight.
        """
        if (allocation := self.state.allocations.of_pod.get(pod.uid)) is not None:
            self.state.allocations.release(allocation)
        return pod.uid not in self.state.allocations.of_pod

    def release_allocations(self, cause: str | None = None) -> None:
        for allocation in list(self.gang.allocations):
            self.state.allocations.release(allocation, cause)
