"""A stand-in for a DRA driver. It publishes the devices that a node's annotation lists, and
answers their binding conditions: at once, late, with a failure or never. The last three
are chosen by a device's attributes: `attachSeconds`, `attach: fails` and `attach: never`."""

from functools import partial

import anyio
import structlog
from anyio.abc import TaskStatus
from pydantic import TypeAdapter, ValidationError

from reconciler.kube.api import Api
from reconciler.kube.kinds import NODES, RESOURCE_CLAIMS, RESOURCE_SLICES
from reconciler.kube.watch import Reflector
from reconciler.model.json import Json
from reconciler.sandbox.actors import Actors, persist
from reconciler.sandbox.nodes import timestamp
from reconciler.sandbox.objects import Change, Objects, annotations_of, name_of, uid_of

DRIVER = "gpu.sandbox.gang-reconciler"
DEVICES = "sandbox.gang-reconciler/devices"

_read_devices = TypeAdapter(list[Json]).validate_json

log = structlog.get_logger()


class DeviceDriver:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._slices = Objects()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        async with anyio.create_task_group() as tasks:
            self._actors = Actors(tasks)
            for kind, objects in (
                (RESOURCE_SLICES, self._slices),
                (NODES, Objects(self._note_node)),
                (RESOURCE_CLAIMS, Objects(self._note_claim)),
            ):
                reflector = Reflector(self._api, kind, objects)
                tasks.start_soon(reflector.run)
                await reflector.synced.wait()
            task_status.started()

    def _note_node(self, change: Change, node: Json) -> None:
        name = name_of(node)
        listed = annotations_of(node).get(DEVICES) if change == "put" else None
        if listed or self._slices.get(_slice_name(name)):
            self._actors.pursue(name, listed, partial(self._publish, name, listed))
        else:
            self._actors.dismiss(name)

    def _note_claim(self, change: Change, claim: Json) -> None:
        status = claim.get("status", {})
        allocation = status.get("allocation", {})
        awaited = [
            result
            for result in allocation.get("devices", {}).get("results", ())
            if result.get("bindingConditions")
        ]
        if change == "put" and awaited and not status.get("devices"):
            self._actors.pursue(uid_of(claim), allocation, partial(self._attach, claim, awaited))
        else:
            self._actors.dismiss(uid_of(claim))

    async def _publish(self, node_name: str, listed: str | None) -> None:
        name = _slice_name(node_name)
        path = RESOURCE_SLICES.path(name=name)
        if not listed:
            await persist(partial(self._api.delete, path))
            return
        try:
            devices = _read_devices(listed)
        except ValidationError as error:
            log.warning("invalid devices", node=node_name, cause=str(error))
            return
        old = await persist(partial(self._api.get, path))
        generation = old["spec"]["pool"]["generation"] + 1 if old else 1
        spec = {
            "driver": DRIVER,
            "nodeName": node_name,
            "pool": {"name": node_name, "generation": generation, "resourceSliceCount": 1},
            "devices": devices,
        }
        if old:
            await persist(partial(self._api.patch, path, {"spec": spec}))
        else:
            new = {"metadata": {"name": name}, "spec": spec}
            await persist(partial(self._api.create, RESOURCE_SLICES.path(), new))

    async def _attach(self, claim: Json, results: list[Json]) -> None:
        scripts = [self._attributes(result) for result in results]
        outcomes = [script.get("attach", {}).get("string") for script in scripts]
        if "never" in outcomes:
            return
        await anyio.sleep(max(each.get("attachSeconds", {}).get("int", 0) for each in scripts))
        devices = [
            _reported(result, "bindingFailureConditions" if fails else "bindingConditions")
            for result, fails in zip(results, (each == "fails" for each in outcomes), strict=True)
        ]
        path = RESOURCE_CLAIMS.path(claim["metadata"]["namespace"], name_of(claim), "status")
        patch = {"metadata": {"uid": uid_of(claim)}, "status": {"devices": devices}}
        await persist(partial(self._api.patch, path, patch))

    def _attributes(self, result: Json) -> Json:
        found = (
            device.get("attributes", {})
            for spec in (each["spec"] for each in self._slices)
            if (spec["driver"], spec["pool"]["name"]) == (result["driver"], result["pool"])
            for device in spec.get("devices", ())
            if device["name"] == result["device"]
        )
        return next(found, {})


def _slice_name(node_name: str) -> str:
    return f"{node_name}-{DRIVER}"


def _reported(result: Json, conditions: str) -> Json:
    true = {"status": "True", "reason": "Simulated", "lastTransitionTime": timestamp()}
    named = {key: result[key] for key in ("driver", "pool", "device", "shareID") if key in result}
    return named | {"conditions": [{"type": each, **true} for each in result[conditions]]}
