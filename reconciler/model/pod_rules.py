"""The rules by which a pod chooses among nodes according to the other pods on them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from reconciler.model.json import Json
from reconciler.model.selectors import NOTHING, Selector, matches, parse_label_selector

ALL_ADDRESSES = "0.0.0.0"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_SPREAD = "topologySpreadConstraints"


class HostPort(NamedTuple):
    ip: str
    protocol: str
    port: int


class NamespaceScope(NamedTuple):
    """The namespaces that are named, and those that the selector matches."""

    names: frozenset[str]
    selector: Selector | None = None

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return namespace in self.names or (
            self.selector is not None and matches(self.selector, labels)
        )


class PodQuery(NamedTuple):
    """The pods that are in every one of the scopes and match the selector."""

    scopes: tuple[NamespaceScope, ...]
    selector: Selector
    counts_terminating: bool = True

    @property
    def namespaces(self) -> frozenset[str] | None:
        """Return names that include every namespace covered, or None if that depends on labels."""
        return next((scope.names for scope in self.scopes if scope.selector is None), None)


@lru_cache(maxsize=1024)
def _only(namespace: str) -> tuple[NamespaceScope, ...]:
    return (NamespaceScope(frozenset((namespace,))),)


class Term(NamedTuple):
    topology_key: str
    selector: Selector
    scope: NamespaceScope | None  # None is the namespace of the pod that has the term

    def query(self, namespace: str) -> PodQuery:
        return PodQuery((self.scope,) if self.scope else _only(namespace), self.selector)


class Spread(NamedTuple):
    topology_key: str
    selector: Selector
    max_skew: int
    min_domains: int
    honours_node_affinity: bool
    honours_taints: bool

    def query(self, namespace: str) -> PodQuery:
        return PodQuery(_only(namespace), self.selector, counts_terminating=False)


@dataclass(frozen=True, slots=True)
class PodRules:
    host_ports: tuple[HostPort, ...]
    affinity: tuple[Term, ...]
    anti_affinity: tuple[Term, ...]
    spread: tuple[Spread, ...]
    preferred: tuple[tuple[int, Term], ...]  # anti-affinity has a negative weight
    preferred_spread: tuple[Spread, ...]

    @property
    def binding(self) -> bool:
        """Return whether any rule can forbid a node."""
        return bool(self.host_ports or self.affinity or self.anti_affinity or self.spread)

    @property
    def size(self) -> int:
        of_namespaces = (term.scope.selector or () for term in self._terms if term.scope)
        requirements = sum(len(each) or 1 for each in self.selectors) + sum(map(len, of_namespaces))
        return len(self.host_ports) + requirements

    @property
    def breadth(self) -> int:
        """Return under how many pairs of a namespace and a label its terms can be indexed."""

        def pairs(*terms: Term) -> int:
            namespaces = max(len(term.scope.names) if term.scope else 0 for term in terms)
            values = sum(len(each.values) or 1 for term in terms for each in term.selector)
            return (namespaces or 1) * (values or 1)

        return sum(map(pairs, self._terms)) + (pairs(*self.affinity) if self.affinity[1:] else 0)

    @property
    def _terms(self) -> tuple[Term, ...]:
        return (*self.affinity, *self.anti_affinity, *(term for _, term in self.preferred))

    @property
    def selectors(self) -> list[Selector]:
        spreads = self.spread + self.preferred_spread
        return [term.selector for term in self._terms] + [spread.selector for spread in spreads]

    def affinity_query(self, namespace: str) -> PodQuery:
        """Return one query for all required affinity terms, which a pod must match at once."""
        queries = [term.query(namespace) for term in self.affinity]
        return PodQuery(
            tuple(scope for query in queries for scope in query.scopes),
            tuple(requirement for query in queries for requirement in query.selector),
        )


def parse_pod_rules(placement: Json, host_ports: Iterable[HostPort]) -> PodRules | None:
    """Return the pod's rules, or None if it has none. Use `resolve_label_keys` first."""
    affinity = placement.get("affinity") or {}
    near, apart = affinity.get("podAffinity") or {}, affinity.get("podAntiAffinity") or {}
    constraints = placement.get(_SPREAD) or ()
    rules = PodRules(
        host_ports=tuple(host_ports),
        affinity=tuple(map(_parse_term, near.get(_REQUIRED) or ())),
        anti_affinity=tuple(map(_parse_term, apart.get(_REQUIRED) or ())),
        spread=tuple(_parse_spread(each) for each in constraints if not _is_soft(each)),
        preferred=tuple(
            (sign * each["weight"], _parse_term(each["podAffinityTerm"]))
            for sign, kind in ((1, near), (-1, apart))
            for each in kind.get(_PREFERRED) or ()
        ),
        preferred_spread=tuple(_parse_spread(each) for each in constraints if _is_soft(each)),
    )
    return rules if rules.binding or rules.preferred or rules.preferred_spread else None


