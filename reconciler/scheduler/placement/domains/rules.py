"""From the wishes of a gang's pods and objects to its rules, or to what is wrong with them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from reconciler.model import keys
from reconciler.model.declaration import TaskGroup
from reconciler.model.memo import remembered
from reconciler.model.pod import Pod
from reconciler.model.shape import Shape
from reconciler.model.wishes import NO_WISHES, OWN_GROUP, Wish, Wishes, read_wishes
from reconciler.scheduler.placement.levels import levels
from reconciler.state.cache import Cache
from reconciler.state.layout import Rule, Tie

_Groups = Mapping[str, TaskGroup]
_Said = tuple[tuple[str | None, Wishes], ...]


class Ruling(NamedTuple):
    rules: tuple[Rule, ...] = ()
    fault: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def holds_out(self) -> bool:
        return any(rule.until for rule in self.rules)

    @property
    def is_strict(self) -> bool:
        """Whether its pods may never go singly."""
        return bool(self.fault) or any(r.required and r.tie is not Tie.MODEL for r in self.rules)


def ruling_for(
    cache: Cache,
    groups: _Groups,
    pods: Sequence[Pod],
    now: float,
    *,
    waiting_since: float | None,
    partly_run: bool,
) -> Ruling:
    """A gang that has started holds out no longer, and one that has partly run has any size."""
    said = tuple(dict.fromkeys(_said(cache, groups, pods)))
    end = None if waiting_since is None else waiting_since + _wait_of(said)
    until = end if end is not None and now < end and _wait_of(said) else None
    return _ruling(cache, cache.nodes.epoch, tuple(groups.items()), said, until, partly_run)


def _wait_of(said: _Said) -> float:
    return max((wishes.wait for _, wishes in said), default=0)


@remembered(64)
def _ruling(
    cache: Cache,
    epoch: int,
    named_groups: tuple[tuple[str, TaskGroup], ...],
    said: _Said,
    until: float | None,
    partly_run: bool,
) -> Ruling:
    """A gang is synced several times as it starts, and many gangs are alike."""
    groups = dict(named_groups)
    if fault := next((wishes.fault for _, wishes in said if wishes.fault), None):
        return Ruling(fault=fault)
    try:
        found = _resolved(cache, groups, said)
        for rule, wish in () if partly_run else found.items():
            if rule.size and (members := sum(size for _, size in rule.groups or ())) % rule.size:
                raise ValueError(
                    f"{_describe(wish)}, and {rule.size} does not divide the {members} members"
                )
    except ValueError as error:
        return Ruling(fault=str(error))
    rules, warnings = [], list(_oddities(cache, found, _wait_of(said)))
    for rule in found:
        if until and not rule.required and cache.nodes.any_has(rule.label or ""):
            rules.append(rule._replace(required=True, until=until))
        else:
            rules.append(rule)
    rules += _exclusive(groups)
    anywhere = {group for group, wishes in said if wishes.anywhere}
    return Ruling((*rules, *_defaults(cache, groups, rules, anywhere)), None, tuple(warnings))


def _said(
    cache: Cache, groups: _Groups, pods: Sequence[Pod]
) -> Iterator[tuple[str | None, Wishes]]:
    """Each with the group that says so, if it is no object that speaks for all."""
    for name, group in groups.items():
        if (wishes := read_wishes(group.annotations)) is not NO_WISHES:
            yield name, wishes
    for pod in pods:
        if pod.ours.marks and (wishes := read_wishes(pod.ours.marks)) is not NO_WISHES:
            yield pod.ours.group or "", wishes
    if cache.sources.some_object_wishes:
        for pod in {(each.owner, each.ours.member): each for each in pods}.values():
            yield from ((None, wishes) for wishes in cache.sources.wishes_of(pod))


def _resolved(cache: Cache, groups: _Groups, said: _Said) -> dict[Rule, Wish]:
    """Raises ValueError with the cause."""
    sharing: dict[str | None, set[str | None]] = {}
    for group, wishes in said:
        for wish in wishes.wishes:
            sharing.setdefault(wish.scope, set()).add(group)
    rules: dict[Rule, Wish] = {}
    seen: dict[object, tuple[Rule, Wish]] = {}
    for group, wishes in said:
        for wish in wishes.wishes:
            names = {wish.group or group} if wish.scope == OWN_GROUP else sharing[wish.scope]
            whole = wish.scope is None or not names <= groups.keys()
            rule = _rule(cache, wish, {n: g for n, g in groups.items() if whole or n in names})
            scope = None if whole or len(names) == len(groups) else rule.groups
            if wish.scope is None and not wish.size:
                rule = rule._replace(groups=None)
            elif wish.scope is not None and whole and group is not None:
                rule = rule._replace(groups=((group, 0),))  # it takes no slot of the gang
                scope = rule.groups
            nested = wish.size if wish.said_by.endswith("constraints") else bool(wish.size)
            earlier, first = seen.setdefault((scope, wish.required, nested), (rule, wish))
            if (earlier.label, earlier.size) != (rule.label, rule.size):
                raise ValueError(f"{_describe(first)} contradicts {_describe(wish)}")
            rules[rule] = wish
    return rules


def _rule(cache: Cache, wish: Wish, groups: _Groups) -> Rule:
    sizes = {name: group.min_members for name, group in groups.items()}
    if wish.size and sum(sizes.values()) % wish.size:
        # A launcher or a driver has no rank.
        sizes = {n: size for n, size in sizes.items() if _is_accelerated(cache, groups[n])} or sizes
    tie = Tie.SEGMENT if wish.size else Tie.DOMAIN
    return Rule(tie, _label(cache, wish), wish.required, tuple(sizes.items()) or None, wish.size)


def _label(cache: Cache, wish: Wish) -> str:
    known, level = levels(cache), wish.level
    if isinstance(level, str):
        # Volcano's tiers and KAI's aliases have short names, such as `zone`.
        ending = (each for each in known if each.rpartition("/")[2] == level)
        return level if cache.nodes.any_has(level) else next(ending, level)
    if not 1 <= level <= len(known):
        raise ValueError(
            f"{wish.said_by} is {level}, and the nodes have {len(known)} level(s): "
            f"{', '.join(known) or 'none'} (RECONCILER_TOPOLOGY_LEVELS)"
        )
    return known[-level]


def _describe(wish: Wish) -> str:
    segments = f"segments of {wish.size} in " if wish.size else ""
    return f"{wish.said_by} asks for {segments}{wish.level}"


def _oddities(cache: Cache, rules: Mapping[Rule, Wish], wait: float) -> Iterator[str]:
    known = levels(cache)
    required = [
        known.index(r.label) for r in rules if r.required and not r.size and r.label in known
    ]
    for rule, wish in rules.items():
        if rule.required:
            continue
        if cache.nodes.count and not cache.nodes.any_has(rule.label or ""):
            yield f"{_describe(wish)}, which is a label of 0 nodes; it is ignored"
        elif rule.label in known and known.index(rule.label) < max(required, default=0):
            yield f"{_describe(wish)}, which is wider than the required {known[max(required)]}"
    if wait and all(rule.required for rule in rules):
        yield f"{keys.TOPOLOGY_WAIT} is ignored, as no topology is preferred"


def _exclusive(groups: _Groups) -> Iterator[Rule]:
    """The members' own affinities say the same, but the planner would have to search for it."""
    sharing: dict[tuple[str, str], list[tuple[str, int]]] = {}
    for name, group in groups.items():
        if group.own_domain and group.min_members:
            sharing.setdefault(group.own_domain, []).append((name, group.min_members))
    for (label, _), sizes in sharing.items():
        yield Rule(Tie.DOMAIN, label, True, tuple(sizes), exclusive=True)


