"""Listing a live cluster with the user's own credentials, for `what-if`."""

import time

import msgspec

from reconciler.commands.output import warn
from reconciler.engine.feeds import OPTIONAL_KINDS
from reconciler.kube.api import Api
from reconciler.kube.connection import NoCredentials
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import NAMESPACES, NODES, PODS, Kind
from reconciler.lifecycle.access import each_listed
from reconciler.loops.discovery import served_kinds
from reconciler.model.accounts import State
from reconciler.model.json import Json
from reconciler.model.records import RunTimeHistory
from reconciler.model.tuning import Tuning
from reconciler.policy.webhooks.review import Caller
from reconciler.simulation.future import Snapshot, listed_kinds
from reconciler.web.client import NoAnswer, Scheduler

_ESSENTIAL = (PODS, NODES, NAMESPACES)
_WHO_AM_I = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")


async def take_snapshot(scheduler: Scheduler, *, as_submitter: bool) -> Snapshot:
    settings, config = await scheduler.ask("settings"), await scheduler.ask("config")
    if config["inForce"] is None:
        raise NoAnswer("The scheduler has no valid config to compare with. Try `validate`.")
    try:
        async with (await scheduler.connection()).client() as api:
            objects = await _list_all(api)
            caller = await _caller(api) if as_submitter and settings["webhooks"] else None
    except (NoCredentials, ApiError) as error:
        raise NoAnswer(f"what-if needs a listing of the cluster: {error}") from error
    return Snapshot(
        now=time.time(),
        objects=objects,
        config=config["inForce"]["data"],
        tuning=Tuning(**settings["tuning"]),
        caller=caller,
        route_all=settings["routeAllNamespaces"],
        run_times=RunTimeHistory(runs=settings["runTimes"]),
        past_usage=msgspec.convert(settings.get("pastUsage"), State | None),
        topped=settings.get("topped", {}),
    )


async def _list_all(api: Api) -> list[Json]:
    objects, hidden = [], []
    served = await served_kinds(api, OPTIONAL_KINDS)
    for kind in (
        *(each for each in listed_kinds() if each not in OPTIONAL_KINDS),
        *served.values(),
    ):
        name = kind.name.partition(".")[0]
        try:
            async for obj in each_listed(api, kind.path()):
                obj["metadata"].pop("managedFields", None)
                objects.append(obj | {"apiVersion": kind.api_version, "kind": name})
        except Refused as refusal:
            if refusal.code == 404 and kind not in _ESSENTIAL:
                continue  # this cluster lacks the kind
            if refusal.code != 403:
                raise
            if kind in _ESSENTIAL:
                raise NoAnswer(
                    f"what-if must list the {kind.plural} of the whole cluster: {refusal}. "
                    "Ask for `list` on pods, nodes and namespaces."
                ) from refusal
            hidden.append(kind.plural)
    if hidden:
        warn(f"you may not list {', '.join(hidden)}, so this goes as if there were none")
    return objects


async def _caller(api: Api) -> Caller:
    """As `kubectl auth whoami` asks. Nothing is stored."""
    return Caller.model_validate((await api.create(_WHO_AM_I.path(), {}))["status"]["userInfo"])
