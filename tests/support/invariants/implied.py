"""Room and quota that may be kept without a reservation, as far as the history shows."""

import math
from collections import Counter
from functools import reduce
from operator import or_

from tests.support.invariants.fitting import Kept
from tests.support.invariants.matching import required, selects_node
from tests.support.invariants.work import slot_of

_LOST_MEMBER_SECONDS = 30


def implied_reservations(world):
    kinds = _of_other_schedulers, _grown_slots, _holds, _lost, _destinations
    return [kept for each in kinds for kept in each(world)]


def _destinations(world):
    """A slot may be larger than the pod that it is held for, as a gang declares it."""
    for uid, move in world.jobs.moves.items():
        if move.ended == math.inf and (pod := world.pods.get(uid)):
            size = Counter(
                {n: a if n == "cpu" else a * 1000 for n, a in move.slots[uid]["size"].items()}
            )
            quota = _quota(world, pod, size)
            yield Kept(uid, {move.slots[uid]["node"]: size}, quota, is_ordinary=False)


def _of_other_schedulers(world):
    for pod in world.foreign.values():
        selector = required(pod.spec, "nodeAffinity")
        nodes = (each.current for each in world.nodes.values() if each.current)
        pinned = [node.name for node in nodes if selector and selects_node(selector, node)]
        capacities = dict.fromkeys(filter(None, (pod.nominated, *pinned)), pod.requests)
        yield Kept(pod.uid, capacities, {}, is_ordinary=pod.namespace != "kube-system")


def _grown_slots(world):
    """A slot takes its member's size, though its placeholder stays while the others wait."""
    members = {(pod.app, pod.group): pod for pod in world.waiting.values() if pod.group}
    for (app, group), pod in members.items():
        for placeholder in app.placeholders[group].values():
            if placeholder.node and (growth := pod.requests - placeholder.requests):
                quota = _quota(world, placeholder, growth)
                yield Kept(None, {placeholder.node: growth}, quota, is_ordinary=False)


def _holds(world):
    for app, pod in world.holding.items():
        for group, counts in app.attempt.record["holds"].items():
            members = [each for each in app.pods.values() if each.group == group]
            sizes = [each.requests for each in members]
            sizes += [app.groups[group].requests] if group in app.groups else []
            size = reduce(or_, sizes, Counter())
            like = next(filter(None, (slot_of(world, each) for each in members)), None)
            for node in Counter(counts).elements():
                quota = _quota(world, pod, size)
                yield Kept(None, {node: size}, quota, is_ordinary=False, like=like)


def _lost(world):
    """The quota of a lost member is kept for its replacement."""
    now = world.time.latest[world.time.now]
    for pod in reversed(world.lost_members):
        if world.time.latest[pod.left] + _LOST_MEMBER_SECONDS < now:
            return
        yield Kept(None, {}, _quota(world, pod, pod.requests), is_ordinary=False)


def _quota(world, pod, amounts):
    """Under each limit on the pod, and on any model."""
    limits = world.config.current.limits_on(pod.queue or pod.asked_queue or "root", *pod.user)
    return {
        name: {key: amounts[key.partition("@")[0]] for key in limit.resources}
        for name, _, limit, _ in limits
    }
