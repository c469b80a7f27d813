"""The history's route."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from operator import attrgetter

import msgspec
import orjson
from aiohttp import web

from reconciler.model.accounts import DAY_SECONDS
from reconciler.model.config.findings import quote
from reconciler.model.history import HistoryReply, encode_story, moment
from reconciler.model.meta import format_time
from reconciler.scheduler.guarantees import cluster_size
from reconciler.state.history.archive import StoredStory
from reconciler.state.history.history import History
from reconciler.state.history.observed import Observed
from reconciler.state.history.story import user_in
from reconciler.state.jobs.identity import Origin, is_called
from reconciler.state.jobs.job import JobState
from reconciler.web.replies import in_turns, page, send
from reconciler.web.site import SITE
from reconciler.web.viewer import VIEWER, Viewer

_STATES = {state.lower(): state.value for state in JobState}
_MAY_NAME_OTHERS = ("requeues", "message")


@dataclass(frozen=True, slots=True)
class _Filter:
    """A request's filter on the history. An empty field lets all pass."""

    viewer: Viewer
    since: float
    until: float
    namespace: str
    name: str
    kind: str  # as kubectl takes it
    uid: str
    user: str
    queues: tuple[str, ...]  # prefixes of a path and a dot
    state: str
    search: str

    def passes(self, row: StoredStory) -> bool:
        return (
            row.submitted <= self.until
            and (row.end is None or row.end >= self.since)
            and self.namespace in ("", row.namespace)
            and self.name in ("", row.name)
            and self.user in ("", row.user)
            and self.state in ("", row.state)
            and self.viewer.sees(row.namespace)
            and (not self.kind or is_called(Origin(row.kind, ""), f"{self.kind}/"))
            and (not self.uid or row.id.partition("/")[2] == self.uid)
            and (not self.queues or f"{row.queue}.".startswith(self.queues))
            and (not self.search or self.search in f"{row.id} {row.name} {row.user}".lower())
        )


async def history(request: web.Request) -> web.StreamResponse:
    """Return the records of jobs, deleted ones too, newest first.

    Query:
    - `since`, `until`: Keeps the jobs that waited or ran between these times, such as
      `2026-01-31T08:00:00Z`.
    - `namespace`, `name`, `kind`, `uid`, `user`, `state`: Keeps the jobs with this value.
    - `queue`: Keeps the jobs in this queue, or below it.
    - `search`: Keeps the jobs with this text in their namespace, UID, name or user.
    - `offset`, `limit` (integer): A page. By default all are returned.
    """
    site, wanted = request.app[SITE], _filter_in(request)
    kept, nodes = site.replica.history, site.cache.nodes
    assert kept is not None
    rows, unreported = await _find(kept, wanted)
    rows.sort(key=attrgetter("submitted"))
    shown = page(request, rows[::-1])

    def items() -> Iterator[object]:
        for row in shown:
            text = row.text or encode_story(kept.report(unreported[row.id], site.clock()))
            yield _as_seen_by(wanted.viewer, text)

    now, horizon = site.clock(), kept.archive.horizon
    seen, problem = kept.archive.problem or (0, "")
    reply = HistoryReply(
        now=moment(now),
        total=len(rows),
        kept_since=moment(horizon) if horizon else None,
        problem=f"{format_time(seen)}: {problem}" if now - seen < DAY_SECONDS else None,
        accelerators=sorted(filter(nodes.is_accelerator, cluster_size(nodes))),
        items=[],
    )
    return await send(request, msgspec.to_builtins(reply) | {"items": items()}, verbatim=True)


async def _find(kept: History, wanted: _Filter) -> tuple[list[StoredStory], dict[str, Observed]]:
    """Return the rows that pass, and the jobs that have no up-to-date record yet.

    The rows of those jobs have no text.
    """
    rows, unreported = list[StoredStory](), dict[str, Observed]()
    async for jobs in in_turns(kept.observed.values()):
        for seen in jobs:
            job = seen.job
            if wanted.namespace not in ("", job.namespace) or wanted.name not in ("", job.name):
                continue
            if job.uid == wanted.uid:  # another process may have begun its story under another
                kept.row_of(seen)
                wanted = replace(wanted, uid=seen.id.partition("/")[2])
            is_superseded = job.end is not None and seen.id in unreported
            if not (is_superseded or kept.is_reported(seen)):
                unreported[seen.id] = seen
    async for jobs in in_turns(unreported.values()):
        rows += filter(wanted.passes, (_outline(seen, kept.row_of(seen)) for seen in jobs))
    async for stored in in_turns(kept.archive.rows.values()):
        rows += (r for r in stored if r.end and r.id not in unreported and wanted.passes(r))
    return rows, unreported


def _outline(seen: Observed, last: StoredStory | None) -> StoredStory:
    job = seen.job
    return StoredStory(
        id=seen.id,
        key="",
        namespace=job.namespace,
        name=job.name,
        kind=job.kind,
        user=user_in(job.user_info).name,
        queue=job.queue,
        state=job.state.value,
        submitted=last.submitted if last else job.submitted,
        end=job.end.at if job.end else None,
        revision=0,
        as_of=0,
        text=b"",
        size=0,
    )


def _as_seen_by(viewer: Viewer, text: bytes) -> object:
    """Return a stored story with the names of hidden work removed.

    Most stories name no other work, and are sent as they are stored.
    """
    if viewer.namespaces is None or not (b'"requeues":' in text or b'"message":' in text):
        return orjson.Fragment(text)
    story = orjson.loads(text)
    return story | {key: viewer.conceal(story[key]) for key in _MAY_NAME_OTHERS if key in story}


def _filter_in(request: web.Request) -> _Filter:
    def given(name: str) -> str:
        return request.query.get(name, "").strip()

    state, queue = given("state"), given("queue").lower()
    if state and state.lower() not in _STATES:
        text = f"state is {quote(state)}, and must be one of {', '.join(_STATES.values())}"
        raise web.HTTPBadRequest(text=text)
    return _Filter(
        viewer=request[VIEWER],
        since=_time("since", given("since"), -math.inf),
        until=_time("until", given("until"), math.inf),
        namespace=given("namespace").lower(),
        name=given("name"),
        kind=given("kind"),
        uid=given("uid"),
        user=given("user"),
        queues=(f"{queue}.", f"root.{queue}.") if queue else (),
        state=_STATES.get(state.lower(), ""),
        search=given("search").lower(),
    )


def _time(name: str, text: str, otherwise: float) -> float:
    try:
        time = datetime.fromisoformat(text) if text else None
    except ValueError:
        fault = f"{name} is {quote(text)}, and must be a time such as 2026-01-31T08:00:00Z"
        raise web.HTTPBadRequest(text=fault) from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else otherwise
