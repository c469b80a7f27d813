from reconciler.model.pod import Pod, with_claims
from reconciler.state.board import Board
from reconciler.state.cache import Cache
from reconciler.state.nodes import Mask
from reconciler.state.reports import Wait
from reconciler.state.seats import Seat


def obstacle(board: Board, pod: Pod, now: float) -> Wait | None:
    """Why the pod's claims would stop it on any node."""
    return Wait("Unsupported", "The pod will not be scheduled", "it has 1 or more claims")


def exclusions(cache: Cache, pod: Pod) -> list[tuple[str, Mask]]:
    """Each volume rule that concerns the pod, and the nodes that pass it."""
    return []


def are_ready(board: Board, seat: Seat) -> bool:
    """Whether the seat's pod may be bound. If not, the seat is put on `board.to_provision`."""
    return with_claims(seat.occupant) is None
