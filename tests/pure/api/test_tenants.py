"""What the API shows to a caller who may list pods in one namespace."""

import json
from collections import ChainMap
from functools import partial
from itertools import product

import aiohttp
import anyio
import msgspec
import pytest
from aiohttp.test_utils import TestClient, TestServer

from reconciler.kube.kinds import PODS
from reconciler.model.accounts import AccountsState
from reconciler.model.records import RunTimeHistory
from reconciler.policy.webhooks.review import Caller
from reconciler.sandbox.objects import uid_of
from reconciler.simulation.future import Snapshot
from reconciler.simulation.what_if import Scenario, what_if
from reconciler.web import access, app
from reconciler.web.access import FOR_TENANTS, METRICS, REPLIES_AT_ONCE
from reconciler.web.app import web_app
from reconciler.web.jobs import finding
from reconciler.web.metrics import Metrics
from reconciler.web.replies import send
from reconciler.web.site import SITE
from reconciler.web.viewer import VIEWER, Viewer
from tests.support import devices
from tests.support.manifests import GPU, gang_job, pod
from tests.support.tenants import (
    AS_ANA,
    AS_OPERATOR,
    SECRET,
    THEIR_USER,
    THEIRS,
    ask_for_identities,
    share_a_cluster,
)

FILLINGS = {
    "partition": ["default"],
    "queue": ["root.shared"],
    "state": ["active", "completed"],
    "namespace": ["default", THEIRS],
    "id": ["wide", f"{SECRET}-runs"],
    "pod": ["wide-0", "brief", f"{SECRET}-device"],
    "kind": ["user", "group", "job"],
    "name": ["node-0", "node-1", "ana", "wide", THEIR_USER, f"{SECRET}-next"],
}
QUERY = {"count": 1000, "subtree": "", "label": "kubernetes.io/hostname"}


@pytest.fixture
def site(site, world, monkeypatch):
    ask_for_identities(site, world, monkeypatch)
    share_a_cluster(world)
    return site


@pytest.fixture
def ana(get):
    return lambda path, status=200: get(path, status, headers=AS_ANA)


def addresses(route):
    """A new kind of parameter needs its fillings, so no route goes unwalked."""
    pattern = route.resource.canonical
    names = [name for name in FILLINGS if f"{{{name}}}" in pattern]
    for values in product(*(FILLINGS[name] for name in names)):
        yield pattern.format(**dict(zip(names, values, strict=True)))


async def read(client, route, address, headers):
    async with client.request(route.method, address, params=QUERY, headers=headers) as reply:
        if address.endswith("/stream") and reply.ok:
            lines = range(len(client.app[SITE].journal.events) + 1)
            return reply.status, b"".join([await reply.content.readline() for _ in lines])
        return reply.status, await reply.read()


async def test_no_route_names_another_tenants_work(world, client):
    hidden = [uid_of(each) for each in world.all(PODS) if SECRET in str(each["metadata"])]
    names = [each.encode() for each in (SECRET, *hidden)]
    answered, reporting = set(), set()
    for route in client.app.router.routes():
        if route.method == "HEAD" or route.resource.canonical.startswith("/static/"):
            continue
        for address in addresses(route):
            status, body = await read(client, route, address, AS_ANA)
            assert status < 500, address
            if SECRET in address:  # a refusal may repeat the question
                assert status in (403, 404), address
            else:
                assert [n for n in names if n + b'"' in body or n + b"-" in body] == [], address
            answered |= {route.resource.canonical} if status == 200 else set()
            status, body = await read(client, route, address, AS_OPERATOR)
            reporting |= {route.resource.canonical} if SECRET.encode() in body else set()

    assert answered == {*FOR_TENANTS, *METRICS, "/", "/healthz", "/readyz"}
    assert len(reporting) > 20  # so there was something to hide


async def test_the_open_metrics_name_users_only_to_a_scraper_that_may_have_them(client):
    anyones, operators = [
        await (await client.get("/metrics", headers=each)).text() for each in ({}, AS_OPERATOR)
    ]

    assert (SECRET in anyones, 'user="(others)"' in anyones) == (False, True)
    assert f'user="{THEIR_USER}"' in operators


