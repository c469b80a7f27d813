"""Applications, and what each user and group has running."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter

from reconciler.model.config.tree import ROOT, Limit, QueueSpec
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.resources import accumulate, total
from reconciler.state.app_records import AppRecord, State
from reconciler.state.applications import Application
from reconciler.state.queues import Account, Queue
from reconciler.web.replies import lazily
from reconciler.web.site import Site
from reconciler.web.yunikorn import pods
from reconciler.web.yunikorn.units import PARTITION, amounts, filled, nanoseconds, usage

_NOT_STARTED = -62135596800000  # Go's zero time, in milliseconds


def in_order(records: Iterable[AppRecord]) -> list[AppRecord]:
    return sorted(records, key=attrgetter("submitted", "app.key"))


def application(site: Site, record: AppRecord) -> Json:
    app, leading = record.app, site.replica.leading
    everything = sorted((*app.pods.values(), *app.placeholders.values()), key=pods.stable_order)
    pending = [pod for pod in everything if pod.pending]
    bound = (pod for pod in everything if pod.node and not pod.terminal)
    originator, state = app.originator, record.yunikorn_state
    reserved = [each.ask.lead.uid for each in site.reservations if each.ask.app is app]

    def request(pod: Pod) -> Json:
        return pods.request(pod, app.key.id, leading, originator=pod is originator)

    return {
        "applicationID": app.key.id,
        "namespace": app.key.namespace,
        "partition": PARTITION,
        "queueName": app.account.queue.path,
        "resourceHistory": {},
    } | filled(
        usedResource=usage(app.usage),
        maxUsedResource=usage(record.peak),
        pendingResource=amounts(record.asked),
        submissionTime=nanoseconds(record.submitted),
        startTime=_NOT_STARTED if record.started is None else int(record.started * 1000),
        finishedTime=record.finished and nanoseconds(record.finished),
        requests=lazily(request, pending),
        allocations=lazily(lambda pod: pods.allocation(pod, app.key.id), bound),
        applicationState=state,
        user=app.account.user.name,
        groups=app.account.user.groups,
        rejectedMessage=state in (State.REJECTED, State.FAILED) and record.complaint,
        stateLog=[
            filled(time=at and nanoseconds(at), applicationState=each) for at, each in record.log
        ],
        placeholderData=_placeholder_data(everything) if app.is_gang else None,
        hasReserved=bool(reserved),
        reservations=reserved,
        maxRequestPriority=max((pod.priority for pod in pending), default=0),
    )


def _placeholder_data(members: list[Pod]) -> list[Json]:
    declarations = (pod.ours.declaration for pod in members)
    groups = next((each.groups for each in declarations if each and each.groups), {})
    return [
        filled(
            taskGroupName=name, count=group.min_members, minResource=amounts(group.shape.requests)
        )
        for name, group in groups.items()
    ]


def running_by(
    records: Iterable[AppRecord], name_of: Callable[[Account], str | None]
) -> dict[str, list[Application]]:
    """The applications that use anything, by user or by group."""
    found = defaultdict(list)
    for record in records:
        if record.app.usage and (name := name_of(record.app.account)):
            found[name].append(record.app)
    return found


def user_usage(name: str, apps: list[Application]) -> Json:
    return {"userName": name} | filled(
        groups={app.key.id: app.account.group for app in apps if app.account.group},
        queues=_usage(apps, lambda spec: spec.user_limit(name)),
    )


def group_usage(name: str, apps: list[Application]) -> Json:
    return {"groupName": name} | filled(
        applications=sorted(app.key.id for app in apps),
        queues=_usage(apps, lambda spec: spec.group_limits.get(name)),
    )


def _usage(apps: list[Application], limit_in: Callable[[QueueSpec], Limit | None]) -> Json:
    by_leaf: dict[Queue, list[Application]] = defaultdict(list)
    for app in apps:
        by_leaf[app.account.queue].append(app)
    used: dict[str, dict[str, int]] = defaultdict(dict)
    running: dict[str, list[str]] = defaultdict(list)
    specs: dict[str, QueueSpec] = {}
    for leaf, its_apps in by_leaf.items():
        its_use, ids = total(app.usage for app in its_apps), [app.key.id for app in its_apps]
        for queue in leaf.lineage():
            accumulate(used[queue.path], its_use)
            running[queue.path] += ids
            specs[queue.path] = queue.spec
    branches: dict[str, Json] = {}
    for path, spec in sorted(specs.items()):  # a parent sorts before its children
        limit = limit_in(spec) or Limit()
        branches[path] = {"queuePath": path} | filled(
            resourceUsage=usage(used[path], limit.resources),
            runningApplications=sorted(running[path]),
            maxResources=amounts(limit.resources),
            maxApplications=limit.max_applications,
        )
        if spec.parent is not None:
            branches[spec.parent].setdefault("children", []).append(branches[path])
    return branches[ROOT]
