"""An application's state and demand, as YuniKorn would count them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.model.config.tree import lineage
from reconciler.model.declaration import TaskGroup
from reconciler.model.records import Attempt
from reconciler.model.resources import Resources, accumulate, scaled, total
from reconciler.state.app_records import ApplicationState, AppRecord
from reconciler.state.applications import Application
from reconciler.web.site import Site

COMPLETING_SECONDS = 30
NO_PRIORITY = -(2**31)  # of what asks for nothing
ACTIVE = (ApplicationState.ACCEPTED, ApplicationState.RUNNING, ApplicationState.COMPLETING)


class GangView(NamedTuple):
    groups: Mapping[str, TaskGroup]
    attempt: Attempt


@dataclass(slots=True)
class QueueTotals:
    """Totals over the applications in a queue and in the queues below it."""

    pending: dict[str, int] = field(default_factory=dict)
    priority: int = NO_PRIORITY
    running: int = 0
    allocating: list[str] = field(default_factory=list)  # accepted, and with placeholders


def state_of(site: Site, record: AppRecord) -> ApplicationState:
    state = record.yunikorn_state
    if state is ApplicationState.COMPLETED and site.clock() < (finish_time(record) or 0):
        return ApplicationState.COMPLETING
    return state


def finish_time(record: AppRecord) -> float | None:
    """Return when the application is over: if it completed, 30 s after its last pod's end."""
    if record.finished is None or record.yunikorn_state is not ApplicationState.COMPLETED:
        return record.finished
    at, before = record.log[-2:][0]
    idle_since = at if at and before is ApplicationState.COMPLETING else record.finished
    return max(record.finished, idle_since + COMPLETING_SECONDS)


def state_log(site: Site, record: AppRecord) -> list[tuple[float | None, ApplicationState]]:
    """Return the states that the application has entered.

    It begins in New, so that is not among them.
    """
    (began, first), *entered = record.log
    if first is not ApplicationState.NEW:
        entered = record.log
    # This process came later.
    elif entered[0][1] not in (
        ApplicationState.ACCEPTED,
        ApplicationState.REJECTED,
    ):
        entered.insert(0, (began, ApplicationState.ACCEPTED))
    *log, (at, last) = entered
    if last is not ApplicationState.COMPLETED or at is None:
        return entered
    if not log or log[-1][1] is not ApplicationState.COMPLETING:
        log.append((at, ApplicationState.COMPLETING))
    return [*log, (finish_time(record), last)] if state_of(site, record) is last else log


def active(site: Site) -> Iterator[AppRecord]:
    return (record for record in site.journal if state_of(site, record) in ACTIVE)


def gang_of(site: Site, app: Application) -> GangView:
    """Return the leader's view of a gang, or else what its pods say."""
    leading = site.replica.leading
    status = leading.gangs.get(app) if leading else None
    if status and status.declaration:
        return GangView(status.declaration.groups, status.attempt)
    pods = [pod.ours for pod in (*app.pods.values(), *app.placeholders.values())]
    declared = (each.declaration.groups for each in pods if each.declaration)
    records = (each.attempt for each in pods if each.attempt)
    latest = max(records, key=lambda each: (each.number, each.revision), default=Attempt())
    return GangView(next(filter(None, declared), {}), latest)


def pending_resources(site: Site, record: AppRecord) -> Resources:
    """Return what the application still asks for.

    Until a gang starts, that is its slots with no bound placeholder, whichever members exist.
    """
    app = record.app
    if not record.pending or record.yunikorn_state is ApplicationState.REJECTED:
        return {}
    if not app.is_gang:
        return record.asked
    groups, attempt = gang_of(site, app)
    if record.started or attempt.outcome or not any(each.min_members for each in groups.values()):
        return total(pod.shape.requests for pod in app.pods.values() if pod.pending)
    placed = Counter(pod.ours.group for pod in app.placeholders.values() if pod.node and pod.live)
    return total(
        scaled(group.shape.requests, max(group.min_members - placed[name], 0))
        for name, group in groups.items()
    )


def queue_totals(site: Site) -> Mapping[str, QueueTotals]:
    by_leaf: dict[str, QueueTotals] = defaultdict(QueueTotals)
    for record in site.journal.live.values():
        leaf, state = by_leaf[record.app.account.queue.path], record.yunikorn_state
        if asked := pending_resources(site, record):
            accumulate(leaf.pending, asked)
            leaf.priority = max(leaf.priority, record.priority)
        leaf.running += state is ApplicationState.RUNNING
        if state is ApplicationState.ACCEPTED and record.placeholders:
            leaf.allocating.append(record.app.key.id)
    by_path: dict[str, QueueTotals] = defaultdict(QueueTotals)
    for path, leaf in by_leaf.items():
        for totals in map(by_path.__getitem__, lineage(path)):
            accumulate(totals.pending, leaf.pending)
            totals.priority = max(totals.priority, leaf.priority)
            totals.running += leaf.running
            totals.allocating += leaf.allocating
    return by_path
