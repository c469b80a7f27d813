"""Where pods are, counted for the rules that place one pod by others.

A tally counts by column, so no change to a node can make it wrong. Its sums by topology domain
are made when first asked for, follow each pod that comes or goes, and are dropped when a node
changes. A tally of the rule that running pods carry lasts as long as they do. A tally of the pods
that a query matches is a cache, which an index of labels fills again.

A neighbour's namespace, labels and shape must not change between `add` and `remove`.
"""

from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from reconciler.model.pod_rules import ALL_ADDRESSES, HostPort, PodQuery, PodRules, Term
from reconciler.model.selectors import matches
from reconciler.model.shape import Neighbour, Shape
from reconciler.state.nodes import Mask, NodeTable

Counts = NDArray[np.int32]
K = TypeVar("K", bound=Hashable)

_MAX_QUERIES = 1024
_MAX_SUMS = 512
_MAX_MASKS = 16
_SPARE_KEYS = 64
_SOME_ADDRESS = ""  # stands for a port's users on whichever address

_Anchor = tuple[str | None, str | None, str | None]  # namespace, label key, value; None is any


class _Entry(Struct, frozen=True, gc=False):
    pod: Neighbour
    column: int
    terminating: bool


class Domains:
    """Nodes grouped by the value of a label. Valid until a node changes."""

    def __init__(self, nodes: NodeTable, key: str, among: Mask | None = None) -> None:
        label = nodes.label(key)
        self.size = len(label.values)
        self.codes = label.codes  # each node's domain; 0 if it lacks the label
        self._labelled = label.codes > 0
        self._solitary = bool(np.bincount(label.codes)[1:].max(initial=0) <= 1)
        if self._solitary:  # as with host names: in column order, domains need no look-up
            self.size = nodes.width + 1
            self.codes = np.arange(1, self.size) * self._labelled
        self.counted = self.codes if among is None else self.codes * among
        self.eligible = np.flatnonzero(np.bincount(self.counted)[1:]) + 1
        self._masks: dict[bytes, Mask] = {}

    def members(self, chosen: Mask) -> Mask:
        """Return the nodes of the domains chosen by code. It may be shared: do not change it."""
        if self._solitary:
            return chosen[1:] & self._labelled
        key = chosen.tobytes()
        mask = self._masks.get(key)
        if mask is None:
            if len(self._masks) >= _MAX_MASKS:
                self._masks.clear()
            mask = self._masks[key] = chosen.take(self.codes) & self._labelled
        return mask

    def clear_of(self, sums: Counts) -> Mask:
        """Return the nodes whose domain has a sum of zero, and those that are in none."""
        return np.equal(sums[1:], 0) if self._solitary else ~self.members(sums > 0)


@dataclass(slots=True, eq=False)
class Tally:
    columns: dict[int, int] = field(default_factory=dict)
    sums: dict[Domains, Counts] = field(default_factory=dict)


class ExistingTerm(NamedTuple):
    """What a running pod's term says about newcomers to its domain."""

    query: PodQuery
    topology_key: str
    weight: int


