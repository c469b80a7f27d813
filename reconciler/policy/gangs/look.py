"""What one look at a gang works from, and the writes that it gathers."""

from dataclasses import dataclass, field

from reconciler.model.pod import Pod
from reconciler.policy import admission
from reconciler.policy.gangs.roster import Roster, Slots
from reconciler.state.board import Board
from reconciler.state.gangs import Gang
from reconciler.state.outbox import Write


@dataclass(slots=True)
class Look:
    board: Board
    gang: Gang
    roster: Roster
    now: float
    slots: list[Slots] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)

    def reject(self, causes: dict[Pod, str]) -> None:
        for pod, cause in causes.items():
            if self.unseat(pod):
                self.writes += admission.reject(self.board, pod, cause)
        if causes:
            self.roster.pending = [pod for pod in self.roster.pending if pod not in causes]

    def unseat(self, pod: Pod) -> bool:
        """Returns whether it worked. A seat lasts while a Binding into it is in flight."""
        if (seat := self.board.seats.of_pod.get(pod.uid)) is not None:
            self.board.release(seat)
        return pod.uid not in self.board.seats.of_pod
