"""One job in full: its gang's slots, its pods, and what has happened to it."""

from collections.abc import Iterable, Sequence
from itertools import islice
from operator import itemgetter

from aiohttp import web

from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.wait_reasons import APPLICATION_REJECTED
from reconciler.scheduler.explain import spread_of, timeout_of
from reconciler.state.applications import is_refused
from reconciler.state.jobs.job import Job, JobState
from reconciler.web.jobs import describing
from reconciler.web.jobs.describing import Describer
from reconciler.web.jobs.explaining import named_reservation
from reconciler.web.jobs.finding import named_in_path
from reconciler.web.jobs.listing import EXPLAINING_SECONDS
from reconciler.web.jobs.members import member, warnings
from reconciler.web.jobs.slots import groups_of
from reconciler.web.replies import in_turns, page, send
from reconciler.web.site import SITE, Site

_MEMBERS_PER_PAGE = 1000
_MOST_WARNINGS = 5
_MOST_FAILURES = 10


async def job_in_full(request: web.Request) -> web.StreamResponse:
    """Return one job in full: its gang's slots, its pods, and what has happened to it.

    Query:
    - `uid`: Finds the job by its UID, instead of by the name.
    - `offset`, `limit` (integer): A page of `members`. The default limit is 1,000.
    """
    job = await named_in_path(request)
    return await send(request, await details_of(request, job, job.pods.values()))


async def details_of(request: web.Request, job: Job, pods: Iterable[Pod]) -> Json:
    site, cache = request.app[SITE], request.app[SITE].cache
    app = describing.application_of(cache, job)
    leads = app is not None and app.is_gang and describing.leads_its_gang(cache, job, app)
    members = await _in_order([*pods, *(app.placeholders.values() if app and leads else ())])
    reply = Describer(site, explaining_seconds=EXPLAINING_SECONDS).reply(job)
    if not reply.gang or (reply.reason == APPLICATION_REJECTED and not job.running):
        app = None
    # The gang of a job that has ended may be that of a later run by now.
    leading = site.replica.leading if leads or job.end is None else None
    gang = leading.gangs.get(app) if leading and app else None
    timeout = gang and timeout_of(gang)
    if timeout and not (job.pending or job.running):
        timeout = timeout | {"ends": None} if timeout["outcome"] else None
    waiting = describing.first_waiting(site, job)
    its_own = (r for r in site.reservations if r.ask.owner is app or r.ask.lead.uid in job.pods)
    reservation = next(its_own, None) if job.end is None else None
    shown = page(request, members, _MEMBERS_PER_PAGE)
    return reply.as_json() | {
        "waitingPod": waiting and waiting.name,
        "warnings": _warnings(site, job, shown, reply.message),
        "groups": (group for group in (groups_of(cache, job, app, gang) if app else ())),
        "timeout": timeout,
        "spread": spread_of(cache, app, gang) if app and job.running else {},
        "reservation": reservation and named_reservation(site, reservation),
        "steps": _steps(job),
        "memberCount": len(members),
        "members": (member(site, pod) | {"earlier": _is_earlier(job, pod)} for pod in shown),
    }


async def _in_order(pods: list[Pod]) -> list[Pod]:
    def rank(pod: Pod) -> float:  # one number, since tuples sort several times slower
        part = 4 * (not pod.live) + 2 * pod.is_placeholder + (not pod.pending)
        return part * 2.0**36 + pod.created

    ranked = [(rank(pod), pod) async for batch in in_turns(pods) for pod in batch]
    ranked.sort(key=itemgetter(0))
    return list(map(itemgetter(1), ranked))


def _ended_at(pod: Pod) -> float:
    return pod.ours.finished or pod.ours.bound_at or pod.created


def _is_earlier(job: Job, pod: Pod) -> bool:
    """Return whether the pod was a try that did not succeed, and has been followed by another."""
    is_over = not (pod.live or pod.is_placeholder or pod.phase == "Succeeded")
    return is_over and pod.created < job.newest_pod and _ended_at(pod) <= job.newest_pod


def _warnings(site: Site, job: Job, pods: Sequence[Pod], said: str | None) -> list[Json]:
    """Return each warning once, with the first pod that it is about."""
    found: dict[str, str] = {}
    for pod in pods[:_MEMBERS_PER_PAGE]:
        if _is_earlier(job, pod):
            continue
        for text in warnings(site, pod):
            found.setdefault(text, pod.name)
        if (
            is_refused(pod)
            and (condition := pod.ours.condition)
            and condition.message not in (said or "")
        ):
            found.setdefault(f"It was rejected: {condition.message}", pod.name)
    return [{"pod": pod, "message": text} for text, pod in islice(found.items(), _MOST_WARNINGS)]


def _steps(job: Job) -> list[Json]:
    """Return the job's past steps.

    They come from its objects and its record, so a restart changes none of them.
    """
    steps: list[tuple[float, str, str | None]] = [(job.submitted, "Submitted", None)]
    if started := describing.first_start(job):
        steps.append((started, "Started", None))
    for pod in sorted(describing.failed_pods(job), key=_ended_at)[-_MOST_FAILURES:]:
        steps.append((_ended_at(pod), "PodFailed", describing.how_it_failed(pod)))
    for each in filter(None, (job.record.earlier, job.record.requeue) if job.record else ()):
        steps.append((each.at, each.reason, each.note))
    if last := job.last_requeue:
        newer = (pod for pod in job.pods.values() if pod.created > last.newest_pod)
        if resumed := min(filter(None, (pod.ours.bound_at for pod in newer)), default=None):
            steps.append((max(resumed, last.at), "Resumed", None))
    steps.sort(key=itemgetter(0))
    if job.end is not None:
        steps.append((job.end.at or steps[-1][0], JobState(job.end.outcome).value, None))
    return [{"time": at, "step": step, "message": message} for at, step, message in steps]
