"""Listing a live cluster for `what-if`: with the user's own credentials, as far as they go."""

import time
from collections.abc import Iterable, Sequence

import msgspec

from reconciler.commands.output import warn
from reconciler.engine.informers import OPTIONAL_KINDS, WORKLOAD_KINDS
from reconciler.kube import kinds
from reconciler.kube.access import Permission, missing_permissions
from reconciler.kube.api import Api
from reconciler.kube.connection import NoCredentials
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import NAMESPACES, NODES, PODS, Kind
from reconciler.lifecycle.access import each_listed
from reconciler.loops.discovery import served_kinds
from reconciler.model.accounts import AccountsState
from reconciler.model.json import Json
from reconciler.model.records import RunTimeHistory
from reconciler.model.tuning import Tuning
from reconciler.policy.webhooks.review import Caller
from reconciler.simulation.future import Snapshot, listed_kinds
from reconciler.simulation.what_if import Scenario
from reconciler.web.client import NoAnswer, Scheduler
from reconciler.web.sign_in import who_am_i

_ESSENTIAL = (PODS, NODES, NAMESPACES)
_OF_A_NAMESPACE = {
    kind.name
    for kind in (
        *(PODS, kinds.JOBS, kinds.DAEMON_SETS, kinds.RESOURCE_QUOTAS, kinds.DISRUPTION_BUDGETS),
        *(kinds.CLAIMS, kinds.RESOURCE_CLAIMS, kinds.CLAIM_TEMPLATES, *WORKLOAD_KINDS),
    )
}


async def take_snapshot(scheduler: Scheduler, change: Scenario, namespace: str) -> Snapshot:
    """Return the cluster as it is. A user who may not list it gets stand-ins from the scheduler."""
    settings, config = await scheduler.ask("settings"), await scheduler.ask("config")
    if config["inForce"] is None:
        raise NoAnswer("The scheduler has no valid config to compare with. Try `validate`.")
    try:
        async with (await scheduler.connection()).client() as api:
            served = await served_kinds(api, OPTIONAL_KINDS)
            wanted = [*(k for k in listed_kinds() if k not in OPTIONAL_KINDS), *served.values()]
            if await missing_permissions(api, [Permission("list", kind) for kind in _ESSENTIAL]):
                found = await _as_a_tenant(scheduler, change, namespace)
                own = (kind for kind in wanted if kind.name in _OF_A_NAMESPACE)
                found["objects"] += await _list(api, own, found["namespaces"])
            else:
                found = settings | {"objects": await _list(api, wanted, [None]), "standIns": []}
            is_stamped = change.objects and settings["webhooks"]
            caller = Caller.model_validate(await who_am_i(api)) if is_stamped else None
    except (NoCredentials, ApiError) as error:
        raise NoAnswer(f"what-if needs a listing of the cluster: {error}") from error
    return Snapshot(
        now=time.time(),
        objects=found["objects"],
        config=config["inForce"]["data"],
        tuning=Tuning(**settings["tuning"]),
        caller=caller,
        route_all=settings["routeAllNamespaces"],
        run_times=RunTimeHistory(runs=found["runTimes"]),
        past_usage=msgspec.convert(found["pastUsage"], AccountsState | None),
        topped=found["topped"],
        stand_ins={each["namespace"]: each["queue"] for each in found["standIns"]},
    )


async def _as_a_tenant(scheduler: Scheduler, change: Scenario, namespace: str) -> Json:
    if change.queues is not None:
        raise NoAnswer(
            "what-if --queues must see everyone's work, to place it by the new rules. "
            "Ask for `list` on pods, nodes and namespaces in the whole cluster."
        )
    named = sorted({obj["metadata"]["namespace"] for obj in change.objects})
    found = await scheduler.ask("snapshot", namespace=named or [namespace])
    for each in found["standIns"]:
        found["runTimes"] |= each["runTimes"]
    return found


async def _list(api: Api, wanted: Iterable[Kind], namespaces: Sequence[str | None]) -> list[Json]:
    objects, hidden = [], dict[str, None]()
    for kind, namespace in ((kind, each) for kind in wanted for each in namespaces):
        name = kind.name.partition(".")[0]
        try:
            async for obj in each_listed(api, kind.path(namespace)):
                obj["metadata"].pop("managedFields", None)
                objects.append(obj | {"apiVersion": kind.api_version, "kind": name})
        except Refused as refusal:
            if kind in _ESSENTIAL or refusal.code not in (403, 404):
                raise
            if refusal.code == 403:  # with a 404, this cluster lacks the kind
                hidden[kind.plural] = None
    if hidden:
        warn(f"you may not list {', '.join(hidden)}, so this goes as if there were none")
    return objects
