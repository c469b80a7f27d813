"""Admitting a change of the calendar."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reconciler.model.config import calendar_checks
from reconciler.model.config.calendar import Window
from reconciler.model.config.configmaps import ConfigReport
from reconciler.model.config.tree import lineage
from reconciler.model.meta import format_time
from reconciler.model.node import Node
from reconciler.policy.webhooks.review import Denied
from reconciler.scheduler.placement.node_rules import allowed
from reconciler.state.cache import Cache

_MOST_NAMED = 10


class Promised(NamedTuple):
    """Work that is promised a start time. A standby knows the time, but not the nodes."""

    job: str
    queue: str
    start: float
    limit: int | None
    nodes: Sequence[Node]  # that it can use


class Outlook(NamedTuple):
    """What the check needs of the cache, which it cannot read from its thread."""

    now: float
    nodes: Sequence[Node] = ()
    promised: Sequence[Promised] = ()


def outlook_of(cache: Cache, now: float) -> Outlook:
    promised = []
    for uid, job in cache.jobs.of_pod.items():
        pod = cache.pods[uid]
        if pod.pending and (reserved := pod.ours.reserved) and reserved.promised:
            app, columns = cache.apps.of_pod[uid], np.flatnonzero(allowed(cache.nodes, pod.shape))
            usable = list(filter(None, (cache.nodes.nodes[each] for each in columns.tolist())))
            name, limit = f"{job.namespace}/{job.name}", cache.timing.time_limit(pod, app)
            promised.append(
                Promised(name, app.account.queue.path, reserved.promised, limit, usable)
            )
    return Outlook(now, list(cache.nodes), promised)


def check_calendar(name: str, new: ConfigReport, old: ConfigReport, outlook: Outlook) -> list[str]:
    """Refuse the faults that a change brings, and return warnings.

    Faults that the calendar had already must not block a change of the queues.
    """
    now, nodes, _ = outlook
    calendar, known = (each.config.calendar if each.config else () for each in (new, old))
    faults = [*new.calendar_errors, *calendar_checks.collisions(calendar, now, nodes)]
    if new.calendar_text != old.calendar_text and (
        faults := faults + calendar_checks.ended(calendar, now, known)
    ):
        raise Denied("\n  ".join([f"ConfigMap {name} is invalid:", *map(str, faults)]))
    added = [window for window in calendar if window not in known]
    broken = [note for window in added for note in _broken_promises(window, outlook)]
    remarks = [*faults, *calendar_checks.shortfalls(tuple(added), now, nodes)]
    return [*broken[:_MOST_NAMED], *map(str, remarks)]


def _broken_promises(window: Window, outlook: Outlook) -> Iterator[str]:
    labels = dict(window.nodes).items()
    for each in outlook.promised:
        opening = next(window.openings(each.start), None)
        if opening is None or not set(window.queues).isdisjoint(lineage(each.queue)):
            continue
        is_reached = each.start + (each.limit or window.lead) > opening.start
        if is_reached and any(labels <= node.labels.items() for node in each.nodes):
            start = format_time(each.start)
            yield f"window {window.name} may break the start promised to {each.job} for {start}"