class Topology:
    def __init__(self, nodes: NodeTable) -> None:
        self.nodes = nodes
        self.selector_epoch = 0  # moves when earlier signatures may have become too coarse
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._pods = _PodIndex()
        self._queries: _Tallies[PodQuery] = _Tallies()
        self._bans: _Tallies[ExistingTerm] = _Tallies()
        self._preferences: _Tallies[ExistingTerm] = _Tallies()
        self._ports: dict[HostPort, Tally] = {}
        self._summed: list[Tally] = []
        self._epoch = nodes.epoch
        self._shapes: WeakKeyDictionary[Shape, set[str]] = WeakKeyDictionary()
        self._keys: set[str] = set()
        self._key_limit = _SPARE_KEYS
        self._unlabelled_match = False  # a selector has been seen that needs no label

    def add(self, neighbour: Neighbour, column: int, terminating: bool = False) -> None:
        self._pods.add(_Entry(neighbour, column, terminating))
        if self._queries.tallies or neighbour.shape.pod_rules:
            self._count(neighbour, column, terminating, 1)

    def remove(self, neighbour: Neighbour, column: int, terminating: bool = False) -> None:
        self._pods.remove(_Entry(neighbour, column, terminating))
        if self._queries.tallies or neighbour.shape.pod_rules:
            self._count(neighbour, column, terminating, -1)

    def replace(self, old: Neighbour, new: Neighbour, column: int, terminating: bool) -> None:
        """Replace a neighbour with one that no rule can distinguish from it."""
        self._pods.add(_Entry(new, column, terminating))
        self._pods.remove(_Entry(old, column, terminating))

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        """Set a namespace's labels. One that is not known counts as having none."""
        before, after = self._namespaces.pop(name, {}), labels or {}
        if after:
            self._namespaces[name] = after
        if before != after and name in self._pods.namespaces:
            for query in list(self._queries.tallies):
                if any(s.covers(name, before) != s.covers(name, after) for s in query.scopes):
                    self._queries.drop(query)

    def signature(self, neighbour: Neighbour) -> Hashable:
        """Return a key that is equal for pods of one shape that no known rule distinguishes."""
        rules = neighbour.shape.pod_rules
        if rules:
            self._learn(neighbour.shape, rules)
        keys = self._keys
        mentioned = [pair for pair in neighbour.labels.items() if pair[0] in keys] if keys else ()
        if rules or mentioned or self._unlabelled_match:
            return neighbour.namespace, frozenset(mentioned)
        return None

    @property
    def distinguished_by(self) -> tuple[frozenset[str], bool]:
        """Return the label keys that signatures have, and whether each has its namespace."""
        return frozenset(self._keys), self._unlabelled_match

    def selects(self, query: PodQuery, neighbour: Neighbour) -> bool:
        labels = neighbour.labels
        for requirement in query.selector:  # `matches`, without its generator: this is hot
            if not requirement.accepts(labels.get(requirement.key)):
                return False
        return self._covers(query, neighbour.namespace)

    def matching(self, query: PodQuery) -> Tally:
        """Return a tally of the pods that the query selects. Ask again after any change."""
        tallies = self._queries.tallies
        tally = tallies.get(query)
        if tally is not None:
            tallies.move_to_end(query)
            return tally
        if len(tallies) >= _MAX_QUERIES:
            self._queries.drop(next(iter(tallies)))
        tally = self._queries.open(query, query)
        for namespace in query.namespaces or self._pods.namespaces:
            if self._covers(query, namespace):
                for column, copies in self._pods.find(namespace, query):
                    tally.columns[column] = tally.columns.get(column, 0) + copies
        return tally

    def bans(self, neighbour: Neighbour) -> list[tuple[ExistingTerm, Tally]]:
        """Return the required anti-affinity terms of running pods that select this one."""
        return self._terms(self._bans, neighbour) if self._bans.tallies else []

    def preferences(self, neighbour: Neighbour) -> list[tuple[ExistingTerm, Tally]]:
        """Return the affinity and preferred terms of running pods that select this one."""
        return self._terms(self._preferences, neighbour) if self._preferences.tallies else []

    def clashes(self, port: HostPort) -> list[Tally]:
        addresses = (_SOME_ADDRESS,) if port.ip == ALL_ADDRESSES else (port.ip, ALL_ADDRESSES)
        found = (self._ports.get(HostPort(ip, port.protocol, port.port)) for ip in addresses)
        return [tally for tally in found if tally]

    def sums(self, tally: Tally, domains: Domains) -> Counts:
        """Return the tally by domain code, with 0 for code 0. It is shared: do not change it."""
        sums = tally.sums.get(domains)
        if sums is None:
            if self._epoch != self.nodes.epoch or len(self._summed) >= _MAX_SUMS:
                self._drop_sums()
            columns = np.fromiter(tally.columns, np.intp, len(tally.columns))
            counts = np.fromiter(tally.columns.values(), np.float64, len(columns))
            sums = np.bincount(domains.counted[columns], counts, domains.size).astype(np.int32)
            sums[0] = 0
            tally.sums[domains] = sums
            self._summed.append(tally)
        return sums

    def _drop_sums(self) -> None:
        for tally in self._summed:
            tally.sums.clear()
        self._summed.clear()
        self._epoch = self.nodes.epoch

    def _covers(self, query: PodQuery, namespace: str) -> bool:
        for scope in query.scopes:
            if not scope.covers(namespace, self._namespaces.get(namespace, {})):
                return False
        return True

    def _terms(
        self, terms: "_Tallies[ExistingTerm]", pod: Neighbour
    ) -> list[tuple[ExistingTerm, Tally]]:
        return [each for each in terms.near(pod) if self.selects(each[0].query, pod)]

    def _count(self, pod: Neighbour, column: int, terminating: bool, sign: int) -> None:
        if self._epoch != self.nodes.epoch:
            self._drop_sums()
        for query, tally in self._queries.near(pod):
            if (query.counts_terminating or not terminating) and self.selects(query, pod):
                _bump(tally, column, sign)
        rules = pod.shape.pod_rules
        if rules is None:
            return
        self._learn(pod.shape, rules)
        for port in rules.host_ports:
            for key in (port, HostPort(_SOME_ADDRESS, port.protocol, port.port)):
                tally = self._ports.get(key) or self._ports.setdefault(key, Tally())
                _bump(tally, column, sign)
                if not tally.columns:
                    del self._ports[key]
        for term in rules.anti_affinity:
            _count_term(self._bans, _existing_term(term, pod, 0), column, sign)
        for term in rules.affinity:  # does not bind a newcomer, but draws it with the least weight
            _count_term(self._preferences, _existing_term(term, pod, 1), column, sign)
        for weight, term in rules.preferred:
            _count_term(self._preferences, _existing_term(term, pod, weight), column, sign)

    def _learn(self, shape: Shape, rules: PodRules) -> None:
        if shape in self._shapes:
            return
        selectors = rules.selectors
        keys = {each.key for selector in selectors for each in selector if each.key}
        self._shapes[shape] = keys
        if not self._unlabelled_match and any(matches(selector, {}) for selector in selectors):
            self._unlabelled_match = True
            self.selector_epoch += 1
        if not keys <= self._keys:
            self._keys |= keys
            self.selector_epoch += 1
            # Keys outlive their shapes for a while, or every new job would move the epoch.
            if len(self._keys) > self._key_limit:
                self._keys = set().union(*self._shapes.values())
                self._key_limit = 2 * len(self._keys) + _SPARE_KEYS


