"""Applications, and what each user and group has running.

Each application also has a field `namespace`, since an id belongs to one. A waiting gang's
`requests` are its real pods, and placeholders for the members that do not exist yet. One that
YuniKorn rejected before a switch shows as Completed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter

from reconciler.model.config.tree import ROOT, Limit, QueueSpec
from reconciler.model.json import Json
from reconciler.model.resources import accumulate, total
from reconciler.state.app_records import ApplicationState, AppRecord
from reconciler.state.applications import Application
from reconciler.state.queues import Account, Queue
from reconciler.web.replies import lazily
from reconciler.web.site import Site
from reconciler.web.yunikorn import pods, states
from reconciler.web.yunikorn.allocation_log import AllocationLog
from reconciler.web.yunikorn.units import PARTITION, amounts, filled, nanoseconds, usage

_NOT_STARTED = -62135596800000  # Go's zero time, in milliseconds


def in_order(records: Iterable[AppRecord]) -> list[AppRecord]:
    return sorted(records, key=attrgetter("submitted", "app.key"))


def application(site: Site, record: AppRecord) -> Json:
    app, state = record.app, states.state_of(site, record)
    rejected = state is ApplicationState.REJECTED  # it is in no queue, and asks for nothing
    present = () if rejected else (*app.pods.values(), *app.placeholders.values())
    everything = sorted(present, key=pods.stable_order)
    pending = [pod for pod in everything if pod.pending]
    bound = [pod for pod in everything if pod.node and not pod.terminal]
    reserved = [
        each.ask.lead.uid for each in site.reservations if each.ask.app is app and each.capacities
    ]
    asked = states.pending_resources(site, record)
    log = AllocationLog(site, app, asked)
    finished = None if state in states.ACTIVE else states.finish_time(record)
    return {
        "applicationID": app.key.id,
        "namespace": app.key.namespace,
        "partition": PARTITION,
        "queueName": (record.founder.ours.queue or "") if rejected else app.account.queue.path,
        "resourceHistory": {},
    } | filled(
        usedResource=amounts(total(pod.shape.requests for pod in bound if not pod.is_placeholder)),
        maxUsedResource=usage(record.peak),
        pendingResource=amounts(asked),
        submissionTime=nanoseconds(record.submitted),
        startTime=_NOT_STARTED if record.started is None else int(record.started * 1000),
        finishedTime=finished and nanoseconds(finished),
        requests=lazily(lambda pod: pods.request(pod, record) | log.fields(pod), pending),
        allocations=lazily(lambda pod: pods.allocation(pod, record), bound),
        applicationState=state,
        user=app.account.user.name,
        groups=app.account.user.groups,
        rejectedMessage=state in (ApplicationState.REJECTED, ApplicationState.FAILED)
        and record.complaint,
        stateLog=[
            filled(time=at and nanoseconds(at), applicationState=each)
            for at, each in states.state_log(site, record)
        ],
        placeholderData=app.is_gang and not rejected and _placeholder_data(site, app),
        hasReserved=bool(reserved),
        reservations=reserved,
        maxRequestPriority=max((pod.priority for pod in pending), default=states.NO_PRIORITY),
    )


def _placeholder_data(site: Site, app: Application) -> list[Json]:
    """Return YuniKorn's `placeholderData`.

    Each slot counts as a placeholder, whether or not it needed one.
    """
    groups, attempt = states.gang_of(site, app)
    replaced = Counter(attempt.used)
    if attempt.ended is not None:  # after a Soft timeout, members are bound with no slot
        work = (pod.ours for pod in app.pods.values() if pod.node)
        replaced &= Counter(
            each.group or "" for each in work if (each.bound_at or 0) < int(attempt.ended)
        )
    return [
        filled(
            taskGroupName=name,
            count=group.min_members,
            minResource=amounts(group.shape.requests),
            replaced=replaced[name],
            timedout=attempt.outcome and group.min_members - replaced[name],
        )
        for name, group in groups.items()
        if group.min_members
    ]


def running_by(
    records: Iterable[AppRecord], name_of: Callable[[Account], str | None]
) -> dict[str, list[Application]]:
    """Return the applications that use any resources, by user or by group."""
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
