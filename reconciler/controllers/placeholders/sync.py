"""What one sync of a gang works from, and the writes that it gathers."""

from dataclasses import dataclass, field

from reconciler.controllers import filing
from reconciler.controllers.placeholders.gang import Gang
from reconciler.controllers.placeholders.roster import Roster, Slots
from reconciler.controllers.writes import PodWrite
from reconciler.model.pod import Pod
from reconciler.state.leader import LeaderState


@dataclass(slots=True)
class Peers:
    """What gangs have to know of each other."""

    unseated_placeholders: int = 0
    in_line: dict[Gang, None] = field(default_factory=dict)  # whose clocks go by `Gang.in_line`
    with_vacancies: dict[str, dict[Gang, None]] = field(default_factory=dict)  # by namespace

    def watch(self, gang: Gang, has_vacancies: bool) -> None:
        """While it has, it is synced when its namespace's quotas or Jobs change."""
        namespace = gang.app.key.namespace
        if has_vacancies:
            self.with_vacancies.setdefault(namespace, {})[gang] = None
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

    def reject(self, causes: dict[Pod, str]) -> None:
        for pod, cause in causes.items():
            if self.unseat(pod):
                self.writes += filing.reject(self.state, pod, cause)
        if causes:
            self.roster.set_pending([pod for pod in self.roster.pending if pod not in causes])

    def unseat(self, pod: Pod) -> bool:
        """Returns whether it worked. A seat lasts while a Binding into it is in flight."""
        if (seat := self.state.seats.of_pod.get(pod.uid)) is not None:
            self.state.seats.release(seat)
        return pod.uid not in self.state.seats.of_pod
