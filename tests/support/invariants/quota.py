"""I1 for queues, users and groups. Devices count too, and all counts again under its model."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.support.invariants.amounts import show
from tests.support.invariants.config import Config, lineage
from tests.support.invariants.world import Check


class Account(NamedTuple):
    queue: str
    user: str
    groups: tuple
    recorded: bool  # else the queue is only the one that its pods ask for


class Usage:
    def __init__(self):
        self.resources, self.apps = Counter(), Counter()
        self.uninvited = {}  # its pods that came or grew without us


class Quota(Check):
    def __init__(self, world):
        super().__init__(world)
        self._under = defaultdict(dict)  # by queue: the usage of each account in its subtree
        self._charged, self._terminating = {}, set()
        self._inherited = Counter()  # another scheduler's bound placeholders, by gang and group

    def pod_changed(self, pod):
        if not pod.ours or pod.node is None:
            return ()
        self._charge(pod)
        while self.world.changed_nodes:
            for other in self.world.on_node[self.world.changed_nodes.pop()].values():
                if other.ours:
                    self._charge(other)
        for other in [
            p for p in self._terminating if p.gone_by <= self.time.earliest[self.time.now] + 1
        ]:
            self._charge(other)
        slot = pod.app, pod.group
        if pod.bound == self.time.now and pod.is_placeholder and not pod.bound_by_us:
            self._inherited[slot] += 1
        if not self.is_our_bind(pod) or pod.uid not in self._charged:
            return ()
        if self._inherited[slot] and not pod.is_placeholder:
            self._inherited[slot] -= 1
            return ()
        if self._came_while_held(pod):
            return [f"I1: {pod.name} was bound, though its queue {pod.queue} is held"]
        since, faults = self._granted(pod), None
        for config in self.world.config.believable(since):
            if config is None and faults and pod.queue != f"root.{pod.namespace}":
                continue  # the queue's name shows that the scheduler had read a config
            for namespace in self._namespaces(pod, since):
                found = list(self._faults(pod, config or Config(), namespace, since))
                if not found:
                    return ()
                faults = faults or found
        return [f"I1: binding {pod.name} takes {fault}" for fault in faults]

    def _came_while_held(self, pod):
        """What had begun before may go on, and so may a DaemonSet and a driver's executors."""
        owners = pod.meta.get("ownerReferences", ())
        if pod.is_privileged or any(each["kind"] == "Pod" for each in owners):
            return False
        configs = self.world.config.believable(pod.app.created if pod.app.key[1] else pod.created)
        return all(config and config.holds(pod.queue.lower()) for config in configs)

    def _namespaces(self, pod, since):
        return [*filter(None, self.world.namespaces[pod.namespace].believable(since))] or [None]

    def _granted(self, pod):
        """A gang's slots are granted when it begins, and keep their quota if a limit is lowered."""
        attempt, group = pod.app.attempt_of(pod), pod.app.groups.get(pod.group)
        slots = group.members if group else attempt.record.get("promised", {}).get(pod.group, 0)
        takes_slot = attempt.used[pod.group] <= slots
        return attempt.begun if takes_slot and not attempt.record.get("outcome") else self.time.now

    def _charge(self, pod):
        if pod.uid in self._charged:
            usage, requests = self._charged.pop(pod.uid)
            usage.resources.subtract(requests)
            usage.uninvited.pop(pod.uid, None)
            usage.apps[pod.app] -= 1
            if not usage.apps[pod.app]:
                del usage.apps[pod.app]
        self._terminating.discard(pod)
        # It counts only on its node.
        overdue = not pod.live and pod.gone_by <= self.time.earliest[self.time.now] + 1
        if not pod.takes_capacity or overdue or (pod.is_placeholder and not pod.live):
            return
        if not pod.live:
            self._terminating.add(pod)
        if not (queue := (pod.queue or pod.asked_queue or "").lower()):
            return
        account = Account(queue, *pod.user, recorded=bool(pod.queue))
        if account not in self._under[queue]:
            usage = Usage()
            for path in lineage(queue):
                self._under[path][account] = usage
        usage = self._under[queue][account]
        charge = pod.requests + self.world.inventory.charge(pod)
        if model := self.world.model_of(pod.node):
            charge.update({f"{name}@{model}": amount for name, amount in charge.items()})
        usage.resources.update(charge)
        usage.apps[pod.app] += 1
        if pod.grew >= 0:
            usage.uninvited[pod.uid] = pod
        self._charged[pod.uid] = usage, charge

    def _faults(self, pod, config, namespace, since):
        for whose, path, limit, counts in self._limits(pod, config, namespace):
            if limit.resources or limit.applications:
                usages = [
                    usage
                    for account, usage in self._under[path].items()
                    if counts(*account[:3])
                    and (account.recorded or config.surely_places(*account[:3]))
                ]
                yield from self._excess(pod, whose, limit, usages, since)

    def _limits(self, pod, config, namespace):
        """Each as its name, its queue, itself, and a test for the accounts that it covers."""
        leaf = pod.queue.lower()
        # Which namespace's annotations size a queue that several share is anyone's guess.
        if leaf not in config.queues and (
            leaf.endswith(f".{pod.namespace}") or not self._has_namespace_quotas()
        ):
            yield f"queue {leaf}", leaf, config.dynamic_limit(leaf, namespace), lambda *_: True
        yield from config.limits_on(leaf, *pod.user)

    def _has_namespace_quotas(self):
        return any(
            "/namespace." in key and not key.endswith("parentqueue")
            for versions in self.world.namespaces.values()
            for key in (versions.current or {}).get("annotations") or ()
        )

    def _excess(self, pod, whose, limit, usages, since):
        def unseen():
            for other in (other for usage in usages for other in usage.uninvited.values()):
                granted_before = since < self.time.now and not self.time.known(other.grew, since)
                if granted_before or self.world.may_have_missed(other.grew, pod):
                    yield other

        def growth(other, name):
            return max(self._charged[other.uid][1][name] - other.smaller[name.partition("@")[0]], 0)

        for name, most in limit.resources.items():
            used = sum(usage.resources[name] for usage in usages)
            if self._charged[pod.uid][1][name] and used > most:
                excused = sum(growth(other, name) for other in unseen())
                if used - excused > most:
                    yield f"{whose} to {show(used)} {name}, past its limit of {show(most)}"
        if limit.applications and sum(usage.apps[pod.app] for usage in usages) == 1:
            apps = {app for usage in usages for app in usage.apps}
            if len(apps) > limit.applications and (
                len(apps - {other.app for other in unseen()}) > limit.applications
            ):
                yield f"{whose} to {len(apps)} applications, past its limit of {limit.applications}"
