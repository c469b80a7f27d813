"""Which jobs a request means: by name, by search, or by its filters."""

from collections.abc import Callable, Iterator
from itertools import chain

from aiohttp import web

from reconciler.model.job_reply import split_tag, tag_of
from reconciler.state.applications import is_refused
from reconciler.state.cache import Cache
from reconciler.state.jobs.identity import is_called
from reconciler.state.jobs.job import Job, JobState
from reconciler.web.jobs.describing import application_of, user_name
from reconciler.web.replies import filter_in_turns
from reconciler.web.site import SITE
from reconciler.web.viewer import VIEWER

Test = Callable[[Job], bool]

APPLICATION_KINDS = ("app", "application", "applications")
_ANY_KIND = ("job", "jobs", "kubeflow-job")
SETS_OF_STATES: dict[str, Test] = {
    "active": lambda job: job.end is None,
    "all": lambda job: True,
    "pending": lambda job: job.pending > 0 and not all(map(is_refused, job.live_pods())),
}


async def visible_jobs(request: web.Request, namespace: str | None = None) -> list[Job]:
    """Return the jobs that the caller may see, with those that have only just been deleted."""
    site, viewer = request.app[SITE], request[VIEWER]
    everything = chain(site.journal.departed, site.cache.jobs)
    if namespace:
        return await filter_in_turns(
            everything, lambda job: job.namespace == namespace and viewer.sees(namespace)
        )
    return await filter_in_turns(everything, lambda job: viewer.sees(job.namespace))


async def called(cache: Cache, jobs: list[Job], text: str) -> list[Job]:
    """Return the jobs that a name means. Those that have ended count only if all of them have."""
    for test in _readings(cache, text):
        if found := await filter_in_turns(jobs, test):
            return [job for job in found if job.end is None] or found
    return []


def likeliest(jobs: list[Job]) -> Job:
    """Return the namesake that has waited longest, or else the newest."""
    waiting = [job for job in jobs if job.pending and job.end is None]
    if waiting:
        return min(waiting, key=lambda job: job.submitted)
    return max(reversed(jobs), key=lambda job: (job.end is None, job.submitted))


async def named_in_path(request: web.Request) -> Job:
    namespace, name = request.match_info["namespace"], request.match_info["name"]
    jobs = await visible_jobs(request, namespace)
    if uid := request.query.get("uid"):  # replicas may take different bare pods for the first
        found = await filter_in_turns(jobs, lambda job: job.uid == uid or uid in job.pods)
    else:
        found = await called(request.app[SITE].cache, jobs, name)
    if not found:
        raise web.HTTPNotFound(text=f"There is no job {name[:300]} in namespace {namespace[:80]}")
    return likeliest(found)


def _readings(cache: Cache, text: str) -> Iterator[Test]:
    """Yield a test for each thing that the text can mean, the likeliest first."""
    yield lambda job: text in (job.name, job.uid)
    untagged, tag = split_tag(text)
    kind, _, name = untagged.partition("/") if "/" in untagged else ("", "", untagged)
    kind = kind.lower().partition(".")[0]  # kubectl prints it with its API group

    def is_its_own(job: Job) -> bool:
        is_named = is_called(job.origin, f"{kind}/{name}")
        is_named = is_named or (job.name == name and kind in ("", job.kind.lower()))
        return is_named and (tag is None or tag == tag_of(job.uid))

    def has_made_its_pods(job: Job) -> bool:
        owners = {pod.owner for pod in job.pods.values() if pod.owner}
        return any(each.name == name and kind in ("", each.kind.lower()) for each in owners)

    if tag is None and kind in APPLICATION_KINDS:
        yield lambda job: name in ids_of(cache, job)
    yield is_its_own
    if tag is None:
        yield has_made_its_pods
        if kind in _ANY_KIND:
            yield lambda job: name in (job.name, job.origin.name)
    if kind not in APPLICATION_KINDS or tag is not None:
        given = text.partition("/")[2] if kind in (*_ANY_KIND, *APPLICATION_KINDS) else text
        yield lambda job: given in ids_of(cache, job)


def ids_of(cache: Cache, job: Job) -> list[str]:
    """Return its application's id and, for a gang that we have named, the one that it was given."""
    app, pod = application_of(cache, job), next(iter(job.pods.values()), None)
    key = app.key if app else job.last_application
    given = cache.sources.written.get(pod.uid, pod).ours.app_id if pod else None
    return list(filter(None, (key and key.id, given)))


def given(request: web.Request, name: str) -> str:
    return request.query.get(name, "").strip().lower()


def choice(request: web.Request, name: str, choices: list[str]) -> str:
    if (value := given(request, name)) and value not in choices:
        raise web.HTTPBadRequest(text=f"{name} must be one of {', '.join(choices)}")
    return value


def in_state(request: web.Request, default: str) -> Test:
    state = choice(request, "state", [*SETS_OF_STATES, *map(str.lower, JobState)]) or default
    return SETS_OF_STATES.get(state, lambda job: job.state.lower() == state)


def filters(request: web.Request) -> list[Test]:
    """Return the tests that its parameters ask for, other than that of the state."""
    cache, tests = request.app[SITE].cache, list[Test]()
    if namespace := given(request, "namespace"):
        tests.append(lambda job: job.namespace == namespace)
    if user := request.query.get("user"):
        tests.append(lambda job: user_name(job) == user)
    if queue := given(request, "queue"):
        tests.append(lambda job: is_under(job.queue, queue))
    if gang := choice(request, "gang", ["true", "false"]):
        tests.append(lambda job: _is_gang(cache, job) == (gang == "true"))
    if search := given(request, "search"):
        tests.append(lambda job: mentions(cache, job, search))
    return tests


def is_under(path: str, queue: str) -> bool:
    """Return whether the path is that queue's, or below it. `root.` may be left out."""
    return f"{path}.".startswith((f"{queue}.", f"root.{queue}."))


def mentions(cache: Cache, job: Job, text: str) -> bool:
    """Return whether the text, in lower case, is part of something that the job is known by."""
    untagged, tag = split_tag(text)
    if tag is not None and tag == tag_of(job.uid):
        text = untagged
    ids, name, namespace = ids_of(cache, job), job.name, job.namespace
    known = [f"{prefix}/{name}" for prefix in (namespace, job.kind, "job")]
    known += (f"{prefix}/{each}" for each in ids for prefix in (namespace, "app"))
    # All names follow `job/` or `app/`, so those two must not be found by themselves.
    if "/" not in text:
        known = [namespace, name, job.kind * (text == job.kind.lower()), *ids]
    if text in "\n".join((*known, job.queue, user_name(job))).lower():
        return True
    if "/" in text and is_called(job.origin, text):
        return True
    prefix, _, part = text.rpartition("/")
    return bool(part and prefix in ("", namespace, "pod", "job")) and any(
        part in pod.name or (pod.owner is not None and part in pod.owner.name)
        for pod in job.pods.values()
    )


def _is_gang(cache: Cache, job: Job) -> bool:
    app = application_of(cache, job)
    return app.is_gang if app else job.was_gang
