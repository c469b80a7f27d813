"""Running the recorder against an API server."""

import math
import signal
from collections.abc import Callable
from itertools import repeat, takewhile
from pathlib import Path

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.clock import CLOCK
from reconciler.engine.engine import CacheFault
from reconciler.engine.informers import WORKLOAD_KINDS, identity_of
from reconciler.garbage import tune_collector
from reconciler.kube.access import Permission, missing_permissions
from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import NAMESPACES, PODS, Kind
from reconciler.kube.watch import Reflector, in_slices
from reconciler.lifecycle.access import Failed, each_listed
from reconciler.loops.clock import check_clock, keep_checking_clock
from reconciler.loops.discovery import served_kinds
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.recording.file import BadRecording, RecordingFile, open_recording
from reconciler.recording.rbac import VERBS
from reconciler.recording.recorder import ESSENTIAL_KINDS, Recorder

log = structlog.get_logger()

_TICK_SECONDS, _DISCOVERY_SECONDS = 1.0, 60.0
_OPTIONAL_LIST_SECONDS = 60.0  # a CRD whose conversion webhook is down is never listed
_PAGE_SIZE = 250


async def record(
    api: Api, path: Path, *, anonymize: bool, seconds: float, say: Callable[[str], None]
) -> None:
    """Record until the file spans so many seconds, or a signal comes. Raises Failed."""
    needs = [Permission(verb, kind) for kind in ESSENTIAL_KINDS for verb in VERBS]
    if missing := await missing_permissions(api, needs):
        raise Failed(
            f"you may not {', '.join(map(str, missing))} in the whole cluster. "
            "`reconciler record --print-rbac` prints a role that may"
        )
    await check_clock(api)
    homes = each_listed(api, NAMESPACES.path(), fieldSelector="metadata.name=kube-system")
    cluster_uid = "".join([each["metadata"]["uid"] async for each in homes])
    tune_collector()
    suspects: set[str] = set()
    try:
        with open_recording(path) as file:
            if file.torn_line:
                say(f"warning: {path}: line {file.torn_line} was cut short, and is dropped")
            first = next(file.entries(), None)
            if first and first.at.timestamp() + seconds < CLOCK.now():
                began = format_time(first.at.timestamp())
                say(f"{path} began at {began}, so it is left as it is; a longer --for goes on.")
                return
            while fault := await _Session(api, file, seconds, say).run(
                Recorder(file, cluster_uid, CLOCK.now(), anonymize=anonymize, suspects=suspects)
            ):
                if fault.uid in suspects:
                    raise fault
                log.error("a bug has met an object; listing again without it", exc_info=fault)
                suspects.add(fault.uid)
    except BadRecording as error:
        raise Failed(str(error)) from error
    except OSError as error:
        raise Failed(f"{error.filename or path}: {error.strerror}") from error


class _Sink:
    def __init__(self, recorder: Recorder, kind: Kind, api_version: str) -> None:
        self._recorder, self._kind, self._api_version = recorder, kind, api_version

    def put(self, obj: Json) -> None:
        obj["apiVersion"] = self._api_version  # which a listed object lacks
        self._recorder.put(self._kind, obj, CLOCK.now())

    def drop(self, obj: Json) -> None:
        self._recorder.drop(self._kind, identity_of(obj), obj["metadata"]["uid"], CLOCK.now())

    async def keep_only(self, uids: set[str]) -> None:
        self._recorder.keep_only(self._kind, uids, CLOCK.now())


class _PodSink(_Sink):
    """It also records the time that a new listing has skipped."""

    reflector: Reflector
    _heard: tuple[int, float] | None = None  # the reflector's version, and when it had reached it

    def note_progress(self) -> None:
        if self._heard is None or self._heard[0] != self.reflector.version:
            self._heard = self.reflector.version, CLOCK.now()

    async def keep_only(self, uids: set[str]) -> None:
        await super().keep_only(uids)
        if self._heard is not None:
            log.warning("the watch of pods was lost, and they are listed again")
            self._recorder.beat(CLOCK.now(), self._heard[1])


