"""Preparing gangs for YuniKorn, which treats those that it finds at its start as new.

It counts a gang's timeout from its oldest pod's creation, and takes running members for waiting
ones until each slot has a placeholder. So it would split or fail an old gang that waits, and fail a
Hard one that runs.
"""

import time
from collections import Counter
from collections.abc import Callable

import orjson

from reconciler.controllers.writes import Request
from reconciler.kube.api import Api
from reconciler.kube.kinds import PODS
from reconciler.lifecycle.access import send_all
from reconciler.lifecycle.cleanup import until_stopped
from reconciler.lifecycle.inventory import our_pods
from reconciler.lifecycle.jobs import release_jobs
from reconciler.lifecycle.way_back import applications_under_yunikorn, has_started
from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.model.resources import format_resources
from reconciler.settings import Settings

_TIMEOUT = "placeholderTimeoutInSeconds="

Annotations = dict[str, str | None]  # None removes one


async def hand_back(
    api: Api, settings: Settings, *, dry_run: bool, wait: float, say: Callable[[str], None]
) -> None:
    if not dry_run:
        await until_stopped(api, settings, wait)
    apps = applications_under_yunikorn(await our_pods(api, settings), unique_ids=False)
    steps = [
        (
            f"prepare Pod {pod.namespace}/{pod.name} for YuniKorn",
            Request("patch", PODS, pod.namespace, pod.name, {"metadata": {"annotations": changes}}),
        )
        for pods in apps
        if (changes := _for_yunikorn(pods))
        for pod in pods
    ]
    await send_all(api, steps, dry_run=dry_run, say=say)
    await release_jobs(api, settings, dry_run=dry_run, wait=wait, say=say)


def _for_yunikorn(application: list[Pod]) -> Annotations:
    """Return the annotations to set on each pod of the application, if it is a gang."""
    declarations = (pod.ours.declaration for pod in application)
    declared = next((each for each in declarations if each and each.groups), None)
    if declared is None:
        return {}
    age = max(int(time.time() - application[0].created), 0)
    timeout = f"{_TIMEOUT}{declared.timeout + age}"
    if not has_started(application):
        others = (each for each in declared.parameters_text.split() if _TIMEOUT not in each)
        return {keys.POLICY_PARAMETERS: " ".join([*others, timeout])}
    # With no declaration at all it would pass the placeholders by, and never free their capacity.
    placed = Counter(pod.ours.group for pod in application if pod.is_placeholder and pod.node)
    groups = [
        {
            "name": name,
            "minMember": placed[name],
            "minResource": format_resources(
                {resource: n for resource, n in group.shape.requests.items() if resource != "pods"}
            ),
        }
        for name, group in declared.groups.items()
        if placed[name]
    ]
    return {
        keys.TASK_GROUPS: orjson.dumps(groups).decode() if groups else None,
        keys.POLICY_PARAMETERS: timeout if groups else None,
    }
