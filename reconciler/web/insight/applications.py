"""The list of applications, and each one's own route."""

import time
from collections.abc import Callable, Sequence
from itertools import islice
from operator import attrgetter, itemgetter

from aiohttp import web

from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, total
from reconciler.scheduler.explain import (
    describe_reservation,
    explain,
    spread_of,
    timeout_of,
    variant_of,
)
from reconciler.scheduler.guarantees import cluster_size
from reconciler.state.app_records import AppRecord, State, is_refused
from reconciler.web.insight.members import member, wait_of, warnings
from reconciler.web.insight.slots import groups_of
from reconciler.web.insight.work import Work, all_work, parts_of
from reconciler.web.replies import in_turns, page, send, sift, whole_number
from reconciler.web.site import SITE, Site
from reconciler.web.viewer import VIEWER

_APPLICATIONS_PER_PAGE = 100
_MEMBERS_PER_PAGE = 1000
_MOST_WARNINGS = 5
_EXPLAINING_SECONDS = 0.1  # of CPU, for one reply
_STATES: dict[str, Callable[[AppRecord], bool]] = {
    "active": lambda record: record.live > 0,
    "waiting": lambda record: record.pending > 0 and record.state is not State.REJECTED,
}


async def applications(request: web.Request) -> web.StreamResponse:
    site, filters = request.app[SITE], _filters(request)
    by_use = _choice(request, "sort", ["newest", "use"]) == "use"
    found = await all_work(request[VIEWER].records(site.journal))
    namespaces = sorted({work.app.key.namespace for work in found})
    for keep in filters:
        found = await sift(found, keep)
    found.sort(key=attrgetter("submitted"))
    found.reverse()  # so that of those from one second, too, the newest is first
    if by_use:
        found = await _largest_first(site, found)
    shown, reasons = page(request, found, _APPLICATIONS_PER_PAGE), _Reasons(site)
    reply = {
        "total": len(found),
        "offset": whole_number(request, "offset", 0),
        "namespaces": namespaces,
        "items": (_summary(work, reasons) for work in shown),
    }
    return await send(request, reply)


def _given(request: web.Request, name: str) -> str:
    return request.query.get(name, "").strip().lower()


def _choice(request: web.Request, name: str, choices: list[str]) -> str:
    if (given := _given(request, name)) and given not in choices:
        raise web.HTTPBadRequest(text=f"{name} must be one of {', '.join(choices)}")
    return given


def _filters(request: web.Request) -> list[Callable[[Work], bool]]:
    filters: list[Callable[[Work], bool]] = []
    if namespace := _given(request, "namespace"):
        filters.append(lambda work: work.app.key.namespace == namespace)
    if queue := _given(request, "queue"):
        filters.append(lambda work: f"{work.app.account.queue.path}.".startswith(f"{queue}."))
    if gang := _choice(request, "gang", ["true", "false"]):
        filters.append(lambda work: work.app.is_gang == (gang == "true"))
    if search := _given(request, "search"):
        filters.append(lambda work: _mentions(work, search))
    if state := _choice(request, "state", [*_STATES, *map(str.lower, State)]):
        keep = _STATES.get(state, lambda record: record.state.lower() == state)
        filters.append(lambda work: keep(work.record))
    return filters


def _mentions(work: Work, text: str) -> bool:
    app = work.app
    name = f"{app.key.namespace}/{work.workload.name}"
    if text in f"{name}\n{app.name}\n{app.account.queue.path}\n{app.account.user.name}".lower():
        return True
    return any(text in pod.name or (pod.owner and text in pod.owner.name) for pod in work.pods)


async def _largest_first(site: Site, found: list[Work]) -> list[Work]:
    """By the greatest share of the cluster that each has of any resource."""
    size = cluster_size(site.cache.nodes)

    def share(work: Work) -> float:
        return max((n / size[name] for name, n in _used(work).items() if size.get(name)), default=0)

    shares = [(share(work), work) async for batch in in_turns(found) for work in batch]
    shares.sort(key=itemgetter(0), reverse=True)
    return list(map(itemgetter(1), shares))


def _used(work: Work) -> Resources:
    if work.key is None:
        return work.app.usage
    return total(pod.shape.requests for pod in work.pods if pod.node and not pod.terminal)


class _Reasons:
    """A recorded wait has the figures of the last try, so they are worked out afresh, as `explain`
    does. Once that has taken too long, the figures are left out."""

    def __init__(self, site: Site) -> None:
        self._site, self._seconds_left = site, _EXPLAINING_SECONDS

    def of(self, work: Work) -> tuple[str | None, str | None]:
        site, record = self._site, work.record
        if (complaint := record.complaint) is not None:
            return record.state, complaint
        pod = _first_waiting(site, work)
        if pod is None or (wait := wait_of(site, pod)) is None or site.replica.leading is None:
            return None, None
        if wait.exact or self._seconds_left <= 0:
            return wait.reason, wait.message if wait.exact else wait.headline
        began = time.thread_time()
        answer = explain(site.replica.leading, site.cache.pods[pod.uid], site.clock())
        self._seconds_left -= time.thread_time() - began
        return answer["reason"], answer["message"]