class _Session:
    """One listing of the cluster, and the watches that follow it."""

    _recorder: Recorder

    def __init__(
        self, api: Api, file: RecordingFile, seconds: float, say: Callable[[str], None]
    ) -> None:
        self._api, self._file, self._seconds, self._say = api, file, seconds, say
        self._optional: dict[Kind, tuple[Kind, anyio.CancelScope]] = {}
        self._forbidden: set[Kind] = set()

    async def run(self, recorder: Recorder) -> CacheFault | None:
        """Record until stopped, and return the bug that has ended it, if one has."""
        self._recorder, has_begun, failure = recorder, False, None
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_stop_on_signal, tasks.cancel_scope)
                tasks.start_soon(keep_checking_clock, self._api)
                pods = await self._list(tasks)
                recorder.begin(CLOCK.now())
                has_begun = True
                self._say(
                    f"Recording {recorder.objects.nodes:,} node(s) and {len(recorder.jobs):,} "
                    f"job(s) to {self._file.path}. Stop with Ctrl-C; the same command goes on."
                )
                tasks.start_soon(self._keep_discovering, tasks)
                await self._keep_writing(pods)
                tasks.cancel_scope.cancel()
        except* (CacheFault, BadRecording, OSError, ApiError) as errors:
            failure = errors.exceptions[0]
        if isinstance(failure, CacheFault):
            return failure
        if failure is not None:
            raise failure
        while has_begun and recorder.write_next(CLOCK.now(), ending=True):
            pass
        return None

    async def _list(self, tasks: TaskGroup) -> _PodSink:
        """Pods are last, so that each finds its workload and its gang."""
        for kind in ESSENTIAL_KINDS[:-1]:
            await self._watch(tasks, kind, _Sink(self._recorder, kind, kind.api_version))
        await self._discover(tasks)
        pods = _PodSink(self._recorder, PODS, PODS.api_version)
        pods.reflector = await self._watch(tasks, PODS, pods)
        return pods

    async def _watch(
        self, tasks: TaskGroup, kind: Kind, sink: _Sink, scope: anyio.CancelScope | None = None
    ) -> Reflector:
        """Begin to watch the kind, and wait for its first list."""
        reflector = Reflector(self._api, kind, sink, page_size=_PAGE_SIZE)

        async def run() -> None:
            with scope or anyio.CancelScope():
                await reflector.run()

        tasks.start_soon(run)
        with anyio.move_on_after(_OPTIONAL_LIST_SECONDS if scope else math.inf):
            await reflector.synced.wait()
        return reflector

    async def _discover(self, tasks: TaskGroup) -> None:
        served = await served_kinds(self._api, WORKLOAD_KINDS)
        for kind, (version, scope) in list(self._optional.items()):
            if served.get(kind) != version:
                scope.cancel()
                del self._optional[kind]
                if kind not in served:
                    self._recorder.keep_only(kind, (), CLOCK.now())
        for kind, version in served.items():
            if kind not in self._optional and await self._may_watch(version):
                self._optional[kind] = version, (scope := anyio.CancelScope())
                sink = _Sink(self._recorder, kind, version.api_version)
                await self._watch(tasks, version, sink, scope)

    async def _may_watch(self, kind: Kind) -> bool:
        missing = await missing_permissions(self._api, [Permission(verb, kind) for verb in VERBS])
        if missing and kind not in self._forbidden:
            self._forbidden.add(kind)
            self._say(f"warning: you may not {missing[0]}, so their gangs and jobs may be wrong")
        return not missing

    async def _keep_discovering(self, tasks: TaskGroup) -> None:
        while True:
            await anyio.sleep(_DISCOVERY_SECONDS)
            try:
                await self._discover(tasks)
            except ApiError as error:
                log.warning("cannot discover optional kinds", error=str(error))

    async def _keep_writing(self, pods: _PodSink) -> None:
        recorder = self._recorder
        while CLOCK.now() < recorder.began + self._seconds:
            pods.note_progress()
            lines = takewhile(lambda _: recorder.write_next(CLOCK.now()), repeat(None))
            await in_slices(lambda _: None, lines)
            await anyio.sleep(_TICK_SECONDS)


async def _stop_on_signal(scope: anyio.CancelScope) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        await anext(signals)
    scope.cancel()
