"""I2: a gang takes room for all its slots or for none."""

import math
from collections import Counter

from tests.support.invariants.world import Check


class Securing(Check):
    def __init__(self, world):
        super().__init__(world)
        self._promises = []  # a first bind, its attempt, and by group the members to follow it
        self._partial = {}  # by gang: the first placeholder that we bound, until all slots are held

    def pod_changed(self, pod):
        app = pod.app
        if app is None or not app.declarations:
            return
        attempt = app.attempt_of(pod)
        if app in self._partial:
            yield from self._follow_placeholders(app)
        if not self.is_our_bind(pod) or attempt.record.get("outcome"):
            return
        if pod.is_placeholder:
            if attempt.begun == self.time.now and self._unheld(app, attempt):
                self._partial[app] = pod
        elif attempt.started == self.time.now and (pod.record or pod.groups or pod.group):
            yield from self._check_start(pod, attempt)

    def at_end(self):
        for app in list(self._partial):
            yield from self._follow_placeholders(app)
        for promise in self._promises:
            yield from self._check_promise(*promise)

    def _check_start(self, pod, attempt):
        app = pod.app
        if len(app.running) > 1:
            return  # it joins pods of an earlier attempt
        members, nominated, standing = Counter(), Counter(), Counter()
        for other in app.pods.values():
            if not other.live and (other.left < pod.created or self.time.known(other.left)):
                continue
            if other.is_placeholder:
                standing[other.group] += bool(other.node and self.world.node_may_exist(other.node))
            elif not other.gated:
                members[other.group] += 1
                node = other.node or other.status.get("nominatedNodeName")
                nominated[other.group] += bool(node and self.world.node_may_exist(node))
        record, faults = pod.record or {}, []
        promised, holds = record.get("promised", {}), record.get("holds") or {}
        for declaring in app.declarations.values():
            short, to_follow = [], {}
            for name, group in declaring.groups.items():
                on_nodes = holds.get(name, {}).items()
                held = standing[name] + sum(
                    n for at, n in on_nodes if self.world.node_may_exist(at)
                )
                planned = min(max(promised.get(name, 0), nominated[name]), members[name])
                owed = min(group.members, self._completions_left(pod))
                if held + planned < owed:
                    short.append(f"{held + planned} of {group.members} slots of group {name}")
                to_follow[name] = owed - held
            if not short:
                self._promises.append((pod, app.attempt_of(pod), to_follow))
                return
            faults = faults or short
        yield f"I2: {pod.name} of gang {app.name} was bound with {', '.join(faults)} secured"

    def _completions_left(self, pod):
        """A Job that is near its end makes fewer pods than its gang has slots."""
        owners = pod.meta.get("ownerReferences") or [{}]
        done = (
            sum(
                other.status.get("phase") == "Succeeded"
                and other.meta.get("ownerReferences") == owners
                for other in self.world.pods.values()
            )
            if (completions := self.world.completions.get(owners[0].get("uid")))
            else 0
        )
        return completions - done if done else math.inf

    def _check_promise(self, pod, attempt, promised):
        app = pod.app
        ended = attempt.record.get("outcome") or attempt is not app.attempt
        if ended or self.world.paused or not self.world.undisturbed_since(pod.bound):
            return
        for name, count in promised.items():
            if attempt.used[name] >= count:
                continue
            left = [
                other
                for other in app.pods.values()
                if other.group == name and not (other.node or other.is_placeholder)
                if other.live or other.left > pod.created
            ]
            if any(not other.live or other.reason == "SchedulerError" for other in left):
                continue
            # A condition written just before the plan may land just after its first bind.
            given_up = any(
                other.reason == "Unschedulable" and self.time.known(pod.bound, other.explained)
                for other in left
            )
            if given_up or self.time.overdue(self.time.latest[pod.bound]):
                yield (
                    f"I2: {pod.name} of gang {app.name} was bound on the promise of {count} "
                    f"members of group {name}, and only {attempt.used[name]} were bound"
                )

    def _follow_placeholders(self, app):
        first = self._partial[app]
        attempt = app.attempt_of(first)
        spoilt = app.last_came_or_left > first.created or not first.live
        if spoilt or attempt.started is not None or not self.world.undisturbed_since(first.bound):
            del self._partial[app]
        elif seconds := self.time.overdue(self.time.latest[first.bound]):
            del self._partial[app]
            if unheld := self._unheld(app, attempt):
                yield (
                    f"I2: gang {app.name} has held room with {first.name} for {seconds} s, "
                    f"while {unheld} of its slots have none"
                )

    @staticmethod
    def _unheld(app, attempt):
        total = 0
        for name, group in app.groups.items():
            bound = sum(pod.node is not None for pod in app.placeholders[name].values())
            total += max(group.members - bound - attempt.held(name) - len(app.pending[name]), 0)
        return total
