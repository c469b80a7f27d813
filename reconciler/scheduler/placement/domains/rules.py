"""Turns a gang's topology requests into its constraints, or says what is wrong with them.

A gang with accelerators is compact by default, unless it spreads itself over anything wider than
nodes. Pods that are no gang, and share an application id or an owner, start singly and follow the
first. A pod with neither is only kept to nodes that have the label.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from reconciler.model import keys
from reconciler.model.declaration import TaskGroup
from reconciler.model.memo import remembered
from reconciler.model.pod import Pod
from reconciler.model.shape import Shape
from reconciler.model.topology_requests import (
    NO_TOPOLOGY_REQUESTS,
    OWN_GROUP,
    TopologyRequest,
    TopologyRequests,
    read_topology_requests,
)
from reconciler.scheduler.placement.levels import levels
from reconciler.state.cache import Cache
from reconciler.state.layout import Tie, TopologyConstraint

_Groups = Mapping[str, TaskGroup]
_Said = tuple[tuple[str | None, TopologyRequests], ...]


class TopologyConstraints(NamedTuple):
    rules: tuple[TopologyConstraint, ...] = ()
    fault: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def waits_for_preferred(self) -> bool:
        return any(rule.until for rule in self.rules)

    @property
    def is_strict(self) -> bool:
        """Return whether the gang's pods may never be placed one by one."""
        return bool(self.fault) or any(r.required and r.tie is not Tie.MODEL for r in self.rules)


def constraints_for(
    cache: Cache,
    groups: _Groups,
    pods: Sequence[Pod],
    now: float,
    *,
    waiting_since: float | None,
    partly_run: bool,
) -> TopologyConstraints:
    """Return the constraints that a gang's groups, pods and objects ask for.

    A gang that has started waits for its preferred domain no longer, and segments need not divide
    one that has partly run.
    """
    said = tuple(dict.fromkeys(_said(cache, groups, pods)))
    end = None if waiting_since is None else waiting_since + _wait_of(said)
    until = end if end is not None and now < end and _wait_of(said) else None
    return _constraints(cache, cache.nodes.epoch, tuple(groups.items()), said, until, partly_run)


def _wait_of(said: _Said) -> float:
    return max((asked.wait for _, asked in said), default=0)


@remembered(64)
def _constraints(
    cache: Cache,
    epoch: int,
    named_groups: tuple[tuple[str, TaskGroup], ...],
    said: _Said,
    until: float | None,
    partly_run: bool,
) -> TopologyConstraints:
    """Build the constraints. It is cached, as a gang is synced often and many gangs are alike."""
    groups = dict(named_groups)
    if fault := next((asked.fault for _, asked in said if asked.fault), None):
        return TopologyConstraints(fault=fault)
    try:
        found = _resolved(cache, groups, said)
        for rule, request in () if partly_run else found.items():
            if rule.size and (members := sum(size for _, size in rule.groups or ())) % rule.size:
                raise ValueError(
                    f"{_describe(request)}, and {rule.size} does not divide the {members} members"
                )
    except ValueError as error:
        return TopologyConstraints(fault=str(error))
    rules, warnings = [], list(_oddities(cache, found, _wait_of(said)))
    for rule in found:
        if until and not rule.required and cache.nodes.any_has(rule.label or ""):
            rules.append(rule._replace(required=True, until=until))
        else:
            rules.append(rule)
    rules += _exclusive(groups)
    anywhere = {group for group, asked in said if asked.anywhere}
    return TopologyConstraints(
        (*rules, *_defaults(cache, groups, rules, anywhere)), None, tuple(warnings)
    )


def _said(
    cache: Cache, groups: _Groups, pods: Sequence[Pod]
) -> Iterator[tuple[str | None, TopologyRequests]]:
    """Yield the topology requests, each with its group, or None if it is for the whole gang."""
    for name, group in groups.items():
        if (asked := read_topology_requests(group.annotations)) is not NO_TOPOLOGY_REQUESTS:
            yield name, asked
    for pod in pods:
        if (
            pod.ours.annotations
            and (asked := read_topology_requests(pod.ours.annotations)) is not NO_TOPOLOGY_REQUESTS
        ):
            yield pod.ours.group or "", asked
    if cache.sources.topology_is_requested:
        for pod in {(each.owner, each.ours.member): each for each in pods}.values():
            yield from ((None, asked) for asked in cache.sources.topology_requests_of(pod))


def _resolved(
    cache: Cache, groups: _Groups, said: _Said
) -> dict[TopologyConstraint, TopologyRequest]:
    """Return each request's constraint. Raises ValueError if one is invalid, or two conflict."""
    sharing: dict[str | None, set[str | None]] = {}
    for group, asked in said:
        for request in asked.requests:
            sharing.setdefault(request.scope, set()).add(group)
    rules: dict[TopologyConstraint, TopologyRequest] = {}
    seen: dict[object, tuple[TopologyConstraint, TopologyRequest]] = {}
    for group, asked in said:
        for request in asked.requests:
            names = (
                {request.group or group} if request.scope == OWN_GROUP else sharing[request.scope]
            )
            whole = request.scope is None or not names <= groups.keys()
            rule = _rule(cache, request, {n: g for n, g in groups.items() if whole or n in names})
            scope = None if whole or len(names) == len(groups) else rule.groups
            if request.scope is None and not request.size:
                rule = rule._replace(groups=None)
            elif request.scope is not None and whole and group is not None:
                rule = rule._replace(groups=((group, 0),))  # it takes no slot of the gang
                scope = rule.groups
            nested = request.size if request.said_by.endswith("constraints") else bool(request.size)
            earlier, first = seen.setdefault((scope, request.required, nested), (rule, request))
            if (earlier.label, earlier.size) != (rule.label, rule.size):
                raise ValueError(f"{_describe(first)} contradicts {_describe(request)}")
            rules[rule] = request
    return rules