def _existing_term(term: Term, owner: Neighbour, weight: int) -> ExistingTerm:
    return ExistingTerm(term.query(owner.namespace), term.topology_key, weight)


def _count_term(
    terms: "_Tallies[ExistingTerm]", term: ExistingTerm, column: int, sign: int
) -> None:
    tally = terms.tallies.get(term) or terms.open(term, term.query)
    _bump(tally, column, sign)
    if not tally.columns:
        terms.drop(term)


def _bump(tally: Tally, column: int, sign: int) -> None:
    if count := tally.columns.get(column, 0) + sign:
        tally.columns[column] = count
    else:
        del tally.columns[column]
    for domains, sums in tally.sums.items():
        if code := domains.counted.item(column):
            sums[code] += sign


class _Tallies(Generic[K]):
    """Tallies filed under a label that their query needs, so a pod meets few that miss it."""

    def __init__(self) -> None:
        self.tallies: OrderedDict[K, Tally] = OrderedDict()
        self._anchors: dict[K, list[_Anchor]] = {}
        self._filed: dict[str | None, dict[tuple[str | None, str | None], dict[K, Tally]]] = {}

    def open(self, key: K, query: PodQuery) -> Tally:
        tally = self.tallies[key] = Tally()
        # Of `app=spark, job=17` the less crowded label is the one that tells jobs apart.
        anchors = self._anchors[key] = min(_anchorings(query), key=self._crowd)
        for namespace, label, value in anchors:
            self._filed.setdefault(namespace, {}).setdefault((label, value), {})[key] = tally
        return tally

    def drop(self, key: K) -> None:
        del self.tallies[key]
        for namespace, label, value in self._anchors.pop(key):
            filed = self._filed[namespace]
            del filed[label, value][key]
            if not filed[label, value]:
                del filed[label, value]
                if not filed:
                    del self._filed[namespace]

    def near(self, pod: Neighbour) -> list[tuple[K, Tally]]:
        """Return each tally whose query may select the pod, once."""
        found: list[tuple[K, Tally]] = []
        for namespace in (pod.namespace, None):
            if filed := self._filed.get(namespace):
                if tallies := filed.get((None, None)):
                    found += tallies.items()
                for pair in pod.labels.items():
                    if tallies := filed.get(pair):
                        found += tallies.items()
                    if tallies := filed.get((pair[0], None)):
                        found += tallies.items()
        return found

    def _crowd(self, anchors: list[_Anchor]) -> int:
        return sum(len(self._filed.get(each[0], {}).get(each[1:], ())) for each in anchors)


