"""Choosing the fewest and cheapest moves with which a request fits, and every moved pod too.

Preemption's search chooses what is to go. Each group that then has nowhere to go is ruled out, and
the search starts again.
"""

from collections.abc import Hashable, Sequence

from reconciler.model.resources import Resources, excess, total
from reconciler.model.shape import Shape
from reconciler.scheduler.guarantees import cluster_size
from reconciler.scheduler.moves.destinations import DestinationSearch
from reconciler.scheduler.moves.outcomes import Move
from reconciler.scheduler.moves.policy import MOST_MOVED
from reconciler.scheduler.preemption.search import VictimSearch
from reconciler.scheduler.preemption.victim_set import VictimSet
from reconciler.scheduler.preemption.victims import Cost, Loss, VictimGroup
from reconciler.scheduler.reservations import capacities_of
from reconciler.scheduler.verdict import Available
from reconciler.state.backlog import Ask
from reconciler.state.commitments import AnyCommitment
from reconciler.state.leader import LeaderState
from reconciler.state.trial import Trial

_MOST_ROUNDS = 24
_MOST_WORK, _WORK_TO_PLACE = 2000, 6  # in groups looked at; and what each chosen pod counts for


def search_moves(
    state: LeaderState,
    ask: Ask,
    trial: VictimSet,
    groups: list[VictimGroup],
    usable: Available,
    ahead: Sequence[AnyCommitment],
) -> Move | None:
    """Return a plan in which nobody uses what is `ahead`, or None if none was found."""
    cache, work = state.cache, 0
    search = _FewestMoves(cache, ask, trial, cache.nodes.free - usable.free, usable.kept)
    for number in range(_MOST_ROUNDS):
        if work > _MOST_WORK or (chosen := search.run(groups)) is None:
            break
        going = sorted(trial.taken, key=search.size_of, reverse=True)
        if (pods := sum(len(each.pods) for each in going)) > MOST_MOVED:
            break
        with Trial(cache.ledger) as placed:
            destinations = DestinationSearch(state, placed, ahead, cache.now)
            destinations.take(ask.occupants, chosen)
            found = {group: destinations.relocate(group) for group in going}
        if all(found.values()):
            capacities = capacities_of(cache.nodes, ask.occupants, chosen)
            return Move(ask, list(filter(None, found.values())), capacities)
        trial.give_back(*going)
        work += len(groups) + _WORK_TO_PLACE * pods + search.effort
        stranded = {group for group, relocation in found.items() if relocation is None}
        # On many like nodes, each round would fail as the last did.
        is_late = 2 * work > _MOST_WORK or 2 * number >= _MOST_ROUNDS
        sizes = [each.charge for each in stranded] if is_late else []
        groups = [each for each in groups if each not in stranded and each.charge not in sizes]
    trial.give_back(*trial.taken)
    return None


class _FewestMoves(VictimSearch):
    """Nothing that moves has to wait, so its priority and its role cost nothing."""

    def size_of(self, group: VictimGroup) -> float:
        """Return the largest share of the cluster that the group has of any resource."""
        size = cluster_size(self.nodes)
        return max(
            (n / size[name] for name, n in group.charge.items() if size.get(name)), default=0
        )

    def _cost(self, group: VictimGroup) -> Cost:
        """Return a cost by the number of pods, then their size, then how long they have run."""
        began = int(min(pod.ours.bound_at or 0 for pod in group.pods))
        return group.cost._replace(
            must_wait=False,
            loss=Loss.SPARE,
            grace_minutes=0,
            priority=0,
            seniority=(self.size_of(group), -began),
        )

    def _in_order(self, shape: Shape, column: int) -> list[tuple[VictimGroup, list[Hashable]]]:
        """Return the largest first, until the cheapest of the rest makes up what is still short."""
        here, short = self.on_node[column], self._short(shape, column)
        if len(here) < 2 or not short:
            return here
        entries, removed = self.cache.ledger.entries, self.trial.removed
        frees: dict[VictimGroup, Resources] = {
            group: total(entries[key].requests for key in keys if key not in removed)
            for group, keys in here
        }

        def by_gain(group: VictimGroup) -> tuple[tuple[float, ...], float]:
            gain = sum(min(frees[group].get(name, 0) / n, 1) for name, n in short.items())
            return self.costs[group].grade, -gain / len(group.pods)

        in_order = sorted(here, key=lambda each: by_gain(each[0]))
        for place, (group, _) in enumerate(in_order):
            if not (rest := excess(short, frees[group])):
                enough = (each for each in in_order[place:] if not excess(short, frees[each[0]]))
                last = min(enough, key=lambda each: self.costs[each[0]])
                return [*in_order[:place], last, *(e for e in in_order[place:] if e is not last)]
            short = dict(rest)
        return in_order