def _rule(cache: Cache, request: TopologyRequest, groups: _Groups) -> TopologyConstraint:
    sizes = {name: group.min_members for name, group in groups.items()}
    if request.size and sum(sizes.values()) % request.size:
        # A launcher or a driver has no rank.
        sizes = {n: size for n, size in sizes.items() if _is_accelerated(cache, groups[n])} or sizes
    tie = Tie.SEGMENT if request.size else Tie.DOMAIN
    return TopologyConstraint(
        tie,
        _label(cache, request),
        request.required,
        tuple(sizes.items()) or None,
        request.size,
    )


def _label(cache: Cache, request: TopologyRequest) -> str:
    known, level = levels(cache), request.level
    if isinstance(level, str):
        # Volcano's tiers and KAI's aliases have short names, such as `zone`.
        ending = (each for each in known if each.rpartition("/")[2] == level)
        return level if cache.nodes.any_has(level) else next(ending, level)
    if not 1 <= level <= len(known):
        raise ValueError(
            f"{request.said_by} is {level}, and the nodes have {len(known)} level(s): "
            f"{', '.join(known) or 'none'} (RECONCILER_TOPOLOGY_LEVELS)"
        )
    return known[-level]


def _describe(request: TopologyRequest) -> str:
    segments = f"segments of {request.size} in " if request.size else ""
    return f"{request.said_by} asks for {segments}{request.level}"


def _oddities(
    cache: Cache, rules: Mapping[TopologyConstraint, TopologyRequest], wait: float
) -> Iterator[str]:
    known = levels(cache)
    required = [
        known.index(r.label) for r in rules if r.required and not r.size and r.label in known
    ]
    for rule, request in rules.items():
        if rule.required:
            continue
        if cache.nodes.count and not cache.nodes.any_has(rule.label or ""):
            yield f"{_describe(request)}, which is a label of 0 nodes; it is ignored"
        elif rule.label in known and known.index(rule.label) < max(required, default=0):
            yield f"{_describe(request)}, which is wider than the required {known[max(required)]}"
    if wait and all(rule.required for rule in rules):
        yield f"{keys.TOPOLOGY_WAIT} is ignored, as no topology is preferred"


def _exclusive(groups: _Groups) -> Iterator[TopologyConstraint]:
    """Yield a constraint for each set of groups that needs a domain to itself.

    The members' own affinities say the same, but the planner would have to search for it.
    """
    sharing: dict[tuple[str, str], list[tuple[str, int]]] = {}
    for name, group in groups.items():
        if group.own_domain and group.min_members:
            sharing.setdefault(group.own_domain, []).append((name, group.min_members))
    for (label, _), sizes in sharing.items():
        yield TopologyConstraint(Tie.DOMAIN, label, True, tuple(sizes), exclusive=True)


def _defaults(
    cache: Cache, groups: _Groups, rules: Sequence[TopologyConstraint], anywhere: set[str | None]
) -> Iterator[TopologyConstraint]:
    label = cache.tuning.model_label
    if not (cache.nodes.any_has(label) or levels(cache)):
        return
    accelerated = {n: group for n, group in groups.items() if _is_accelerated(cache, group)}
    for name, group in accelerated.items() if cache.nodes.any_has(label) else ():
        if not _names(group.shape, label):
            yield TopologyConstraint(Tie.MODEL, label, True, ((name, group.min_members),))
    preferring = [rule for rule in rules if rule.tie is Tie.DOMAIN and not rule.required]
    compact = tuple(
        (name, group.min_members)
        for name, group in accelerated.items()
        if anywhere.isdisjoint((name, None))
        and all(rule.part_of(name, 0) is None for rule in preferring)
        and not _wants_to_be_apart(group.shape)
    )
    if len(compact) > 1 and cache.nodes.any_has(label):  # a master does best on its workers' model
        yield TopologyConstraint(Tie.MODEL, label, False, compact)
    elif levels(cache) and sum(members for _, members in compact) > 1:
        yield TopologyConstraint(Tie.DOMAIN, None, False, compact)


def _is_accelerated(cache: Cache, group: TaskGroup) -> bool:
    return cache.nodes.accelerated(group.shape.requests)


def _names(shape: Shape, label: str) -> bool:
    terms = (shape.node_rules.selector, *(shape.node_rules.required or ()))
    return any(each.key == label and each.operator in ("In", "Exists") for t in terms for each in t)


def _wants_to_be_apart(shape: Shape) -> bool:
    """Return whether the pods ask to be spread over domains, which overrides our default."""
    affinity = (shape.placement.get("affinity") or {}).get("podAntiAffinity") or {}
    terms = [
        *(shape.placement.get("topologySpreadConstraints") or ()),
        *(affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or ()),
        *(
            each["podAffinityTerm"]
            for each in affinity.get("preferredDuringSchedulingIgnoredDuringExecution") or ()
        ),
    ]
    return any(each.get("topologyKey") != "kubernetes.io/hostname" for each in terms)