def _defaults(
    cache: Cache, groups: _Groups, rules: Sequence[Rule], anywhere: set[str | None]
) -> Iterator[Rule]:
    label = cache.tuning.model_label
    if not (cache.nodes.any_has(label) or levels(cache)):
        return
    accelerated = {n: group for n, group in groups.items() if _is_accelerated(cache, group)}
    for name, group in accelerated.items() if cache.nodes.any_has(label) else ():
        if not _names(group.shape, label):
            yield Rule(Tie.MODEL, label, True, ((name, group.min_members),))
    preferring = [rule for rule in rules if rule.tie is Tie.DOMAIN and not rule.required]
    compact = tuple(
        (name, group.min_members)
        for name, group in accelerated.items()
        if anywhere.isdisjoint((name, None))
        and all(rule.part_of(name, 0) is None for rule in preferring)
        and not _wants_to_be_apart(group.shape)
    )
    if len(compact) > 1 and cache.nodes.any_has(label):  # a master does best on its workers' model
        yield Rule(Tie.MODEL, label, False, compact)
    elif levels(cache) and sum(members for _, members in compact) > 1:
        yield Rule(Tie.DOMAIN, None, False, compact)


def _is_accelerated(cache: Cache, group: TaskGroup) -> bool:
    return cache.nodes.accelerated(group.shape.requests)


def _names(shape: Shape, label: str) -> bool:
    terms = (shape.node_rules.selector, *(shape.node_rules.required or ()))
    return any(each.key == label and each.operator in ("In", "Exists") for t in terms for each in t)


def _wants_to_be_apart(shape: Shape) -> bool:
    """What a user has asked for counts for more than our default."""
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
