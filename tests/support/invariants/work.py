"""What waits: single pods and whole gangs, each with the slots that it needs."""

import math
from collections import Counter
from datetime import datetime
from typing import NamedTuple

from tests.support.invariants.allocations import requests_of
from tests.support.invariants.marks import is_marked_as_gang
from tests.support.invariants.matching import hard_spreads, required
from tests.support.invariants.pods import OURS, YUNIKORN, json_object, seconds

_FOREIGN_RULES = ("kueue.x-k8s.io/", "kai.scheduler/")
_SLACK_SECONDS = 2  # for the kubelet to notice a limit


class Slot(NamedTuple):
    """A pod as placement sees it. It may stand for a member that does not exist yet."""

    namespace: str
    group: str | None
    labels: dict
    spec: dict
    requests: Counter
    ports: list
    devices: list  # a claim's request, once for each device that it wants


class Work(NamedTuple):
    pods: list  # that wait, the oldest first
    slots: list
    queue: str
    is_gang: bool = False

    @property
    def lead(self):
        return self.pods[0]

    @property
    def priority(self):
        return max(pod.priority for pod in self.pods)

    @property
    def longest_run(self):
        """Seconds from its start until it is surely gone."""
        if len(self.pods) < len(self.slots):
            return math.inf
        return max(pod.time_limit + pod.grace + _SLACK_SECONDS for pod in self.pods)

    def domains(self, now):
        """Each label whose value slots must share, with how many consecutive ones do."""
        says, size = self.lead.annotations.get, len(self.slots)
        created = datetime.fromisoformat(self.lead.meta["creationTimestamp"]).timestamp()
        waits_for_preferred = now <= created + 1 + seconds(says(OURS + "topology-wait", ""))
        rules = (
            (says(OURS + "required-topology"), size),
            (waits_for_preferred and says(OURS + "preferred-topology"), size),
            (says(OURS + "segment-topology"), int(says(OURS + "segment-size", size))),
        )
        return [(label, count) for label, count in rules if label]


def waiting_work(world):
    """All that waits only for room, quota or its turn, the oldest first.

    Work is left out unless the history says exactly what it needs. So are volumes, gangs from
    operators, queues that a placement rule chooses, and counts of applications.
    """
    found, gangs = [], {}
    for pod in world.waiting.values():
        if pod.group and any(each.was_regrouped for each in pod.app.running.values()):
            continue  # a new process goes by that pod's present marks, and an old one does not
        # When all its members have gone, a gang starts again whole.
        if pod.app.declarations and not (pod.app.running or pod.app.attempt.record.get("outcome")):
            gangs.setdefault(pod.app, []).append(pod)
        elif not (pod.group and _has_slot(pod)):
            found.append(_single(world, pod))
    found += (_gang(world, app, pods) for app, pods in gangs.items())
    return sorted(filter(None, found), key=lambda work: work.lead.created)


def slot_of(world, pod):
    """None if its claims are not all there, or are more than a count of devices."""
    devices = []
    for name in pod.device_claims.values():
        claim = world.inventory.claims.get(name)
        if claim is None or claim.obj["spec"].get("devices", {}).get("constraints"):
            return None
        for key, request in requests_of(claim.obj).items():
            if "/" in key or request.get("allocationMode") == "All" or request.get("adminAccess"):
                return None
            devices += [request] * request.get("count", 1)
    return Slot(pod.namespace, pod.group, pod.labels, pod.spec, pod.requests, pod.ports, devices)


def _has_slot(pod):
    """Whether its gang is owed room for it, or has yet to be declared."""
    attempt = pod.app.attempt
    if attempt.record.get("outcome"):
        return False
    group = pod.app.groups.get(pod.group)
    return group is None or attempt.used[pod.group] < group.members


def _single(world, pod):
    if is_marked_as_gang(pod) or any("topology" in key for key in pod.annotations):
        return None
    return _checked(world, [pod], [slot_of(world, pod)], is_gang=False)


def _gang(world, app, pods):
    is_securing = app.attempt.begun is not None and app.attempt.started is None
    if is_securing or any(app.placeholders.values()) or not app.groups:
        return None
    text = next(filter(None, (pod.annotations.get(YUNIKORN + "task-groups") for pod in pods)), "")
    members, slots = [], []
    for declared in json_object(f'{{"groups": {text}}}').get("groups", ()):
        name, group = declared["name"], app.groups[declared["name"]]
        present = [pod for pod in pods if pod.group == name][: group.members]
        members += present
        slots += (slot_of(world, pod) for pod in present)
        if present and len(present) < group.members:
            return None  # more may be on their way, and their size is then anyone's guess
        labels, spec = declared.get("labels") or {}, declared
        absent = Slot(app.key[0], name, labels, spec, group.requests, [], [])
        slots += [absent] * (group.members - len(present))
    ordered = (
        slot and (hard_spreads(slot.spec) or required(slot.spec, "podAffinity")) for slot in slots
    )
    if not members or (any(ordered) and len(app.groups) > 1):
        return None
    return _checked(world, sorted(members, key=lambda pod: pod.created), slots, is_gang=True)


def _checked(world, pods, slots, is_gang):
    config, queue = world.config.current, _queue_of(world, pods[0])
    if None in slots or queue is None or config.paused or config.holds(queue):
        return None
    if any(limit.applications for *_, limit, _ in config.limits_on(queue, *pods[0].user)):
        return None
    for pod in pods:
        foreign = any(key.startswith(_FOREIGN_RULES) for key in pod.annotations)
        if pod.gated or any(pod.claims) or pod.uid in world.held or foreign:
            return None
        if pod.waits_for_its_job:  # job_reasons.py judges that
            return None
    return Work(pods, slots, queue, is_gang)


def _queue_of(world, pod):
    config, path = world.config.current, pod.asked_queue
    if config is None or not config.surely_places(path, *pod.user):
        return None
    # An application has one queue, and which of its pods chose it is the scheduler's to say.
    siblings = pod.app.live.values() if pod.app.key[1] else ()
    return path if all((each.queue or each.asked_queue) == path for each in siblings) else None