def _anchorings(query: PodQuery) -> list[list[_Anchor]]:
    """Return the ways to file a query, in each of which a selected pod has exactly one anchor."""
    namespaces: Collection[str | None] = query.namespaces or (None,)
    choices: list[list[tuple[str | None, str | None]]] = [
        [(each.key, value) for value in each.values]
        for each in query.selector
        if each.operator == "In"
    ]
    choices = choices or [[(each.key, None)] for each in query.selector if not each.accepts(None)]
    return [
        [(namespace, *label) for namespace in namespaces for label in labels]
        for labels in choices or [[(None, None)]]
    ]


@dataclass(slots=True)
class _Namespace:
    copies: dict[_Entry, int] = field(default_factory=dict)
    by_label: dict[str, dict[str, set[_Entry]]] = field(default_factory=dict)

    def index(self, key: str) -> dict[str, set[_Entry]]:
        """Return the pods by their value of a label.

        It is built on first use, so labels that no query names cost nothing.
        """
        by_value = self.by_label.get(key)
        if by_value is None:
            if len(self.by_label) >= _SPARE_KEYS:
                self.by_label.clear()
            by_value = self.by_label[key] = {}
            for entry in self.copies:
                if (value := entry.pod.labels.get(key)) is not None:
                    by_value.setdefault(value, set()).add(entry)
        return by_value


class _PodIndex:
    def __init__(self) -> None:
        self.namespaces: dict[str, _Namespace] = {}

    def add(self, entry: _Entry) -> None:
        pod = entry.pod
        space = self.namespaces.get(pod.namespace)
        if space is None:
            space = self.namespaces[pod.namespace] = _Namespace()
        space.copies[entry] = space.copies.get(entry, 0) + 1
        for key, by_value in space.by_label.items():
            if (value := pod.labels.get(key)) is not None:
                by_value.setdefault(value, set()).add(entry)

    def remove(self, entry: _Entry) -> None:
        pod = entry.pod
        space = self.namespaces[pod.namespace]
        if left := space.copies.pop(entry) - 1:
            space.copies[entry] = left
            return
        for key, by_value in space.by_label.items():
            if (value := pod.labels.get(key)) is not None:
                by_value[value].remove(entry)
                if not by_value[value]:
                    del by_value[value]
        if not space.copies:
            del self.namespaces[pod.namespace]

    def find(self, namespace: str, query: PodQuery) -> Iterator[tuple[int, int]]:
        """Yield the column and number of copies of each pod in the namespace that matches."""
        space = self.namespaces.get(namespace)
        if space is None:
            return
        choices: list[list[Collection[_Entry]]] = [[space.copies]]
        for each in query.selector:
            if not each.accepts(None):
                by_value = space.index(each.key)
                values: Iterable[str] = each.values if each.operator == "In" else by_value
                choices.append([by_value.get(value, ()) for value in values])
        for entries in min(choices, key=lambda groups: sum(map(len, groups))):
            for entry in entries:
                counts = query.counts_terminating or not entry.terminating
                if counts and matches(query.selector, entry.pod.labels):
                    yield entry.column, space.copies[entry]
