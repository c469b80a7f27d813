"""Preparing gangs for YuniKorn, which treats those that it finds at its start as new.

It counts a gang's timeout from its oldest pod's creation, and takes running members for waiting
ones until each slot has a placeholder. So it would split or fail an old gang that waits, and fail a
Hard one that runs.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from itertools import islice

import orjson

from reconciler.kube.api import Api
from reconciler.kube.errors import Refused
from reconciler.kube.kinds import PODS
from reconciler.lifecycle.access import Failed
from reconciler.lifecycle.cleanup import WRITES_AT_ONCE, until_stopped
from reconciler.lifecycle.inventory import our_pods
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
    edits = [(pod, changes) for pods in apps if (changes := _for_yunikorn(pods)) for pod in pods]
    verb, refusals = "would prepare" if dry_run else "prepared", 0

    async def annotate(pod: Pod, annotations: Annotations) -> None:
        nonlocal refusals
        try:
            if not dry_run:
                patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
                await api.patch(PODS.path(pod.namespace, pod.name), patch)
        except Refused as refusal:
            if refusal.code not in (404, 409):  # else it is gone already
                refusals += 1
                say(f"cannot annotate Pod {pod.namespace}/{pod.name}: {refusal}")

    left = iter(edits)
    while batch := list(islice(left, WRITES_AT_ONCE)):
        await asyncio.gather(*(annotate(*edit) for edit in batch))
    if refusals:
        raise Failed(f"{refusals} of {len(edits)} changes were refused. Do not start YuniKorn yet.")
    say(f"{verb} {len(edits)} pod(s) of gangs for YuniKorn")


def _for_yunikorn(application: list[Pod]) -> Annotations:
    """Return the annotations to set on each of its pods. There are none outside a gang."""
    declarations = (pod.ours.declaration for pod in application)
    declared = next((each for each in declarations if each and each.groups), None)
    if declared is None:
        return {}
    age = max(int(time.time() - application[0].created), 0)
    timeout = f"{_TIMEOUT}{declared.timeout + age}"
    if not has_started(application):
        others = (each for each in declared.parameters_text.split() if _TIMEOUT not in each)
        return {keys.POLICY_PARAMETERS: " ".join([*others, timeout])}
    # With no declaration at all it would pass the placeholders by, and never free their room.
    held = Counter(pod.ours.group for pod in application if pod.is_placeholder and pod.node)
    groups = [
        {
            "name": name,
            "minMember": held[name],
            "minResource": format_resources(
                {resource: n for resource, n in group.shape.requests.items() if resource != "pods"}
            ),
        }
        for name, group in declared.groups.items()
        if held[name]
    ]
    return {
        keys.TASK_GROUPS: orjson.dumps(groups).decode() if groups else None,
        keys.POLICY_PARAMETERS: timeout if groups else None,
    }
