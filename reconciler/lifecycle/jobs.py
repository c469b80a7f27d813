"""Finishing what a scheduler that has stopped for good was doing to jobs.

It may have suspended a workload or untracked a pod in order to requeue it, and it would have
stopped running pods at their time limits.
"""

import math
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress

import anyio

from reconciler.controllers.preemption.steps import Tracking
from reconciler.controllers.writes import Request
from reconciler.kube.api import Api
from reconciler.kube.errors import Refused
from reconciler.kube.kinds import PODS, Kind
from reconciler.lifecycle.access import Failed, each_listed, send_all
from reconciler.lifecycle.inventory import our_pods
from reconciler.model import keys
from reconciler.model.meta import parse_time
from reconciler.model.pod import Pod
from reconciler.model.workloads.base import Suspending, Workload
from reconciler.model.workloads.catalog import ADAPTERS, read_workload
from reconciler.policy.webhooks.templates import DEFAULT_SCHEDULER
from reconciler.settings import Settings

_POLL_SECONDS = 1.0
_LEAST_PATIENCE_SECONDS = 60.0

Step = tuple[str, Request]  # what it does, in words, and the write


async def release_jobs(
    api: Api, settings: Settings, *, dry_run: bool, wait: float, say: Callable[[str], None]
) -> None:
    pods = await our_pods(api, settings)
    for steps_of in (_tracking, _time_limit):  # the first names a version that the second changes
        steps = [step for pod in pods if pod.live for step in steps_of(pod)]
        await send_all(api, steps, dry_run=dry_run, say=say)
    give_up = anyio.current_time() + max(wait, _LEAST_PATIENCE_SECONDS)
    while suspended := [each async for each in _suspended_by_us(api, settings)]:
        if anyio.current_time() > give_up:
            names = ", ".join(_name(workload) for _, workload in suspended)
            raise Failed(
                f"Still suspended for a requeue: {names}. Run this again when its pods are gone."
            )
        pods = await our_pods(api, settings)
        ready = [each for each in suspended if dry_run or _is_ready(each[1], pods)]
        await send_all(api, [_resumption(*each) for each in ready], dry_run=dry_run, say=say)
        if dry_run:
            return
        await anyio.sleep(_POLL_SECONDS)


def _tracking(pod: Pod) -> Iterable[Step]:
    if pod.ours.untracked:
        purpose = f"have its Job count Pod {pod.namespace}/{pod.name} again"
        yield purpose, Tracking(pod, on=True).request


def _time_limit(pod: Pod) -> Iterable[Step]:
    name, start = f"Pod {pod.namespace}/{pod.name}", pod.started or pod.ours.bound_at
    if start and pod.ours.ends_at:
        with suppress(ValueError):
            seconds = max(math.ceil(parse_time(pod.ours.ends_at) - start), 1)
            if seconds < (pod.deadline or math.inf):
                body = {"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": seconds}}
                request = Request("patch", PODS, pod.namespace, pod.name, body)
                yield f"leave the time limit of {name} to its kubelet", request


async def _suspended_by_us(
    api: Api, settings: Settings
) -> AsyncIterator[tuple[Suspending, Workload]]:
    for adapter in ADAPTERS.values():
        if isinstance(adapter, Suspending):
            async for workload in _with_a_suspension(api, adapter):
                named = workload.schedulers - {"", DEFAULT_SCHEDULER}
                if not named or named & settings.scheduler_names:  # else it is another instance's
                    yield adapter, workload


async def _with_a_suspension(api: Api, adapter: Suspending) -> AsyncIterator[Workload]:
    group = adapter.kind.partition(".")[2]
    for version in adapter.versions:
        kind = Kind(f"{group}/{version}", adapter.kind, adapter.plural)
        try:
            async for obj in each_listed(api, kind.path()):
                is_recorded = keys.SUSPENSION in (obj["metadata"].get("annotations") or ())
                if is_recorded and (workload := read_workload(adapter, obj)).suspension:
                    yield workload
        except Refused as refusal:
            if refusal.code != 404:  # else the cluster does not serve it
                raise
        else:
            return


def _is_still_ours(workload: Workload) -> bool:
    """Return whether the workload's suspension is still the one that we made.

    To resume it and suspend it again takes two changes, so after two it is its owner's.
    """
    assert workload.suspension is not None
    is_unchanged = workload.generation <= workload.suspension.generation + 1
    return workload.status.suspended and is_unchanged and workload.status.end is None


def _is_ready(workload: Workload, pods: Iterable[Pod]) -> bool:
    """Return whether the workload's pods are gone, or its owner has taken it over.

    An operator that is resumed sooner counts the pods that are still stopping as failures.
    """
    is_stopping = any(pod.owner and pod.owner.uid == workload.uid for pod in pods)
    return not _is_still_ours(workload) or (workload.status.drained and not is_stopping)


def _resumption(adapter: Suspending, workload: Workload) -> Step:
    assert workload.suspension is not None
    what, edit = "unmark", adapter.let_go(workload)
    if _is_still_ours(workload):
        what, edit = "resume", adapter.resume(workload, workload.suspension)
    write = Request(
        edit.verb, edit.kind, workload.namespace, edit.name, edit.body, edit.subresource
    )
    return f"{what} {_name(workload)}", write


def _name(workload: Workload) -> str:
    return f"{workload.adapter.title} {workload.namespace}/{workload.name}"
