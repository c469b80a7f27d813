"""I16: nothing is bound into a window that it may not use.

Which nodes a booking of an amount has, a history does not show. There, work of other queues must
leave the amount free, or in use by the booking's own queues, on the nodes that it selects.
"""

import math
from collections import Counter

from tests.support.invariants.pods import OURS, json_object
from tests.support.invariants.world import Check

_ROUNDING_SECONDS = 1


class Windows(Check):
    def pod_changed(self, pod):
        calendar, time = self.world.calendar, self.time
        if not (calendar.current and self.is_our_bind(pod)) or pod.is_privileged:
            return
        earliest, latest = time.earliest[time.now], time.latest[time.now]
        for window in calendar.current:
            is_known = all(window in (each or ()) for each in calendar.believable())
            if not (is_known and self._selects(window, pod.node)) or window.is_for(pod.queue):
                continue
            start = window.next_start(latest)
            if earliest + self._stay(pod, window, start) <= start + _ROUNDING_SECONDS:
                continue
            if not window.amounts or self._leaves_too_little(window, start, earliest):
                yield f"I16: {pod.name} was bound to {pod.node}, into the window {window.name}"

    def _selects(self, window, name):
        nodes = self.world.nodes[name].believable()
        return all(node and window.labels.items() <= node.labels.items() for node in nodes)

    def _stay(self, pod, window, start):
        """For how long the pod counts as staying. A gang's later member has a slot from before."""
        run, now = json_object(pod.annotations.get(OURS + "run-time")), self.time.now
        if run.get("borrowed"):
            return -math.inf if window.queues else 0
        if pod.is_placeholder or (pod.group and pod.created > pod.app.attempt.begun < now):
            return 0
        limit = min(run.get("limit", math.inf) - run.get("spent", 0), pod.time_limit)
        return window.lead if limit == math.inf else limit

    def _leaves_too_little(self, window, start, now):
        if now < start:
            return False
        left = Counter()
        for name, node in self.world.nodes.items():
            if node.current and window.labels.items() <= node.current.labels.items():
                left.update(node.current.allocatable)
                for pod in self.world.on_node[name].values():
                    run = json_object(pod.annotations.get(OURS + "run-time"))
                    is_new = self.time.earliest[pod.bound] >= start
                    if is_new and not (run.get("borrowed") or window.is_for(pod.queue)):
                        left.subtract(pod.requests)
        return any(left[name] < amount for name, amount in window.amounts.items())
