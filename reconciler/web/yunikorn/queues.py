"""The partition, its queues and its placement rules."""

from collections import Counter, defaultdict

from reconciler.model.config.placement import RECOVERY_QUEUE
from reconciler.model.config.tree import ChildTemplate, Filter, PlacementRule
from reconciler.model.json import Json
from reconciler.model.resources import Resources
from reconciler.scheduler.guarantees import cluster_size
from reconciler.state.queues import Queue
from reconciler.web.draining import draining_queues
from reconciler.web.replies import lazily
from reconciler.web.site import Site
from reconciler.web.yunikorn.states import QueueTotals, active, queue_totals, state_of
from reconciler.web.yunikorn.units import (
    PARTITION,
    amounts,
    duration,
    filled,
    nanoseconds,
    percent,
    resource_name,
    usage,
)

# What a removed queue gets like any dynamic one, though nobody meant it to.
_FROM_A_TEMPLATE = ("maxResource", "guaranteedResource", "absUsedCapacity", "maxRunningApps")


def cluster_id(site: Site) -> str:
    return site.service.cluster_id or "mycluster"


def partition(site: Site) -> Json:
    cache, tree = site.cache, site.cache.apps.tree
    capacity, used = cluster_size(cache.nodes), tree.root.quota.used
    states = Counter(state_of(site, record).value for record in site.journal)
    weights = tree.partition.weights or {name: cache.nodes.weight(name) for name in capacity}
    return {
        "clusterId": cluster_id(site),
        "name": PARTITION,
        "capacity": filled(
            capacity=amounts(capacity),
            usedCapacity=usage(used),
            utilization=percent(used, capacity),
        ),
        "nodeSortingPolicy": filled(
            type="binpacking" if cache.tuning.node_scoring == "pack" else "fair",
            resourceWeights={resource_name(name): w for name, w in weights.items() if w},
        ),
        "preemptionEnabled": tree.partition.preemption_enabled,
        "quotaPreemptionEnabled": tree.partition.quota_preemption_enabled,
        "applications": {**states, "total": states.total()},
    } | filled(
        totalNodes=cache.nodes.count,
        totalContainers=sum(each.bound + each.placeholders for each in site.journal.live.values()),
        state="Active",
        lastStateTransitionTime=nanoseconds(site.replica.started),
    )


def own_max(site: Site, queue: Queue) -> Resources:
    return queue.spec.max if queue.parent else cluster_size(site.cache.nodes)


def existing_queues(site: Site) -> dict[str, Queue]:
    """Return the queues by path. A dynamic one lasts for as long as an application is active."""
    tree = site.cache.apps.tree.queues
    found = {path: queue for path, queue in tree.items() if not queue.spec.dynamic}
    for leaf in {record.app.account.queue for record in active(site)}:
        for queue in leaf.lineage():
            found.setdefault(queue.path, tree.get(queue.path, queue))
    return found


def queue_tree(site: Site, top: Queue, *, nested: bool) -> Json:
    totals, draining = queue_totals(site), draining_queues(site.cache)
    children = defaultdict(list)
    for _, queue in sorted(existing_queues(site).items()):
        children[queue.spec.parent].append(queue)

    def render(queue: Queue) -> Json:
        described, below = _queue(site, queue, totals[queue.path]), children[queue.path]
        if queue.path in draining:
            described = {k: v for k, v in described.items() if k not in _FROM_A_TEMPLATE}
            described["status"] = "Draining"
        return described | filled(
            childNames=[child.path for child in below], children=nested and lazily(render, below)
        )

    return render(top)


def whole_tree(site: Site) -> Json:
    return queue_tree(site, site.cache.apps.tree.root, nested=True) | {"partition": PARTITION}


def _queue(site: Site, queue: Queue, totals: QueueTotals) -> Json:
    spec, properties, used = queue.spec, queue.spec.properties, queue.quota.used
    headroom: dict[str, int] = {}
    for each in queue.lineage():
        for name, most in own_max(site, each).items():
            left = most - each.quota.used.get(name, 0)
            headroom[name] = min(left, headroom.get(name, left))
    return {
        "queuename": spec.path,
        "partition": "",
        "isLeaf": spec.leaf,
        "isManaged": not spec.dynamic,
        "prioritySorting": properties.sort_by_priority,
        "preemptionEnabled": properties.preemption_policy != "disabled",
        "isPreemptionFence": properties.preemption_policy == "fence",
        "isPriorityFence": properties.priority_fence,
        "currentPriority": totals.priority,
    } | filled(
        status="Active",
        parent=spec.parent,
        pendingResource=amounts(totals.pending),
        maxResource=amounts(own_max(site, queue)),
        guaranteedResource=amounts(spec.guaranteed),
        allocatedResource=usage(used, spec.max, spec.guaranteed),
        headroom=amounts(headroom),
        absUsedCapacity=percent(used, own_max(site, queue)),
        properties=spec.raw_properties,
        template=spec.template and _template(spec.template),
        maxRunningApps=spec.max_applications,
        runningApps=totals.running,
        allocatingAcceptedApps=sorted(totals.allocating),
        priorityOffset=properties.priority_offset,
        sortingPolicy="fair" if properties.fair or not spec.leaf else "fifo",
        preemptionDelay=duration(properties.preemption_delay),
        quotaPreemptionDelay=duration(properties.quota_preemption_delay),
    )


def _template(template: ChildTemplate) -> Json:
    return filled(
        maxApplications=template.max_applications,
        maxResource=amounts(template.max),
        guaranteedResource=amounts(template.guaranteed),
        properties=template.raw_properties,
    )


def placement_rules(site: Site) -> list[Json]:
    recovery = {"name": "recovery", "parameters": {"queue": RECOVERY_QUEUE}}
    return [*map(_rule, site.cache.apps.tree.partition.rules), recovery]


def _rule(rule: PlacementRule) -> Json:
    parameters = {"create": str(rule.create).lower()}
    if rule.name == "tag":
        parameters["tagName"] = rule.value
    elif rule.name == "fixed":
        qualified = rule.value.partition(".")[0] == "root"
        parameters |= {"queue": rule.value, "qualified": str(qualified).lower()}
    return {"name": rule.name} | filled(
        parameters=parameters,
        filter=_filter(rule.filter),
        parentRule=rule.parent and _rule(rule.parent),
    )


def _filter(of: Filter) -> Json | None:
    names = filled(
        userList=sorted(of.users),
        groupList=sorted(of.groups),
        userExp="".join(of.user_pattern.texts),
        groupExp="".join(of.group_pattern.texts),
    )
    return {"type": "deny" if of.deny else "allow", **names} if names or of.deny else None
