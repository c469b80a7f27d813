"""The workloads that would lose something to the rules for a shared cluster."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from reconciler.kube.kinds import Kind
from reconciler.lifecycle.differences import Difference
from reconciler.lifecycle.inventory import Inventory
from reconciler.model.budget import Budget
from reconciler.model.config.tree import QueueSpec
from reconciler.model.pod import Pod
from reconciler.model.selectors import matches
from reconciler.model.time_limit import format_duration
from reconciler.model.trust import is_static
from reconciler.policy.webhooks.routing import Routing
from reconciler.policy.webhooks.templates import PodTemplate
from reconciler.state.applications import AppKey
from reconciler.state.credit import FULL_SECONDS

_API_ADDRESS = re.compile(r"/ws/v1|yunikorn-service|gang-reconciler[-.\w]*:9080")
_ORDINARY = "ordinary work, which waits its turn, has its queue's time limit and can be preempted"
_NEEDS_A_TOKEN = "needs a token, unless settings.requireToken is false as in the migration values"


class Tenancy:
    def __init__(self, inventory: Inventory, budgets: Mapping[str, Sequence[Budget]]) -> None:
        self._inventory, self._settings, self._budgets = inventory, inventory.settings, budgets

    def differences(self) -> list[Difference]:
        inventory, apps, found = self._inventory, self._inventory.apps, set[Difference]()
        for each in inventory.workloads:
            privileges = self._of_privileges(each.kind, each.namespace, each.template)
            notes = chain(privileges, self._of_api(each.template))
            found.update(Difference(each.subject, note) for note in notes)
        queues = [app.account.queue.spec for app in apps] + [*inventory.partition.queues.values()]
        can_reclaim = inventory.partition.preemption_enabled and any(q.guaranteed for q in queues)
        for app in apps:
            queue = app.account.queue.spec
            for pod in app.pods.values():
                losses = self._of_pod(pod, queue, can_reclaim=can_reclaim)
                found.update(Difference(inventory.pods[pod].subject, note) for note in losses)
            namesakes = [] if app.implicit else apps.with_id(AppKey(*app.key[:2]))
            if len(users := sorted({each.account.user.name for each in namesakes})) > 1:
                note = f"it becomes one application for each of its users: {', '.join(users)}"
                found.add(Difference(f"application {app.name}", note))
        return sorted(found)

    def _of_privileges(self, kind: Kind, namespace: str, template: PodTemplate) -> Iterator[str]:
        settings = self._settings
        if settings.trusts(namespace):
            return
        annotations = self._inventory.namespaces.get(namespace, {})
        routing = Routing(
            namespace, annotations, self._inventory.service, settings.route_all_namespaces
        )
        names_us = template.scheduler in settings.scheduler_names
        is_ours, unless = names_us or routing.takes(template), _unless_trusted(namespace)
        if kind.name == "DaemonSet" and is_ours:
            yield f"its pods are {_ORDINARY}, {unless}"
        elif kind.name == "DaemonSet":
            kept = format_duration(FULL_SECONDS)
            yield f"room is kept for its waiting pods for {kept} at most, {unless}"
        if is_ours and template.node:
            yield f"its nodeName becomes node affinity, so its pods wait their turn, {unless}"
        if is_ours and not names_us and template.has_schedulers_label:
            yield f"its pods are routed here in spite of their scheduler's label, {unless}"

    def _of_api(self, template: PodTemplate) -> Iterator[str]:
        settings = self._settings
        if "require_token" in settings.model_fields_set and not settings.require_token:
            return
        containers = template.stored["spec"]["containers"]
        variables = {v["name"]: v.get("value", "") for c in containers for v in c.get("env", ())}
        words = [w for c in containers for w in (*c.get("command", ()), *c.get("args", ()))]
        if template.has_schedulers_label:
            serves_it = any(
                p["containerPort"] == 9080 for c in containers for p in c.get("ports", ())
            )
            if serves_it and variables.get("RECONCILER_REQUIRE_TOKEN") != "true":
                yield f"its REST API is open, and each client of the chart's {_NEEDS_A_TOKEN}"
        elif any(map(_API_ADDRESS.search, (*words, *variables.values()))):
            yield f"it seems to read the scheduler's REST API, which {_NEEDS_A_TOKEN}"

    def _of_pod(self, pod: Pod, queue: QueueSpec, *, can_reclaim: bool) -> Iterator[str]:
        properties, cap = queue.properties, format_duration(queue.properties.max_grace)
        if not self._settings.trusts(pod.namespace):
            if is_static(pod):
                yield f"its static pods are {_ORDINARY}, {_unless_trusted(pod.namespace)}"
        elif is_static(pod) or (pod.owner and pod.owner.kind == "DaemonSet"):
            return
        is_lent = can_reclaim and properties.preemption_policy != "disabled"
        if pod.grace > properties.max_grace:
            remedy = f"Raise preemption.max-grace of {queue.path}"
            if is_lent or properties.preempt_within:
                yield f"a preemption gives it {cap} to stop. {remedy}"
            if properties.max_time_limit:
                yield f"it is deleted {cap} after time-limit.max. {remedy}"
        if is_lent and pod.priority > 0:
            yield (
                f"its priority does not keep what {queue.path} has borrowed. To protect it, set "
                "priority.offset or preemption.policy: disabled on that queue"
            )
        budgets = self._budgets.get(pod.namespace, ())
        is_guarded = any(matches(each.selector, pod.labels) for each in budgets)
        if is_lent and is_guarded and properties.budget_patience < math.inf:
            patience = format_duration(properties.budget_patience)
            yield (
                f"its disruption budget delays a reclaim by {patience} at most. "
                f"To have it hold, set preemption.budget-patience: never on {queue.path}"
            )


def _unless_trusted(namespace: str) -> str:
    return f"unless {namespace} is in settings.trustedNamespaces"
