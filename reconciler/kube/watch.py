"""Keeping a sink equal to one kind of object in the cluster, by list and watch.

The sink is called from one task, in the server's order, and holds every change up to
`Reflector.version`. That version moves only after the sink has had the change.
"""

import random
import time
from collections.abc import Callable, Iterable
from contextlib import aclosing
from typing import NoReturn, Protocol, TypeVar

import anyio
import anyio.lowlevel
import msgspec
import structlog

from reconciler.decoding.objects import decode
from reconciler.kube.api import Api, Json, status_error
from reconciler.kube.errors import ApiError, Refused, Unknown
from reconciler.kube.kinds import Kind

log = structlog.get_logger()

PAGE_SIZE = 500
WATCH_SECONDS = 60
SLICE_SECONDS = 0.005  # the longest run of sink calls before other tasks get a turn
BUSY_EVENTS, BUSY_SECONDS = 8, 0.04  # once so many come within that time, the rest wait for its end
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 3.0

T = TypeVar("T")


class Sink(Protocol):
    def put(self, obj: Json) -> None:
        """An object was listed, added or modified. A listed one has no `kind` or `apiVersion`."""

    def drop(self, obj: Json) -> None:
        """An object was deleted, or no longer matches the selectors."""

    async def keep_only(self, uids: set[str]) -> None:
        """A list is complete: every other object is gone."""


class Reflector:
    def __init__(
        self,
        api: Api,
        kind: Kind,
        sink: Sink,
        *,
        namespace: str | None = None,
        label_selector: str | None = None,
        field_selector: str | None = None,
        page_size: int = PAGE_SIZE,
        watch_seconds: int = WATCH_SECONDS,
    ) -> None:
        self.synced = anyio.Event()
        self.version = 0
        self._api = api
        self._kind = kind
        self._sink = sink
        self._path = kind.path(namespace)
        selectors = {"labelSelector": label_selector, "fieldSelector": field_selector}
        self._selectors = {key: value for key, value in selectors.items() if value}
        self._page_size = page_size
        self._watch_seconds = watch_seconds
        self._lists_begun = 0
        self._list_applied = 0  # lists are numbered as they begin
        self._list_wanted = 1
        self._watching = anyio.CancelScope()
        self._progress: anyio.Event | None = None

    async def run(self) -> NoReturn:
        """API errors are logged and retried for ever. An error of the sink propagates."""
        pause = FIRST_PAUSE_SECONDS
        while True:
            began, version, retry_after = anyio.current_time(), self.version, 0.0
            try:
                await self._follow()
            except ApiError as error:
                self._note_failure(error)
                retry_after = error.retry_after or 0.0
            advanced = self.version != version and self._list_applied >= self._list_wanted
            if advanced or anyio.current_time() - began > LONGEST_PAUSE_SECONDS:
                pause = FIRST_PAUSE_SECONDS
            await anyio.sleep(max(retry_after, pause * random.uniform(0.5, 1)))
            pause = min(pause * 2, LONGEST_PAUSE_SECONDS)

    async def reached(self, version: int) -> None:
        """Wait until the sink has everything up to this resourceVersion.

        Take the version from a write to an object that this reflector selects. Any other is
        reached only with the next change or bookmark.
        """
        await self._until(lambda: self.version >= version)

    async def relist(self) -> None:
        """Wait until the sink has a consistent list that was begun after this call."""
        wanted = self._list_wanted = self._lists_begun + 1
        self._watching.cancel()
        await self._until(lambda: self._list_applied >= wanted)

    async def _follow(self) -> None:
        """List when one is wanted, and watch until the watch ends."""
        while True:
            while self._list_applied < self._list_wanted:
                await self._list()
            with anyio.CancelScope() as self._watching:
                return await self._watch()

    async def _list(self) -> None:
        self._lists_begun += 1
        uids: set[str] = set()

        def put(item: msgspec.Raw) -> None:
            obj = _decode(bytes(item))
            uids.add(obj["metadata"]["uid"])
            self._sink.put(obj)

        params: dict[str, str | int] = {**self._selectors, "limit": self._page_size}
        while True:
            page = await self._api.page(self._path, params)
            await in_slices(put, page.items or ())
            if not page.metadata.get("continue"):
                break
            params["continue"] = page.metadata["continue"]
        version = int(page.metadata["resourceVersion"])
        await self._sink.keep_only(uids)
        self.version, self._list_applied = version, self._lists_begun
        self.synced.set()
        self._announce()
        log.debug("listed", kind=self._kind.plural, objects=len(uids), version=version)

    async def _watch(self) -> None:
        # The server ends the watch on time, so one that outlives its time is a dead connection.
        seconds = round(self._watch_seconds * random.uniform(1, 1.4))
        params: dict[str, str | int] = {
            **self._selectors,
            "resourceVersion": self.version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        watch = self._api.watch(self._path, params, timeout=seconds * 1.1 + 1)
        async with aclosing(watch) as batches:
            began, count = time.monotonic(), 0
            async for lines in batches:
                await in_slices(self._apply, lines)
                count += len(lines)
                if count >= BUSY_EVENTS:
                    # Events taken in runs cost less CPU than as many taken one by one.
                    if (early := began + BUSY_SECONDS - time.monotonic()) > 0:
                        await anyio.sleep(early)
                    began, count = time.monotonic(), 0

    def _apply(self, line: bytes) -> None:
        event = _decode(line)
        change, obj = event["type"], event["object"]
        if change == "ERROR":
            raise status_error(obj)
        if change == "DELETED":
            self._sink.drop(obj)
        elif change != "BOOKMARK":
            self._sink.put(obj)
        self.version = int(obj["metadata"]["resourceVersion"])
        self._announce()

    def _note_failure(self, error: ApiError) -> None:
        if _cannot_resume(error):
            self._list_wanted = self._lists_begun + 1
            log.info("watch expired, listing again", kind=self._kind.plural)
        else:
            log.warning("list or watch failed", kind=self._kind.plural, error=str(error))

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._progress = self._progress or anyio.Event()
            await self._progress.wait()

    def _announce(self) -> None:
        if self._progress is not None:
            self._progress.set()
            self._progress = None


def _cannot_resume(error: ApiError) -> bool:
    """Our version is older than the server remembers, or newer: etcd came back from a backup."""
    if isinstance(error, Refused):
        return error.code == 410
    return "Too large resource version" in str(error)


def _decode(text: bytes) -> Json:
    try:
        return decode(text)
    except ValueError as error:
        raise Unknown(f"the server sent what is not JSON: {error}") from error


async def in_slices(handle: Callable[[T], None], items: Iterable[T]) -> None:
    yield_at = time.monotonic() + SLICE_SECONDS
    for item in items:
        handle(item)
        if time.monotonic() > yield_at:
            await anyio.lowlevel.checkpoint()
            yield_at = time.monotonic() + SLICE_SECONDS
