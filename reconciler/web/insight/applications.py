"""Jobs under the ids of their applications, and in the words for an application's states."""

from aiohttp import web

from reconciler.model.job_reply import JobReply
from reconciler.model.json import Json
from reconciler.model.wait_reasons import APPLICATION_REJECTED
from reconciler.state.applications import is_refused
from reconciler.state.cache import Cache
from reconciler.state.jobs.job import Job, JobState
from reconciler.web.jobs import finding
from reconciler.web.jobs.describing import application_of, last_failure
from reconciler.web.jobs.detail import details_of
from reconciler.web.jobs.listing import send_found
from reconciler.web.jobs.members import address_of
from reconciler.web.replies import filter_in_turns, send
from reconciler.web.site import SITE

_WORDS = {JobState.WAITING: "Accepted", JobState.HELD: "Accepted", JobState.TIMED_OUT: "Failed"}
_STEPS = {"Submitted": "Accepted", "Started": "Running", "Resumed": "Running"}
_STEPS |= {"PodFailed": "Failed", "TimedOut": "Failed"}
_SETS = {"active": finding.SETS_OF_STATES["active"], "waiting": finding.SETS_OF_STATES["pending"]}
_STATES = (
    "accepted",
    "running",
    "completing",
    "completed",
    "failed",
    "rejected",
    "cancelled",
    "suspended",
)


def state_of(job: Job) -> str:
    state = job.state
    if state is JobState.COMPLETED and any(not pod.terminal for pod in job.pods.values()):
        return "Completing"
    if job.started is None and state in (JobState.WAITING, JobState.FAILED):
        judged = list(job.live_pods()) or list(filter(None, [last_failure(job)]))
        if judged and all(map(is_refused, judged)):
            return "Rejected"
    return _WORDS.get(state, state.value)


async def applications(request: web.Request) -> web.StreamResponse:
    """Return a page of jobs, with their applications' ids and states.

    A job that is `Waiting` or `Held` is `Accepted`, and one that is `TimedOut` is `Failed`. One
    that never started and has a faulty declaration or no queue is `Rejected`. One that is
    `Completed`, with pods that have yet to stop, is `Completing`.

    Query:
    - `state`: One of those states, `active` for all that have not ended, or `waiting` for those
      with pods that wait.
    - `search`, `namespace`, `user`, `queue`, `gang`, `sort`: As for `jobs/search`.
    - `offset`, `limit` (integer): As for `jobs/search`.
    """
    cache = request.app[SITE].cache
    state = finding.choice(request, "state", [*_SETS, *_STATES])

    def render(job: Job, reply: JobReply) -> Json:
        return _reworded(cache, job, reply.as_json())

    in_state = _SETS.get(state, lambda job: not state or state_of(job).lower() == state)
    return await send_found(request, in_state, render)


async def application(request: web.Request) -> web.StreamResponse:
    """Return one job in full, by its application's id.

    Query:
    - `variant`, `workload`, `uid`: Chooses among the jobs with this id, by the field of that name.
    - `offset`, `limit` (integer): A page of `members`. The default limit is 1,000.
    """
    cache = request.app[SITE].cache
    discriminator, workload, uid = map(request.query.get, ("variant", "workload", "uid"))

    def is_meant(job: Job) -> bool:
        address = address_of(cache, job)
        if address["id"] != request.match_info["id"] or uid not in (None, job.uid):
            return False
        is_of_workload = not workload or address["workload"] in ("", workload)
        return is_of_workload and (not discriminator or address["variant"] == discriminator)

    found = await filter_in_turns(
        await finding.visible_jobs(request, request.match_info["namespace"]), is_meant
    )
    if not found:
        raise web.HTTPNotFound(text="Application not found")
    job = finding.likeliest(found)
    app = application_of(cache, job)
    is_whole = app is not None and app.implicit and not (uid or workload)
    details = await details_of(request, job, (app.pods if app and is_whole else job.pods).values())
    log = [
        {"time": each["time"], "state": _STEPS.get(each["step"], each["step"])}
        for each in details["steps"]
        if each["step"] in _STEPS or each["step"] == details["state"]
    ]
    return await send(request, _reworded(cache, job, details) | {"stateLog": log})


def _reworded(cache: Cache, job: Job, reply: Json) -> Json:
    state = state_of(job)
    is_a_state = reply["reason"] in (APPLICATION_REJECTED, JobState.TIMED_OUT)
    reason = state if is_a_state else reply["reason"]
    return reply | address_of(cache, job) | {"state": state, "reason": reason}
