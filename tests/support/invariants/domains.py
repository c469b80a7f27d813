"""I11: the live members of a gang keep to the domains that it requires.

It takes required domains from pods' annotations, and not from workloads or PodGroups. It does not
judge our segments in a gang of several roles, or gangs made by `gang.infer`.
"""

import json
import math
from collections import defaultdict
from typing import NamedTuple

from tests.support.invariants.marks import rank_of, role_of
from tests.support.invariants.pods import OURS
from tests.support.invariants.world import Check

_KUEUE, _KAI = "kueue.x-k8s.io/podset-", "kai.scheduler/"


class Rule(NamedTuple):
    label: str
    role: tuple | None = None  # None for the whole gang
    segment: int | None = None  # so many consecutive ranks share a domain; None for all


def _rules(pod):
    says = pod.annotations.get
    group = says(_KUEUE + "group-name")
    role = ("pod sets", group) if group else role_of(pod)
    yield Rule(says(OURS + "required-topology"))
    yield Rule(says(_KAI + "topology-required-placement"))
    yield Rule(says(_KUEUE + "required-topology"), role)
    segments = [
        (says(OURS + "segment-topology"), None, says(OURS + "segment-size")),
        (
            says(_KAI + "segment-topology-required-placement"),
            role_of(pod),
            says(_KAI + "segment-size"),
        ),
        (says(_KUEUE + "slice-required-topology"), role_of(pod), says(_KUEUE + "slice-size")),
    ]
    try:
        nested = json.loads(says(_KUEUE + "slice-required-topology-constraints", "[]"))
        segments += [(str(each["topology"]), role_of(pod), each["size"]) for each in nested]
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    for label, scope, size in segments:
        if (digits := str(size).strip()).isdecimal() and len(digits) < 10 and int(digits):
            yield Rule(label, scope, int(digits))


class Domains(Check):
    def __init__(self, world):
        super().__init__(world)
        self._rules = defaultdict(dict)  # by gang: each rule, and the pods that came with it
        self._roles = defaultdict(lambda: defaultdict(int))  # by gang: how many pods each has had
        self._places = {}  # by pod: the roles that it answers to, and its rank

    def pod_changed(self, pod):
        app = pod.app
        if app is None or pod.is_placeholder or not app.has_member(pod):
            return
        if pod.created == self.time.now:
            self._note(pod)
        if not self.is_our_bind(pod):
            return
        for rule, declaring in self._rules[app].items():
            in_force = any(
                each.live and not self.world.may_have_missed(each.created, pod)
                for each in declaring
            )
            if in_force and self._covers(rule, pod) and (fault := self._fault(rule, pod)):
                yield f"I11: {pod.name} of gang {app.name} was bound to {pod.node}, {fault}"

    def _note(self, pod):
        group = "pod sets", pod.annotations.get(_KUEUE + "group-name")
        self._places[pod] = (None, role_of(pod), group), rank_of(pod, self.world.parallelism)
        self._roles[pod.app][role_of(pod)] += 1
        for rule in _rules(pod):
            if label := (rule.label or "").strip():
                self._rules[pod.app].setdefault(rule._replace(label=label), []).append(pod)

    def _covers(self, rule, pod):
        return pod in self._places and rule.role in self._places[pod][0]

    def _fault(self, rule, pod):
        roles = self._roles[pod.app]
        if rule.segment and rule.role is None and len(roles) > 1:
            return None  # how the ranks of several roles are counted is the scheduler's to say
        here = self._domains(pod, rule.label)
        if not here:
            return f"which has no label {rule.label}"
        rank = self._places[pod][1]
        peers = (
            (other, there)
            for other in reversed(pod.app.running.values())
            if other is not pod and self._covers(rule, other)
            if rule.segment is None or rank is None or self._in_segment(rule, other, rank)
            if other.bound_by_us or not self.world.may_have_missed(other.bound, pod)
            if (there := self._domains(other, rule.label))
        )
        elsewhere = {}
        for other, there in peers:
            if here & there:
                return None
            elsewhere[min(there)] = other
        # Pods without ranks can be in any segment, but there are only so many of those.
        unranked = rule.segment and rank is None
        most = math.ceil(roles[role_of(pod)] / rule.segment) if unranked else 1
        if len(elsewhere) < most:
            return None
        domain, other = next(iter(elsewhere.items()))
        whose = f"of its segment of {rule.segment} " if rule.segment else ""
        return f"in {rule.label}={min(here)}, while {other.name} {whose}runs in {domain}"

    def _in_segment(self, rule, pod, rank):
        its = self._places[pod][1]
        return its is not None and its // rule.segment == rank // rule.segment

    def _domains(self, pod, label):
        """Each that its node may have been thought to be in, since the pod was bound."""
        versions = self.world.nodes[pod.node]
        if versions.current is None and pod.bound != self.time.now:
            return set()
        nodes = filter(None, versions.believable(pod.bound))
        return {node.labels[label] for node in nodes if label in node.labels}
