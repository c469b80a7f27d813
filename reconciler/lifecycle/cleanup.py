"""Removing what a scheduler that has stopped for good leaves behind."""

import asyncio
import re
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import anyio

from reconciler.kube.api import Api
from reconciler.kube.errors import Refused
from reconciler.kube.kinds import (
    CLAIM_TEMPLATES,
    CONFIG_MAPS,
    LEASES,
    POD_TEMPLATES,
    PODS,
    PROVISIONING_REQUESTS,
    Kind,
)
from reconciler.lifecycle.access import WRITES_AT_ONCE, Failed, each_listed
from reconciler.lifecycle.devices import return_devices
from reconciler.lifecycle.jobs import release_jobs
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.settings import Settings

_POLL_SECONDS = 0.25
_HANDOVER_SECONDS = 2.0  # a standby takes a Lease that was given up well within this
_STORES = "last-good-config|run-times|accounts|top|reclaims|jobs|scale-up|history-[0-9]+"


class Leftover(NamedTuple):
    kind: Kind
    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.kind.name} {self.namespace}/{self.name}"


async def clean_up(
    api: Api,
    settings: Settings,
    *,
    dry_run: bool,
    purge: bool,
    wait: float,
    say: Callable[[str], None],
) -> None:
    if not dry_run:
        await until_stopped(api, settings, wait)
    leftovers = await _placeholders(api, settings.scheduler_name)
    leftovers += await _requests_for_nodes(api, settings, say)
    count = sum(each.kind is PODS for each in leftovers)
    if purge:
        leftovers += await _own_state(api, settings)
    verb, refusals = "would delete" if dry_run else "deleted", 0

    async def remove(leftover: Leftover) -> None:
        nonlocal refusals
        try:
            if not dry_run:
                path = leftover.kind.path(leftover.namespace, leftover.name)
                await api.delete(path, uid=leftover.uid, grace_seconds=0)
        except Refused as refusal:
            if refusal.code not in (404, 409):  # else it is gone already
                refusals += 1
                return say(f"cannot delete {leftover}: {refusal}")
        return say(f"{verb} {leftover}")

    left = iter(leftovers)
    while batch := list(islice(left, WRITES_AT_ONCE)):
        await asyncio.gather(*map(remove, batch))
    if refusals:
        raise Failed(f"{refusals} of {len(leftovers)} deletions were refused.")
    await return_devices(api, settings, dry_run=dry_run, say=say)
    await release_jobs(api, settings, dry_run=dry_run, wait=wait, say=say)
    say(f"{verb} {count} placeholder(s) of scheduler {settings.scheduler_name}")


async def until_stopped(api: Api, settings: Settings, wait: float) -> None:
    """Wait until the Lease has gone unrenewed for its whole duration, by our own clock."""
    path = LEASES.path(settings.namespace, settings.scheduler_name)
    give_up = anyio.current_time() + wait
    lease, since = await _find(api, path), anyio.current_time()
    while lease is not None and anyio.current_time() < since + _seconds_valid(lease):
        await anyio.sleep(_POLL_SECONDS)
        earlier, lease = lease, await _find(api, path)
        if lease is not None and lease != earlier:
            since, holder = anyio.current_time(), lease["spec"].get("holderIdentity")
            if holder and since > give_up:
                raise Failed(
                    f"Scheduler {settings.scheduler_name} is still running, as {holder}, and "
                    "would make its placeholders again. Stop it first."
                )


def _seconds_valid(lease: Json) -> float:
    spec = lease["spec"]
    duration = spec.get("leaseDurationSeconds", 0) if spec.get("holderIdentity") else 0
    return max(float(duration), _HANDOVER_SECONDS)


async def _placeholders(api: Api, scheduler_name: str) -> list[Leftover]:
    """Return our placeholders, but not YuniKorn's or a pod that merely has our labels."""
    pods = each_listed(
        api,
        PODS.path(),
        labelSelector=f"{keys.PLACEHOLDER}=true,{keys.INSTANCE}={scheduler_name}",
        fieldSelector=f"spec.schedulerName={scheduler_name}",
    )
    return [
        _leftover(PODS, pod)
        async for pod in pods
        if keys.YUNIKORN_PLACEHOLDER in pod["metadata"].get("annotations", {})
    ]


async def _requests_for_nodes(
    api: Api, settings: Settings, say: Callable[[str], None]
) -> list[Leftover]:
    found: list[Leftover] = []
    ours = f"{keys.SCALE_UP},{keys.INSTANCE}={settings.scheduler_name}"
    for kind in (PODS, CLAIM_TEMPLATES, PROVISIONING_REQUESTS, POD_TEMPLATES):
        try:
            listed = await api.get(kind.path(settings.namespace), {"labelSelector": ours})
        except Refused as refusal:
            if refusal.code not in (403, 404):
                raise
            if refusal.code == 403:
                say(f"cannot look for {kind.plural} that ask for nodes: {refusal}")
            if kind is PROVISIONING_REQUESTS:
                break  # there are then no PodTemplates of ours
            continue
        found += (_leftover(kind, each) for each in listed["items"])
    return found


async def _own_state(api: Api, settings: Settings) -> list[Leftover]:
    scheduler, namespace = settings.scheduler_name, settings.namespace
    stores = re.compile(rf"{scheduler}-({_STORES})")
    config_maps = each_listed(api, CONFIG_MAPS.path(namespace))
    found = [_leftover(CONFIG_MAPS, each) async for each in config_maps]
    lease = await _find(api, LEASES.path(namespace, scheduler))
    own = [each for each in found if stores.fullmatch(each.name)]
    return [*own, _leftover(LEASES, lease)] if lease else own


async def _find(api: Api, path: str) -> Json | None:
    try:
        return await api.get(path)
    except Refused as refusal:
        if refusal.code != 404:
            raise
        return None


def _leftover(kind: Kind, obj: Json) -> Leftover:
    meta = obj["metadata"]
    return Leftover(kind, meta["namespace"], meta["name"], meta["uid"])