def _parse_term(term: Json) -> Term:
    names, by_label = frozenset(term.get("namespaces") or ()), term.get("namespaceSelector")
    scope = NamespaceScope(names, None if by_label is None else parse_label_selector(by_label))
    return Term(
        topology_key=term["topologyKey"],
        selector=parse_label_selector(term.get("labelSelector")),
        scope=scope if names or by_label is not None else None,
    )


def _is_soft(constraint: Json) -> bool:
    return constraint.get("whenUnsatisfiable") == "ScheduleAnyway"


def _parse_spread(constraint: Json) -> Spread:
    return Spread(
        topology_key=constraint["topologyKey"],
        # Unlike in affinity, an empty selector counts no pod here.
        selector=parse_label_selector(constraint.get("labelSelector")) or NOTHING,
        max_skew=constraint["maxSkew"],
        min_domains=constraint.get("minDomains") or 1,
        honours_node_affinity=constraint.get("nodeAffinityPolicy") != "Ignore",
        honours_taints=constraint.get("nodeTaintsPolicy") == "Honor",
    )


def resolve_label_keys(placement: Json, labels: Mapping[str, str]) -> Json:
    """Return a copy whose selectors say what matchLabelKeys and mismatchLabelKeys said.

    The result is the same whether or not the API server has already added them to the selectors.
    """
    resolved = dict(placement)
    for kind in ("podAffinity", "podAntiAffinity"):
        if terms := (placement.get("affinity") or {}).get(kind):
            resolved["affinity"] = resolved["affinity"] | {kind: _resolve_terms(terms, labels)}
    if constraints := placement.get(_SPREAD):
        resolved[_SPREAD] = [_fold(each, labels) for each in constraints]
    return resolved


def _resolve_terms(terms: Json, labels: Mapping[str, str]) -> Json:
    resolved = dict(terms)
    if required := terms.get(_REQUIRED):
        resolved[_REQUIRED] = [_fold(term, labels) for term in required]
    if preferred := terms.get(_PREFERRED):
        resolved[_PREFERRED] = [
            each | {"podAffinityTerm": _fold(each["podAffinityTerm"], labels)} for each in preferred
        ]
    return resolved


def _fold(rule: Json, labels: Mapping[str, str]) -> Json:
    if "matchLabelKeys" not in rule and "mismatchLabelKeys" not in rule:
        return rule
    folded = dict(rule)
    same, other = folded.pop("matchLabelKeys", None), folded.pop("mismatchLabelKeys", None)
    selector = rule.get("labelSelector")
    if selector is None:
        return folded
    expressions = list(selector.get("matchExpressions") or ())
    # The server folds once, at creation, and that value stands if the pod is relabelled.
    settled = {each["key"] for each in expressions if each["operator"] == "In"}
    excluded = {
        (e["key"], *(e.get("values") or ())) for e in expressions if e["operator"] == "NotIn"
    }
    expressions += [
        {"key": key, "operator": operator, "values": [labels[key]]}
        for operator, keys in (("In", same), ("NotIn", other))
        for key in dict.fromkeys(keys or ())
        if key in labels
        and not (key in settled if operator == "In" else (key, labels[key]) in excluded)
    ]
    if expressions:
        folded["labelSelector"] = selector | {"matchExpressions": expressions}
    return folded
