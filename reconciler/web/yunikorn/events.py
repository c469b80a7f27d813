"""The journal's events, in batches and as a stream."""

import asyncio
import uuid
from collections import Counter
from contextlib import suppress
from functools import partial

import orjson
from aiohttp import web

from reconciler.model.json import Json
from reconciler.state.journal import Journal, JournalEntry, JournalSubject
from reconciler.web.replies import JSON_TYPE, lazily, send, whole_number
from reconciler.web.site import SITE, Site
from reconciler.web.viewer import VIEWER, Viewer
from reconciler.web.yunikorn.units import amounts, filled, nanoseconds

_BATCH_SIZE = 10_000
_UINT64 = 2**64 - 1  # as YuniKorn reads an id or a count
_STREAMS = 100
_STREAMS_PER_HOST = 15
_EVENTS_PER_WRITE = 200
_POLL_SECONDS = 0.2  # polling keeps streams from adding to the cost of each pod


class EventRoutes:
    def __init__(self) -> None:
        self._instance = str(uuid.uuid4())  # tells a client that the ids have begun again
        self._streams: Counter[str | frozenset[str]] = Counter()

    async def batch(self, request: web.Request) -> web.StreamResponse:
        site = _tracking(request)
        journal, most = site.journal, site.service.event_rest_response_size or _BATCH_SIZE
        start, count = whole_number(request, "start", 0, _UINT64), _count(request, most)
        is_kept = journal.first_event <= start < journal.next_event
        reply = {
            "InstanceUUID": self._instance,
            "LowestID": journal.first_event,
            "HighestID": max(journal.next_event - 1, 0),
            "EventRecords": lazily(
                partial(_record, request[VIEWER]),
                journal.events_from(start, min(count, most)) if is_kept else (),
            ),
        }
        return await send(request, reply)

    async def stream(self, request: web.Request) -> web.StreamResponse:
        site, streams = _tracking(request), self._streams
        # A caller chooses its Host header, so one tenant could otherwise take every stream.
        host = request[VIEWER].namespaces or request.host
        past = _count(request, 0)
        if streams.total() >= (site.service.event_max_streams or _STREAMS) or streams[host] >= (
            site.service.event_max_streams_per_host or _STREAMS_PER_HOST
        ):
            raise web.HTTPServiceUnavailable(text="Too many streaming connections")
        response = web.StreamResponse(headers={"Content-Type": JSON_TYPE})
        position = max(site.journal.next_event - past, site.journal.first_event)
        streams[host] += 1
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                await response.write(_line({"InstanceUUID": self._instance}))
                await _follow(request, response, site.journal, position)
        finally:
            streams -= Counter([host])
        return response


async def _follow(
    request: web.Request, response: web.StreamResponse, journal: Journal, position: int
) -> None:
    """Stream events until the client leaves, or falls so far behind that it would miss one."""
    while request.transport is not None and position >= journal.first_event:
        if events := journal.events_from(position, _EVENTS_PER_WRITE):
            position += len(events)
            await response.write(b"".join(_line(_record(request[VIEWER], each)) for each in events))
        await asyncio.sleep(0 if events else _POLL_SECONDS)


def _tracking(request: web.Request) -> Site:
    site = request.app[SITE]
    if site.service.event_tracking_enabled is False:
        raise web.HTTPInternalServerError(text="Event tracking is disabled")
    return site


def _count(request: web.Request, default: int) -> int:
    count = whole_number(request, "count", default, _UINT64)
    if not count and "count" in request.query:
        raise web.HTTPBadRequest(text="count must be above 0")
    return count


def _line(value: Json) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)


def _record(viewer: Viewer, event: JournalEntry) -> Json:
    """Return an event in YuniKorn's form.

    An event of hidden work loses its names but is still sent, since its position is its id.
    """
    subject, change, detail = event.what
    is_shown = event.namespace is None or viewer.sees(event.namespace)
    values = {each: {"value": value} for each, value in amounts(event.amount or {}).items()}
    return filled(
        type=subject,
        eventChangeType=change,
        eventChangeDetail=detail,
        objectID=(is_shown or subject is JournalSubject.NODE) and event.name,
        referenceID=is_shown and event.uid,
        timestampNano=nanoseconds(event.time),
        resource=filled(resources=values),
    )