def _first_waiting(site: Site, work: Work) -> Pod | None:
    if not work.record.pending:
        return None
    pending = [pod for pod in work.pods if pod.pending]
    told = (pod for pod in pending if wait_of(site, pod) and not is_refused(pod))
    return next(told, pending[0] if pending else None)


def _summary(work: Work, reasons: _Reasons) -> Json:
    app, record, workload = work.app, work.record, work.workload
    reason, message = reasons.of(work)
    return {
        "namespace": app.key.namespace,
        "id": app.key.id,
        "variant": variant_of(app),
        "workload": str(work.key or ""),
        "name": workload.name,
        "kind": workload.kind,
        "queue": app.account.queue.path,
        "user": app.account.user.name,
        "state": record.state,
        "gang": app.is_gang,
        "submitted": record.submitted,
        "started": record.started,
        "finished": record.finished,
        "pods": {
            "bound": record.bound,
            "pending": record.pending,
            "placeholders": record.placeholders,
            "rejected": record.refused,
            "terminating": record.leaving,
        },
        "used": _used(work),
        "pending": record.asked,
        "reason": reason,
        "message": message,
    }


async def _named(request: web.Request) -> Work:
    key = request.match_info["namespace"], request.match_info["id"]
    variant, workload = request.query.get("variant"), request.query.get("workload")
    namesakes = [record for record in request.app[SITE].journal if record.app.key[:2] == key]
    for record in namesakes:
        if variant and variant != variant_of(record.app):
            continue
        if not (workload and record.app.implicit):
            return Work(record)
        if found := await sift(await parts_of(record), lambda part: str(part.key) == workload):
            return found[0]
    raise web.HTTPNotFound(text="Application not found")


async def application(request: web.Request) -> web.StreamResponse:
    site, work = request.app[SITE], await _named(request)
    app, record, leading = work.app, work.record, site.replica.leading
    members = await _in_order([*work.pods, *app.placeholders.values()])
    gang = leading.gangs.get(app) if leading and record.state is not State.REJECTED else None
    timeout = gang and timeout_of(gang)
    if timeout and not record.has_members:
        timeout["ends"] = None
    waiting = _first_waiting(site, work)
    held = (each for each in site.reservations if each.ask.app is app)
    reservation = next((r for r in held if not work.key or r.ask.lead in work.pods), None)
    shown = page(request, members, _MEMBERS_PER_PAGE)
    detail = {
        "waitingPod": waiting and waiting.name,
        "warnings": _warnings(site, record, shown),
        "groups": (group for group in groups_of(site.cache, record, gang)),
        "timeout": timeout,
        "spread": spread_of(site.cache, app, gang) if app.is_gang else {},
        "reservation": reservation and describe_reservation(reservation),
        "stateLog": _state_log(record),
        "memberCount": len(members),
        "members": (member(site, pod) | {"earlier": record.is_from_earlier(pod)} for pod in shown),
    }
    return await send(request, _summary(work, _Reasons(site)) | detail)


async def _in_order(pods: list[Pod]) -> list[Pod]:
    def rank(pod: Pod) -> float:  # one number, since tuples sort several times slower
        part = 4 * (not pod.live) + 2 * pod.is_placeholder + (not pod.pending)
        return part * 2.0**36 + pod.created

    ranked = [(rank(pod), pod) async for batch in in_turns(pods) for pod in batch]
    ranked.sort(key=itemgetter(0))
    return list(map(itemgetter(1), ranked))


def _warnings(site: Site, record: AppRecord, pods: Sequence[Pod]) -> list[Json]:
    """Each text once, with the first pod that it is about."""
    found: dict[str, str] = {}
    for pod in pods[:_MEMBERS_PER_PAGE]:
        if record.is_from_earlier(pod):
            continue
        for text in warnings(site, pod):
            found.setdefault(text, pod.name)
        if is_refused(pod) and not record.complaint and (condition := pod.ours.condition):
            found.setdefault(f"It was rejected: {condition.message}", pod.name)
    return [{"pod": pod, "message": text} for text, pod in islice(found.items(), _MOST_WARNINGS)]


def _state_log(record: AppRecord) -> list[Json]:
    log = [{"time": at, "state": state} for at, state in record.log]
    if log and not record.live:
        log[-1]["state"] = record.state
    return log