async def test_a_new_route_is_closed_to_tenants_until_it_is_listed(site):
    async def everything(request):
        return await send(request, [pod.name for pod in site.cache.pods.values()])

    served = web_app(site, Metrics(site), None)
    served.router.add_get("/ws/v1/reconciler/new", everything)
    async with TestClient(TestServer(served)) as client:
        callers = {}, AS_ANA, AS_OPERATOR
        replies = [await client.get("/ws/v1/reconciler/new", headers=each) for each in callers]

    assert [reply.status for reply in replies] == [401, 403, 200]


async def test_a_tenants_requests_take_turns_and_hold_up_nobody_elses(client, get, monkeypatch):
    begun, go_on = [], anyio.Event()

    async def slowly(request):
        begun.append(request[VIEWER].user)
        if request[VIEWER].user == "ana":
            await go_on.wait()
        return []

    monkeypatch.setattr(finding, "visible_jobs", slowly)
    async with anyio.create_task_group() as tasks:
        for _ in range(3 * REPLIES_AT_ONCE):
            tasks.start_soon(partial(get, "/reconciler/jobs", headers=AS_ANA))
        await anyio.wait_all_tasks_blocked()
        await get("/reconciler/jobs", headers=AS_OPERATOR)
        at_once = begun.count("ana")
        go_on.set()

    assert (at_once, begun.count("ana")) == (REPLIES_AT_ONCE, 3 * REPLIES_AT_ONCE)


async def test_an_event_stream_ends_with_its_callers_rights(client, monkeypatch):
    async def none_left(reviews, user):
        return frozenset()

    monkeypatch.setattr(access, "_RECHECK_SECONDS", 0.01)
    stream = await client.get("/ws/v1/events/stream", headers=AS_ANA)
    assert b"InstanceUUID" in await stream.content.readline()

    monkeypatch.setattr(app.Reviews, "namespaces_of", none_left)
    with anyio.fail_after(20), pytest.raises(aiohttp.ClientPayloadError):
        await stream.read()


def test_a_field_or_a_sentence_that_a_route_lets_slip_loses_its_names(site):
    slipped = {
        "new": [{"namespace": THEIRS, "newField": SECRET, "queue": "root.shared"}],
        "why": f"{THEIRS}/{SECRET}-next is ahead of default/wide-0 for {GPU}.",
        "labels": {"namespace": "a node's"},
    }

    assert Viewer("ana", frozenset(["default"]), site.cache).conceal(slipped) == {
        "new": [{"namespace": None, "newField": None, "queue": "root.shared"}],
        "why": f"another namespace's work is ahead of default/wide-0 for {GPU}.",
        "labels": {"namespace": "a node's"},
    }


async def test_a_search_or_a_guess_tells_nothing_of_hidden_work(ana, get):
    assert (await ana(f"/reconciler/applications?search={SECRET}"))["total"] == 0
    assert (await ana(f"/reconciler/jobs?user={THEIR_USER}"))["items"] == []
    there = await ana(f"/reconciler/pods/{THEIRS}/{SECRET}-device", 403)
    assert await ana(f"/reconciler/pods/{THEIRS}/absent", 403) == there
    assert await ana(f"/reconciler/jobs?namespace=default&namespace={THEIRS}", 403) == there
    outsider = {"X-Reconciler-Token": "outsider"}
    assert "any namespace" in (await get("/reconciler/queues", 403, headers=outsider))["message"]


async def test_a_tenant_sees_their_own_work_and_the_sums_of_the_rest(ana, get):
    assert {job["name"] for job in (await ana("/reconciler/jobs"))["items"]} == {"wide", "brief"}
    for path in ("/partition/default/queues", "/reconciler/room", "/reconciler/models"):
        assert await ana(path) == await get(path, headers=AS_OPERATOR)
    others = (await ana("/reconciler/timeline"))["others"]
    assert (others["running"]["count"], others["running"]["resources"][GPU]) == (2, 8)
    assert (others["waiting"]["count"], others["waiting"]["resources"][GPU]) == (2, 33)
    nodes = [await ana(f"/reconciler/nodes/node-{number}") for number in range(2)]
    assert [each["name"] for node in nodes for each in node["pods"]] == ["brief"]
    assert sum(node["others"]["pods"] for node in nodes) == 4

    mine, whole = (
        await ana("/reconciler/usage"),
        await get("/reconciler/usage", headers=AS_OPERATOR),
    )
    assert {each["user"] for each in mine["items"]} == {"ana", "(others)"}
    assert len({sum(e["seconds"]["cpu"] for e in each["items"]) for each in (mine, whole)}) == 1

    why = await ana("/reconciler/explain/default/wide-0")
    [kept] = why["keptForOthers"]
    assert (kept["namespace"], kept["application"], kept["resources"][GPU]) == (None, None, 16)
    assert why["expectedStart"]


