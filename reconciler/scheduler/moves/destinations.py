"""Where the replacements of running pods could start, by the rules that they will be placed by."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from reconciler.model import keys
from reconciler.model.pod import Occupant, Pod
from reconciler.model.records import HeldSlot
from reconciler.model.resources import excess, total
from reconciler.model.shape import Template
from reconciler.scheduler import durations
from reconciler.scheduler.moves.outcomes import Relocation
from reconciler.scheduler.placement import volume_rules
from reconciler.scheduler.placement.domains.layouts import Layouts, lone_layout, with_nodes
from reconciler.scheduler.placement.domains.search import place
from reconciler.scheduler.placement.plan import Plan
from reconciler.scheduler.preemption.grace import grace_of
from reconciler.scheduler.preemption.victims import VictimGroup
from reconciler.scheduler.reservations import available, fixed_ahead_of
from reconciler.state.backlog import Ask, Duration, Need, Tier
from reconciler.state.cache import Cache
from reconciler.state.commitments import AnyCommitment
from reconciler.state.layout import NO_MODEL, Colocation, Layout, Tie, TopologyConstraint
from reconciler.state.leader import LeaderState
from reconciler.state.moves import RETURN_SECONDS
from reconciler.state.nodes import common
from reconciler.state.trial import Trial


class DestinationSearch:
    """Places groups that a trial has removed, each beside what was placed before it."""

    def __init__(
        self, state: LeaderState, placed: Trial, ahead: Sequence[AnyCommitment], not_before: float
    ) -> None:
        """The groups keep off what is `ahead`, and off the windows that they would meet."""
        self._state, self._cache, self._placed = state, state.cache, placed
        self._ahead, self._not_before = ahead, not_before
        self._taken = np.zeros_like(state.cache.nodes.free)

    def take(self, occupants: Sequence[Occupant], chosen: Plan) -> None:
        for occupant, column in zip(occupants, chosen.columns, strict=True):
            assert column is not None
            self._placed.assume(occupant, column)
            for name, amount in occupant.shape.requests.items():
                self._taken[self._cache.nodes.rows[name], column] += amount

    def relocate(self, group: VictimGroup) -> Relocation | None:
        """Return the group's destination and take it, or None if it has none."""
        cache, ask = self._cache, _replacement_of(self._state, group)
        gone = self._not_before + max(grace_of(cache, pod) for pod in group.pods)
        kept = [*self._ahead, *fixed_ahead_of(self._state, ask, gone + RETURN_SECONDS)]
        free = available(cache, ask, kept).free - self._taken
        # A template has no volumes, so those of the pod that it stands for choose its nodes.
        templated = (p for p, o in zip(group.pods, ask.occupants, strict=True) if p is not o)
        rules = [
            mask for p in templated if p.claims for _, mask in volume_rules.exclusions(cache, p)
        ]
        chosen = place(cache, free * common(rules) if rules else free, ask, best=True)
        if not chosen.whole:
            return None
        self.take(ask.occupants, chosen)
        slots = {
            pod.uid: HeldSlot(node=cache.nodes.names[column], size=dict(occupant.shape.requests))
            for pod, occupant, column in zip(group.pods, ask.occupants, chosen.columns, strict=True)
            if column is not None
        }
        return Relocation(group, slots, list(ask.examples), ask.duration.limit)


def _replacement_of(state: LeaderState, group: VictimGroup) -> Ask:
    """Return the request that the group's next pods will make."""
    cache, app, pods = state.cache, group.app, group.pods
    needs = [Need(_successor_of(state, group, pod), pod.ours.group) for pod in pods]
    requests, lead = total(need.occupant.shape.charge for need in needs), pods[0]
    duration = _whole_duration(cache, group)
    ask = Ask(lead.uid, app, lead, needs, requests, lead.priority, Tier.QUEUED, None, (), duration)
    layout = lone_layout(lead) if len(pods) == 1 else None
    if (gang := state.gangs.get(app)) and gang.rules:
        rules = [_no_worse(cache, rule, pods) for rule in gang.rules if rule.tie is not Tie.MODEL]
        going, names = set(group.keys), gang.declaration.groups if gang.declaration else ()
        staying = (each for each in with_nodes(state, app, ()) if each.key not in going)
        layout = Layouts(state, rules, names, staying, needs).of(range(len(needs)))
    if models := tuple(_on_the_same_models(cache, pods)):
        layout = layout or Layout()
        layout = layout._replace(colocations=(*models, *layout.colocations))
    ask.layout = layout
    return ask


def _successor_of(state: LeaderState, group: VictimGroup, pod: Pod) -> Occupant:
    """Return the pod, or a template if its replacement gets new devices or a larger slot."""
    gang, shape = state.gangs.get(group.app), pod.shape
    slot = gang.templates.get(pod.ours.group or "") if gang else None
    if slot is not None and excess(slot.shape.requests, shape.requests):
        shape = slot.shape
    elif shape.devices is None:
        return pod
    return Template(pod.namespace, pod.labels, shape)


def _whole_duration(cache: Cache, group: VictimGroup) -> Duration:
    """Return for how long the next pods can run. A requeued job has its whole limit again."""
    app, timing, longest = group.app, cache.timing, 0.0
    for pod in group.pods:
        limit, left = timing.time_limit(pod, app), timing.run_time(pod, app)[0]
        if not (limit and left and (stay := durations.duration_of(cache, app, [pod]).limit)):
            return Duration()
        longest = max(longest, stay - left + limit + cache.jobs.of_pod[pod.uid].extension)
    return Duration(longest if longest < math.inf else None)


def _no_worse(cache: Cache, rule: TopologyConstraint, pods: Sequence[Pod]) -> TopologyConstraint:
    """Return a preferred topology as required, if the gang has it now or would wait for it."""
    if rule.required or rule.label is None or not cache.nodes.any_has(rule.label):
        return rule
    members = (pod for pod in pods if rule.part_of(pod.ours.group or "", 0) is not None)
    nodes = filter(None, (cache.nodes.get(pod.node or "") for pod in members))
    is_met = len({node.labels.get(rule.label) for node in nodes}) == 1
    waits = any(keys.TOPOLOGY_WAIT in pod.ours.annotations for pod in pods)
    return rule._replace(required=is_met or waits)


def _on_the_same_models(cache: Cache, pods: Sequence[Pod]) -> Iterator[Colocation]:
    """Yield what keeps each pod on its model, so that a move changes neither speed nor quota."""
    slots: defaultdict[str, list[int]] = defaultdict(list)
    for slot, pod in enumerate(pods if cache.ledger.models else ()):
        requests = pod.shape.requests
        if cache.nodes.accelerated(requests) or not cache.ledger.named_by_model.isdisjoint(
            requests
        ):
            slots[cache.ledger.models.get(pod.node or "", NO_MODEL)].append(slot)
    for model, on_it in slots.items():
        yield Colocation(Tie.MODEL, cache.tuning.model_label, tuple(on_it), model)
