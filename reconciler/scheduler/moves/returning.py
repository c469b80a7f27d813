"""What is kept for the parties to a move: the work that it makes way for, and the moved jobs."""

from collections.abc import Hashable, Iterable

from reconciler.model.pod import Pod
from reconciler.model.resources import excess, total
from reconciler.state.backlog import Ask
from reconciler.state.commitments import CapacityByNode, Commitment, Holder
from reconciler.state.leader import LeaderState
from reconciler.state.moves import DestinationKey, replaces_a_moved_pod
from reconciler.state.preemptions import MOVED


def destinations_for(state: LeaderState, ask: Ask) -> tuple[Hashable, ...]:
    """Return the owners of the commitments that are kept for the request, if they cover it."""
    if not (kept := state.moves.destinations):
        return ()
    of_pod = state.cache.jobs.of_pod
    pods = [each for each in (ask.lead, *ask.occupants) if isinstance(each, Pod)]
    jobs = dict.fromkeys(
        job
        for pod in pods
        if (job := of_pod.get(pod.uid)) is not None and job in kept
        if replaces_a_moved_pod(job, pod)
    )
    own = [each for job in jobs for each in kept[job]]
    asked = total(each.shape.requests for each in ask.occupants)
    if not ask.is_gang:  # the smallest that will do, which leaves the larger to the job's others
        own = sorted((each for each in own if not excess(asked, _size(each))), key=_weight)[:1]
    if not own or excess(asked, total(each.holder.requests for each in own)):
        return ()
    return tuple(each.holder.owner for each in own)


def held_by_a_move(state: LeaderState, ask: Ask) -> CapacityByNode | None:
    """Return the nodes on which a move keeps capacity for the request, or None if none does."""
    if ask.destinations:
        kept: Iterable[CapacityByNode] = (
            each.capacities for each in map(state.commitments.get, ask.destinations) if each
        )
        return {node: amounts for each in kept for node, amounts in each.items()}
    plan = state.preemptions.get(ask.owner)
    return plan.capacities if plan and plan.reason == MOVED else None


def is_party_to_a_move(state: LeaderState, ask: Ask) -> bool:
    """Return whether a move is to give the request its capacity, so that it needs nothing else."""
    return held_by_a_move(state, ask) is not None or is_inherited(state, ask)


def is_inherited(state: LeaderState, ask: Ask) -> bool:
    """Return whether an earlier leader's moves for the request are yet to be planned again."""
    uids = state.moves.inherited
    return bool(uids) and not uids.isdisjoint(ask.app.pods if ask.is_gang else [ask.owner])


def _size(kept: Commitment[Holder]) -> dict[str, int]:
    assert isinstance(kept.holder.owner, DestinationKey)
    return dict(kept.holder.owner.size)


def _weight(kept: Commitment[Holder]) -> tuple[int, int]:
    return len(size := _size(kept)), sum(size.values())
