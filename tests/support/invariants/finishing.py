"""I3: no bind of other work leaves a begun gang without room for the slots that it was granted."""

import json
from collections import Counter
from itertools import chain, islice
from typing import NamedTuple

from tests.support.invariants.matching import hard_spreads, node_objections, required
from tests.support.invariants.world import Check

_NODE_RULES = ("nodeSelector", "affinity", "tolerations")


class Need(NamedTuple):
    """Owed slots that are alike."""

    group: str
    requests: Counter
    spec: dict
    likely_nodes: list  # one for each slot; None if nothing points to a node


class Finishing(Check):
    """To stay linear it remembers nodes on which each gang could finish, and looks again only
    when a bind lands on one of them. It tries first the nodes that the members really went to."""

    def __init__(self, world, history):
        super().__init__(world)
        self._enough = {}  # by begun gang: nodes that have room for the rest, if they are known
        self._stuck = set()  # gangs that lacked room when last looked at
        self._destination = {
            obj["metadata"]["uid"]: obj["spec"].get("nodeName")
            for kind, _, obj in history
            if kind == "Pod"
        }

    def pod_changed(self, pod):
        if pod.app and pod.app.groups:
            self._follow(pod)
        if not self.is_our_bind(pod) or not self.time.known(self.world.upset):
            return
        for app, nodes in list(self._enough.items()):
            if app is not pod.app and (nodes is None or pod.node in nodes):
                yield from self._check(app, pod)

    def _follow(self, pod):
        app, attempt = pod.app, pod.app.attempt
        owes = any(attempt.used[name] < group.members for name, group in app.groups.items())
        if not owes or not app.live or attempt.record.get("outcome"):
            self._enough.pop(app, None)
        elif app in self._enough or attempt.started is not None or (pod.nominated and pod.record):
            nodes = self._enough.get(app)
            self._enough[app] = nodes if nodes and pod.live and pod.node in nodes else None

    def _check(self, app, intruder):
        if self._may_go_first(intruder, app):
            return
        needs, nodes = list(self._needs(app)), set()
        if app in self._stuck and not any(self._taken(app, need, intruder) for need in needs):
            return
        self._stuck.discard(app)
        for need in needs:
            count, free, tried = len(need.likely_nodes), 0, set()
            for name in chain(filter(None, need.likely_nodes), self.world.nodes):
                if name not in tried and (fit := self._fit(app, need, name)):
                    free += fit
                    nodes.add(name)
                tried.add(name)
                if free >= count:
                    break
            else:
                if free + self._taken(app, need, intruder) >= count:
                    yield (
                        f"I3: {intruder.name} was bound to {intruder.node}, which leaves room for "
                        f"{free} of the {count} slots that begun gang {app.name} owes in group "
                        f"{need.group}"
                    )
                self._enough[app] = None
                self._stuck.add(app)
                return
        # A member that has no claim on room yet may gain one just by waiting.
        self._enough[app] = nodes if nodes or not any(app.pending.values()) else None

    def _taken(self, app, need, intruder):
        node = intruder.node
        return self._fit(app, need, node, without=intruder) - self._fit(app, need, node)

    def _may_go_first(self, intruder, app):
        attempt, now = app.attempt, self.time.now
        deadline = app.deadline(attempt, min)
        if attempt.begun is None or (deadline is not None and self.time.latest[now] >= deadline):
            return True
        if attempt.started is None and self.world.may_be_paused(app):
            return True
        if attempt.started is not None and not app.running:
            return True  # with all its members gone, the next pods are a new attempt
        if not intruder.app.groups:
            return False
        its = intruder.app.attempt_of(intruder)
        takes_slot = its.begun < now and not intruder.is_placeholder
        if takes_slot and (intruder.group, intruder.node) in its.secured_on:
            return True  # it only moves into room that its gang already had
        # Gangs that have both begun are planned again oldest first.
        rival = its.begun
        if any(not self.time.known(pod.created, rival) for pod in _oversized(app)):
            return True  # the rival's room was secured when the declared sizes still fitted
        replanned = max(self.world.upset, self.time.term_start(), attempt.begun)
        return rival < replanned or (rival < now and intruder.app.created < app.created)

    def _needs(self, app):
        attempt = app.attempt
        calm = self.world.undisturbed_since(attempt.begun)
        for name, group in app.groups.items():
            owed = max(group.members - attempt.used[name], 0)
            members, needs = list(islice(app.pending[name].values(), owed)), {}
            for pod in members:
                if self._has_claim_on_capacity(pod, attempt, calm) and _was_granted(
                    pod, group, app
                ):
                    key = json.dumps([pod.requests, *map(pod.spec.get, _NODE_RULES)])
                    need = needs.setdefault(key, Need(name, pod.requests, pod.spec, []))
                    need.likely_nodes.append(self._destination[pod.uid] or pod.nominated)
            yield from needs.values()
            vacant = min(owed - len(members), attempt.held(name))
            if vacant and calm and attempt.started is not None:
                size = group.requests
                for pod in app.live.values():
                    size = size & pod.requests if pod.group == name else size
                nodes = Counter(attempt.record["holds"][name]).elements()
                yield Need(name, size, group.spec, list(islice(nodes, vacant)))

    def _has_claim_on_capacity(self, pod, attempt, calm):
        """False if something other than room may be in its way, or it has only just come."""
        has_claims = any(pod.claims) or pod.device_claims
        if pod.gated or pod.reason in ("SchedulerError", "OverQuota") or has_claims:
            return False
        if calm and (pod.nominated or self._was_planned(pod, attempt)):
            return True
        rules = required(pod.spec, "podAffinity") or required(pod.spec, "podAntiAffinity")
        simple = not (rules or hard_spreads(pod.spec) or pod.ports)
        return simple and self.time.known(pod.ungated)

    def _was_planned(self, pod, attempt):
        promised = attempt.record.get("promised", {}).get(pod.group, 0)
        return pod.ungated < attempt.begun and attempt.used[pod.group] < promised

    def _fit(self, app, need, name, without=None):
        node = self.world.nodes[name].current if name in self.world.nodes else None
        if node is None or any(node_objections(need.spec, node)):
            return 0
        free, inventory = node.allocatable.copy(), self.world.inventory
        for each in need.requests.keys() & inventory.extended_resources:
            free[each] = free[each] or 1000 * inventory.most_devices_on(name)
        for pod in self.world.on_node[name].values():
            yields = pod.is_placeholder and (pod.app is app or not pod.live)
            if pod is not without and not yields:
                free.subtract(pod.requests)
        return max(min(free[each] // amount for each, amount in need.requests.items()), 0)


def _was_granted(member, group, app):
    """Whether it was there when its gang began, or asks for no more than a slot has had."""
    if app.attempt.began_undeclared:
        return False
    if member.created < app.attempt.begun:
        return True
    slots = [pod for pod in app.pods.values() if pod.node and pod.group == member.group]
    if not slots:  # they were held by a record
        return not (member.requests - group.requests or any(_node_choice(member)))
    return any(
        not member.requests - each.requests and _node_choice(member) == _node_choice(each)
        for each in slots
    )


def _node_choice(pod):
    return pod.spec.get("nodeSelector"), required(pod.spec, "nodeAffinity") or None


def _oversized(app):
    for name, group in app.groups.items():
        yield from (pod for pod in app.pending[name].values() if pod.requests - group.requests)
