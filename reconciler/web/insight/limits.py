"""The limits that stop each queue: its own, those above it, and those of its users and groups."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from aiohttp import web

from reconciler.model.json import Json
from reconciler.model.wait_reasons import OVER_QUOTA
from reconciler.scheduler.decide import Wait, decide
from reconciler.scheduler.quota import APPLICATIONS, Shortage, shortages
from reconciler.state.backlog import Ask
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Queue, QuotaUsage
from reconciler.web.draining import draining_queues
from reconciler.web.replies import in_turns, send
from reconciler.web.site import SITE
from reconciler.web.viewer import VIEWER

_MOST_PER_QUEUE = 10

Reached = dict[tuple[QuotaUsage, str], bool]  # by quota and resource: whether work waits for it


async def limits(request: web.Request) -> web.StreamResponse:
    """Return the queues that are held, closed or at a limit.

    The limit is the queue's own, one above it, or that of one of its users or groups.
    """
    site, viewer = request.app[SITE], request[VIEWER]
    leading, draining = site.replica.leading, draining_queues(site.cache)
    blocking: dict[Queue, Reached] = defaultdict(dict)
    asks = [eq_class.head for eq_class in leading.backlog.classes()] if leading else []
    decided = set[Hashable]()
    async for batch in in_turns(asks):
        for ask in batch:
            for short in _in_the_way(leading, ask, decided, site.clock()) if leading else ():
                blocking[ask.app.account.queue][short.quota, short.resource] = True

    # A user's or a group's limit has that name in its own.
    shown = {queue.quota for queue in site.cache.apps.tree.queues.values()}
    for record in viewer.records(site.journal.live.values()) if viewer.namespaces else ():
        shown.update(record.app.account.quotas)

    def describe(queue: Queue) -> Json:
        reached = dict.fromkeys(_exhausted(queue), False) | blocking.get(queue, {})
        if viewer.namespaces is not None:
            reached = {key: waits for key, waits in reached.items() if key[0] in shown}
        if queue.path in draining:
            reached = {key: waits for key, waits in reached.items() if key[0] is not queue.quota}
        first = sorted(reached, key=reached.__getitem__, reverse=True)[:_MOST_PER_QUEUE]
        return {
            "queue": queue.path,
            "state": queue.spec.properties.state,
            "reached": [_limit(*key, reached[key]) for key in first],
        }

    queues = list(site.cache.apps.tree.queues.values())
    stopped = (each for each in map(describe, queues) if each["reached"] or each["state"] != "open")
    return await send(request, stopped)


def _in_the_way(
    state: LeaderState, ask: Ask, decided: set[Hashable], now: float
) -> Sequence[Shortage]:
    """Return the limits that the scheduler names for the request.

    Limits by model and quota that is kept for others take a decision, which is made only once for
    the requests of a queue that wait for the same reason.
    """
    if plain := shortages(ask.app, ask.requests):
        return plain
    eq_class, wait = ask.eq_class, ask.wait
    if eq_class is None or wait is None or not (eq_class.quotas or wait.reason == OVER_QUOTA):
        return ()
    if (key := (eq_class.queue, eq_class.quotas, wait.headline)) in decided:
        return ()
    decided.add(key)
    decision = decide(state, ask, now, diagnose=True)
    return decision.reason.shortages if isinstance(decision, Wait) else ()


def _exhausted(queue: Queue) -> Iterator[tuple[QuotaUsage, str]]:
    """Yield each quota and resource that is used up, in or above the queue.

    A max of zero is left out: it forbids a resource, which is no news until something asks for it.
    """
    for quota in (*(each.quota for each in queue.lineage()), *queue.limit_quotas.values()):
        if 0 < quota.limit.max_applications <= quota.applications:
            yield quota, APPLICATIONS
        for resource, most in quota.limit.resources.items():
            if quota.used.get(resource, 0) >= max(most, 1):
                yield quota, resource


def _limit(quota: QuotaUsage, resource: str, blocking: bool) -> Json:
    return {
        "name": quota.name,
        "resource": resource or "applications",
        "max": quota.limit.resources.get(resource) if resource else quota.limit.max_applications,
        "used": quota.used.get(resource, 0) if resource else quota.applications,
        "blocking": blocking,
    }
