"""I18: no node is asked for that the work could not use, and none is kept past the timeout.

Work asks with its own pods, which then say Unschedulable, or with placeholders whose label is a
digest of the UID of its first pod.
"""

import hashlib
from collections import defaultdict

from tests.support.invariants.pods import OURS
from tests.support.invariants.world import Check

_FILLERS = "fillers"
_REFILING_SECONDS = 15  # for which a new leader leaves a request alone


def request_of(pod):
    """The label of a placeholder that only asks for a node, or None."""
    return None if pod.ours else (pod.meta.get("labels") or {}).get(OURS + "scale-up")


def _digest(uid):
    return hashlib.sha256(uid.encode()).hexdigest()[:12]


class Buying(Check):
    def __init__(self, world, timeout):
        """With no `timeout` the scheduler knows of no autoscaler."""
        super().__init__(world)
        self._timeout, self._by_digest = timeout, {}
        self._asking = {}  # the pods that an autoscaler sees, and since when
        self._shown = defaultdict(set)  # the placeholders among them, by application

    def pod_changed(self, pod):
        if self._timeout is None:
            return
        if pod.ours:
            self._by_digest[_digest(pod.uid)] = pod
        conditions = pod.status.get("conditions", ())
        asks = pod.pending and any(each.get("reason") == "Unschedulable" for each in conditions)
        if asks and pod not in self._asking and (request_of(pod) or (pod.ours and pod.group)):
            self._asking[pod] = self.time.latest[self.time.now]
            yield from self._check_pins(pod)
        elif not asks and pod in self._asking:
            yield from self._check_age(pod)
            del self._asking[pod]
            self._shown[self._app_of(pod)].discard(pod)

    def at_rest(self, moment):
        if moment.ends - moment.now > self.time.patience:
            for work in moment.waiting:
                if self._shown.get(work.lead.app) and (short := moment.cluster.shortages(work)):
                    yield f"I18: {work.lead.name} asks for nodes, and {short[0][0]} is at its limit"

    def at_end(self):
        for pod in self._asking:
            yield from self._check_age(pod)

    def _app_of(self, pod):
        lead = pod if pod.ours else self._by_digest.get(request_of(pod))
        return lead and lead.app

    def _check_pins(self, pod):
        if pod.ours or (app := self._app_of(pod)) is None:
            return
        self._shown[app].add(pod)
        lead = self._by_digest[request_of(pod)]
        if (label := lead.annotations.get(OURS + "required-topology")) is None:
            return
        pinned = (pod.spec.get("nodeSelector") or {}).get(label)
        nodes = (self.world.nodes[each.node].current for each in app.live.values() if each.node)
        if (own := {node.labels.get(label) for node in nodes if node}) and own != {pinned}:
            yield f"I18: {pod.name} asks for a node outside the {label} of {app.name}"
        if pinned is None and len(self._shown[app]) > 1:
            yield f"I18: {app.name} asks for several nodes, and has not chosen their {label}"

    def _check_age(self, pod):
        if request_of(pod) == _FILLERS:
            return
        app, latest = self._app_of(pod), self.time.latest
        if app is None or not app.live:
            gone = latest[app.last_came_or_left] if app else self._asking[pod]
            if seconds := self.time.overdue(gone + _REFILING_SECONDS):
                yield f"I18: {pod.name} asks for a node for no work, and is {seconds} s overdue"
            return
        joins = (each.all[1][0] for each in self.world.nodes.values() if len(each.all) > 1)
        progress = max([self._asking[pod], *(latest[event] for event in joins)])
        is_of_a_gang = not pod.ours or (app.groups and not app.attempt.record.get("outcome"))
        if is_of_a_gang and (seconds := self.time.overdue(progress + self._timeout)):
            yield f"I18: {pod.name} goes on asking for a node, {seconds} s past the timeout"
