"""The groups of running pods that a search for moves chooses from."""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from reconciler.model.pod import Occupant, Pod
from reconciler.scheduler.moves import policy
from reconciler.scheduler.moves.policy import Immovable
from reconciler.scheduler.placement.domains.search import domain_choices
from reconciler.scheduler.placement.plan import has_slots
from reconciler.scheduler.preemption.victims import Candidates, Loss, PreemptionScope, VictimGroup
from reconciler.scheduler.reservations import usable_nodes
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.nodes import Amounts, Scores, add_at

_MOST_CONSIDERED = 512  # pods, on the nodes that are the least short
_MOST_DOMAINS = 8


class MovableGroups:
    """With `any_job` it has those too that may not be moved, which then go last."""

    def __init__(
        self, candidates: Candidates, now: float, *, sparing: Ask | None, any_job: bool = False
    ) -> None:
        """The request that it is `sparing` loses none of its own job's pods."""
        self.stands_until = math.inf  # when the next job that was moved lately may be moved again
        self._candidates, self.state, self._now = candidates, candidates.state, now
        self._cache, self._sparing, self._any_job = candidates.state.cache, sparing, any_job
        owner = sparing.owner if sparing else None
        promised = (r for r in self.state.reservations if r.promised and r.ask.owner != owner)
        self._promises = [(set(each.quotas), set(each.awaited)) for each in promised if each.quotas]

    def in_the_way_of(
        self, ask: Ask, free: Amounts, unreserved: Amounts, ending: Container[object]
    ) -> list[VictimGroup]:
        """Return those on the nodes that are cheapest to clear, but for pods that are `ending`.

        The ask may use what is `free`. Others may also use the rest of what is `unreserved`, as on
        nodes whose window they would not meet.
        """
        cache, nodes = self._cache, self._cache.nodes
        usable, vacancies = usable_nodes(nodes, ask).tolist(), policy.Vacancies(cache, unreserved)
        columns, _, amounts, _ = cache.endings.current()
        rows, on_node = cache.endings.rows, dict[int, list[Pod]]()
        for pod in self._pods():
            if pod.uid in rows and usable[column := nodes.columns[pod.node or ""]]:
                is_worth_it = pod.uid not in ending and pod.uid not in self._candidates.leaving
                if is_worth_it and vacancies.exist_for(pod) and self._is_ready(pod):
                    on_node.setdefault(column, []).append(pod)
        movable = np.array([rows[pod.uid] for pod in chain(*on_node.values())], np.intp)
        cleared = free.copy()
        add_at(cleared, columns[movable], amounts.take(movable, axis=1))
        if not has_slots(nodes, cleared, ask.members):
            return []
        pods: list[Pod] = []
        is_too_much = len(movable) > _MOST_CONSIDERED
        for column in _cheapest_first(cache, ask, free, cleared) if is_too_much else on_node:
            if len(pods) < _MOST_CONSIDERED:
                pods += on_node.get(column, ())
        return list(self.of(pods))

    def of(self, pods: Iterable[Pod]) -> Iterator[VictimGroup]:
        """Yield the groups that these running pods are in. A pod can be in several."""
        by_app: dict[Application, list[Pod]] = {}
        for pod in pods:
            by_app.setdefault(self._cache.apps.of_pod[pod.uid], []).append(pod)
        for app, own in by_app.items():
            if app.is_gang and len(app.pods) > policy.MOST_MOVED:
                continue
            members = app.pods.values() if app.is_gang else own
            for group in self._candidates.of(app, PreemptionScope(), members):
                if not self._can_come_back(group):
                    continue
                if self.why_immovable(group) is None:
                    yield group
                elif self._any_job:
                    yield replace(group, cost=group.cost._replace(opted_out=True))

    def why_immovable(self, group: VictimGroup) -> Immovable | None:
        cause = policy.why_immovable(self.state, group.app, group.pods, self._now)
        # It would have its whole limit again, and so give its quota back later.
        if cause is None and any(
            not (quotas.isdisjoint(group.app.account.quotas) or awaited.isdisjoint(group.keys))
            for quotas, awaited in self._promises
        ):
            return Immovable.PROMISED
        return cause

    def _pods(self) -> Iterable[Pod]:
        pods = self._cache.pods
        if not self._any_job:
            return map(pods.__getitem__, self.state.moves.consenting)
        ours = (pods.get(key) for key in self._cache.ledger.entries if isinstance(key, str))
        return (pod for pod in ours if pod and pod.work and _is_ordinary(pod))

    def _is_ready(self, pod: Pod) -> bool:
        if self._any_job or (ready := policy.movable_from(self._cache, pod)) <= self._now:
            return True
        self.stands_until = min(self.stands_until, ready)
        return False

    def _can_come_back(self, group: VictimGroup) -> bool:
        """Return whether the group runs whole, so that just these pods would be made again."""
        pods, app, ask = group.pods, group.app, self._sparing
        if group.allocations or not 0 < len(pods) <= policy.MOST_MOVED or not pods[0].live:
            return False
        if ask is not None and app is ask.app and (app.is_gang or ask.parent):
            return False
        if group.cost.loss is Loss.GANG:
            return not (app.is_gang and any(pod.pending for pod in app.pods.values()))
        return not (group.cost.loss is Loss.HEAD and pods[0].is_head)


def _is_ordinary(pod: Pod) -> bool:
    return bool(pod.node and pod.live) and not (pod.is_placeholder or pod.resident)


def _cheapest_first(cache: Cache, ask: Ask, free: Amounts, cleared: Amounts) -> Sequence[int]:
    """Return the nodes that could be cleared for a member: the best domains', the least short."""
    nodes, short = cache.nodes, np.full(cache.nodes.width, math.inf)
    for shape in ask.shapes:
        rows, asked = [nodes.rows[n] for n in shape.requests], np.array([*shape.requests.values()])
        lacking = (1 - free[rows] / asked[:, None]).max(axis=0).clip(0)
        can_be_cleared = (cleared[rows] >= asked[:, None]).all(axis=0)
        short = np.minimum(short, np.where(can_be_cleared, lacking, math.inf))

    def by_shortfall(occupant: Occupant, left: Amounts) -> tuple[Scores, float]:
        return short.clip(max=2), 0.0

    domain = np.full(nodes.width, _MOST_DOMAINS)
    if ask.layout and ask.layout.colocations:
        with cache.devices.foreseen():
            choices = domain_choices(cache, cleared, ask, by_shortfall, _MOST_DOMAINS)
        for rank, masks in reversed(list(enumerate(choices))):
            for mask in {id(each): each for each in masks if each is not None}.values():
                domain[mask] = rank
    in_order = np.lexsort((short, domain))
    columns: list[int] = in_order[short[in_order] < math.inf].tolist()
    return columns
