"""docs/reference/openapi.json is valid, has all our routes, and is true of their real replies."""

import json
from collections import defaultdict
from functools import cache
from itertools import product

import pytest
from aiohttp import web
from jsonschema import Draft202012Validator, validators
from jsonschema.exceptions import best_match
from openapi_spec_validator import OpenAPIV31SpecValidator

from manual.source import ROOT
from reconciler.model.config.configmaps import read_data
from reconciler.state.replica import ConfigVerdict
from tests.support.calendars import calendar, window
from tests.support.clouds import autoscale, group, training
from tests.support.manifests import GPU, job, node, pod
from tests.support.queues import queue, queues_yaml
from tests.support.tenants import AS_ANA, AS_OPERATOR, THEIRS, ask_for_identities, share_a_cluster

FILE = ROOT / "docs/reference/openapi.json"
PREFIX = "/ws/v1/reconciler/"
WORK = [
    *(("default", name, name) for name in ("over", "idle", "typo", "odd", "split")),
    ("default", "train", "train-0"),
    ("default", "wide", "wide-0"),
    ("default", "brief", "brief"),
    (THEIRS, "secret-runs", "secret-runs-0"),
    (THEIRS, "secret-next", "secret-next-0"),
    (THEIRS, "secret-limited", "secret-limited"),
    (THEIRS, "secret-ended", "secret-ended"),
    (THEIRS, "secret-foreign", "secret-foreign"),
]
QUERIES = {
    "jobs": {"name": "wide"},
    "jobs/{namespace}/{name}/extension": {"by": 60},
    "nodes": {"label": "kubernetes.io/hostname"},
    "usage": {"by": "namespace"},
}


@cache
def document():
    return json.loads(FILE.read_text())


def closed(schema):
    """Clients must bear new fields, but a reply of this release has only those that are listed."""
    return schema | {"additionalProperties": False} if "properties" in schema else schema


def faults(path, status, body, met=None):
    """Add to `met` the names of the schemas that some part of the body was held to."""
    spec = document()
    responses = spec["paths"][path]["get"]["responses"]
    response = responses["200"] if status == 200 else spec["components"]["responses"]["Error"]
    schemas = {name: closed(each) for name, each in spec["components"]["schemas"].items()}
    schema = response["content"]["application/json"]["schema"]

    def follow(validator, reference, value, schema):
        errors = list(Draft202012Validator.VALIDATORS["$ref"](validator, reference, value, schema))
        if met is not None and not errors:
            met.add(reference.rpartition("/")[2])
        return errors

    noting = validators.extend(Draft202012Validator, {"$ref": follow})
    validator = noting(schema | {"components": {"schemas": schemas}})
    found = (best_match([each]) for each in validator.iter_errors(body))
    return {f"{path} {each.json_path}: {each.message[:200]}" for each in found}


def addresses(path):
    if path.endswith("nodes/{name}"):
        return {path.format(name=name) for name in ("node-0", "off")}
    return {
        path.format(namespace=namespace, name=name, id=name, pod=first, kind="job")
        for namespace, name, first in WORK
    }


@pytest.fixture
def site(site, world, monkeypatch):
    ask_for_identities(site, world, monkeypatch)
    share_a_cluster(world)
    return site


@pytest.fixture
def parameters_read(monkeypatch):
    """By route, the query parameters that its handler has looked for."""
    read, real = defaultdict(set), web.BaseRequest.query

    class Noting:
        def __init__(self, request):
            self._query = real.__get__(request, type(request))
            self._names = read[request.match_info.route.resource.canonical]

        def get(self, name, default=None):
            self._names.add(name)
            return self._query.get(name, default)

        def getall(self, name, default):
            # Access control looks for a namespace in every request.
            self._names.update({name} - {"namespace"})
            return self._query.getall(name, default)

        def __contains__(self, name):
            return self.get(name) is not None

    monkeypatch.setattr(web.Request, "query", property(Noting), raising=False)
    return read


def disturb(world, site):
    """Bring about what a calm cluster lacks, so that every part of a reply is seen."""
    eager = {"preemption.within-queue": "enabled", "fairshare.half-life": "1h"}
    queues = queue("shared", properties=eager), queue("small", resources={"max": {GPU: 1}})
    firmware = window("firmware", world.now + 900, 600, nodes={"example.com/rack": "a"})
    config = queues_yaml(*queues, queue("default"))
    world.configure(config)
    world.add(node("racked", labels={"example.com/rack": "a"}), node("off", unschedulable=True))
    world.add(
        pod("endless", nodeSelector={"example.com/rack": "a"}),
        pod("over", gpus=2, queue="root.small"),
        pod("urgent", gpus=8, priority=9, queue="root.shared", activeDeadlineSeconds=600),
        pod("typo", annotations={"yunikorn.apache.org/task-groups": "["}),
        job("sweep", 2, run_seconds=5),
        job("idle", 0),
    )
    world.advance(120)
    world.configure(config, **calendar(firmware))
    autoscale(world, group())
    world.add(
        training(),
        pod("odd", queue="root.default", annotations={"yunikorn.apache.org/queue": "root.small"}),
    )
    world.advance(30)
    data = {"queues.yaml": "partitions: 1"}
    site.config_maps = {"yunikorn-configs": {"data": data}}
    site.replica.config = ConfigVerdict(read_data(data).errors)


def scatter(world):
    """A Job of the other team is in the way of `split`, and could run elsewhere."""
    scarce = {"resources": {"example.com/card": 1}, "queue": "root.default"}
    world.add(*(node(f"cards-{n}", resources={"example.com/card": 2}) for n in range(2)))
    world.add(
        *(job(f"card-{n}", 1, node=f"cards-{n}", namespace=THEIRS, **scarce) for n in range(2))
    )
    world.add(pod("split", resources={"example.com/card": 2}, queue="root.default", priority=99))
    world.advance(5)


def test_the_document_is_valid():
    assert [each.message for each in OpenAPIV31SpecValidator(document()).iter_errors()] == []


async def test_every_route_of_ours_is_there_and_its_replies_conform(
    world, site, client, parameters_read
):
    served = {each.canonical for each in client.app.router.resources()}
    paths = {path for path in served if path.startswith(PREFIX)}
    assert set(document()["paths"]) == {*paths, "/healthz", "/readyz", "/metrics"}

    found, answered, met = set(), set(), set()

    async def ask_everything():
        for path, caller in product(paths, (AS_OPERATOR, AS_ANA)):
            queries = [{}, *filter(None, [QUERIES.get(path.removeprefix(PREFIX))])]
            for address, query in product(addresses(path), queries):
                reply = await client.get(address, params=query, headers=caller)
                found.update(faults(path, reply.status, await reply.json(), met))
                answered.update([path] * reply.ok)

    await ask_everything()
    disturb(world, site)
    await ask_everything()
    scatter(world)
    await ask_everything()

    assert sorted(found) == []
    assert answered == paths
    assert met == set(document()["components"]["schemas"])
    for path in paths:
        listed = document()["paths"][path]["get"].get("parameters", ())
        names = {each["name"] for each in listed if each["in"] == "query"}
        assert parameters_read[path] <= names <= parameters_read[path] | {"namespace"}, path


def test_a_reply_with_a_field_more_or_less_does_not_conform():
    path = PREFIX + "models"
    assert faults(path, 200, {"capacity": {}, "used": {}}) == set()
    assert faults(path, 200, {"capacity": {}, "used": {}, "new": 1})
    assert faults(path, 200, {"capacity": {}})
