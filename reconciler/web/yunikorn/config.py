"""The config in force, and the check of one that is not yet."""

import asyncio
from typing import Any

import anyio
import anyio.to_thread
import orjson
import yaml
from aiohttp import web
from aiohttp.typedefs import Handler

from reconciler.model.config.document import MAX_BYTES
from reconciler.model.config.files import read_file
from reconciler.model.json import Json
from reconciler.web.replies import send
from reconciler.web.site import SITE, Site
from reconciler.web.yunikorn.units import filled

_COMPOUNDS = {
    name.lower(): name
    for name in (
        "PlacementRules",
        "NodeSortPolicy",
        "ResourceWeights",
        "UserGroupResolver",
        "QuotaPreemptionEnabled",
        "MaxApplications",
        "MaxResources",
        "AdminACL",
        "SubmitACL",
        "ChildTemplate",
        "DeadlockDetectionEnabled",
        "DeadlockTimeoutSeconds",
    )
}
_KEPT_AS_WRITTEN = {
    "extra",
    "guaranteed",
    "max",
    "maxresources",
    "properties",
    "resourceweights",
    "usergroupresolver",
}


async def serve_config(request: web.Request) -> web.StreamResponse:
    site = request.app[SITE]
    if request.headers.get("Accept") == "application/json":
        return await send(request, await as_json(site))
    text = await anyio.to_thread.run_sync(_as_yaml, _document(site))
    return web.Response(text=text, content_type="application/x-yaml")


async def as_json(site: Site) -> Any:
    return await anyio.to_thread.run_sync(_capitalised, _document(site))


def validator() -> Handler:
    one_at_a_time = anyio.CapacityLimiter(1)  # each thread takes a share of the interpreter

    async def validate(request: web.Request) -> web.StreamResponse:
        """Check the config in the body, which is anything that `reconciler validate` reads. The
        reply also has `warnings`."""
        try:
            content = await request.content.readexactly(MAX_BYTES + 1)
        except asyncio.IncompleteReadError as whole:
            content = whole.partial
        report = await anyio.to_thread.run_sync(read_file, content, limiter=one_at_a_time)
        findings = filled(
            reason="; ".join(map(str, report.errors)), warnings=list(map(str, report.warnings))
        )
        return await send(request, {"allowed": report.partition is not None, **findings})

    return validate


def _document(site: Site) -> Json:
    config = site.cache.config
    data = config.data if config else {}
    return {
        "partitions": config.partition.document["partitions"] if config else [],
        "deadlockdetectionenabled": False,
        "deadlocktimeoutseconds": 0,
    } | filled(
        checksum=config and config.partition.checksum,
        extra={key: text for key, text in data.items() if not key.endswith(".yaml")},
    )


def _as_yaml(document: Json) -> str:
    plain = orjson.loads(orjson.dumps(document))  # safe_dump takes no subclass of dict
    return yaml.safe_dump(plain, sort_keys=False)


def _capitalised(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_capitalised, value))
    if not isinstance(value, dict):
        return value
    return {
        _COMPOUNDS.get(key, key.title()): each if key in _KEPT_AS_WRITTEN else _capitalised(each)
        for key, each in value.items()
    }