async def test_explain_words_hidden_work_without_a_name(run):
    ran = await run("explain", "wide", "-n", "default", "--token", "ana")

    assert "for a gang of another namespace" in ran.out
    assert "None" not in ran.out


@pytest.mark.parametrize(
    "new",
    [
        gang_job("new", 2, gpus=8, queue="root.shared"),
        pod("new", gpus=2, queue="root.shared", activeDeadlineSeconds=60),
        pod("new", gpus=2, queue="root.shared"),
        pod("new", queue="root.shared", resourceClaims=devices.from_templates("own")),
    ],
    ids=["behind a reservation", "backfilled", "too long to backfill", "for a device in use"],
)
async def test_what_if_on_stand_ins_gives_what_it_gives_on_the_whole_cluster(world, ana, new):
    world.add(devices.claim_template("own"))
    world.settle()
    given = await ana("/reconciler/snapshot")
    listed = [obj for each in world.store.objects.values() for obj in each.values()]
    listed = [obj for obj in listed if obj["kind"] != "ConfigMap"]
    own = [obj for obj in listed if obj["metadata"].get("namespace") == "default"]
    change = Scenario(objects=[new | {"metadata": new["metadata"] | {"namespace": "default"}}])

    def starts(objects, **more):
        # Or else these UIDs would be given out again, by the store that what-if makes.
        objects = json.loads(json.dumps(objects).replace('"uid-', '"listed-'))
        config, caller = dict(world.cache.config.data), Caller(username="ana")
        result = what_if(Snapshot(world.now, objects, config, caller=caller, **more), change)
        assert result["engineFaults"] == []
        mine = [each for each in result["pods"] if each["namespace"] == "default"]
        theirs = len(result["pods"]) - len(mine) + sum(each["pods"] for each in result["others"])
        return {each["name"]: each["after"]["startsIn"] for each in mine}, theirs

    whole = starts(
        listed,
        run_times=world.cache.run_times.history,
        past_usage=world.cache.apps.shares.state(world.now),
    )
    assert any(name.startswith("new") and at is not None for name, at in whole[0].items())
    runs = dict(ChainMap(*(each["runTimes"] for each in (given, *given["standIns"]))))
    assert whole == starts(
        given["objects"] + own,
        run_times=RunTimeHistory(runs=runs),
        past_usage=msgspec.convert(given["pastUsage"], AccountsState),
        stand_ins={each["namespace"]: each["queue"] for each in given["standIns"]},
    )


ODD = [
    "1" + "0" * 19,
    "9" * 20,
    "9" * 5000,
    "-1",
    "%00",
    "%ED%A0%80",
    "%FF",
    "\xff",
    "a%3D(",
    "1e9",
]
PARAMETERS = [
    "offset",
    "limit",
    "start",
    "count",
    "since",
    "by",
    "label",
    "resource",
    "selector",
    "search",
    "queue",
    "name",
]


async def test_no_odd_parameter_is_an_error_of_the_servers(client):
    async def status_of(target):
        async with await anyio.connect_tcp(client.host, client.port) as stream:
            head = f"GET {target} HTTP/1.1\r\nHost: x\r\nX-Reconciler-Token: operator\r\n\r\n"
            await stream.send(head.encode("latin-1"))
            return int((await stream.receive()).split()[1])

    routes = (r for r in client.app.router.routes() if r.resource.canonical in FOR_TENANTS)
    for route in routes:
        address = next(addresses(route))
        for odd in ODD:
            everywhere = "&".join(f"{name}={odd[:500]}" for name in PARAMETERS)
            for target in (f"{address}?{everywhere}", address + odd):
                assert await status_of(target) < 500, target
    for address in ("/ws/v1/reconciler/applications", "/ws/v1/partition/default/nodes"):
        for name, odd in product(("offset", "limit"), ODD):
            assert await status_of(f"{address}?{name}={odd}") == 400
