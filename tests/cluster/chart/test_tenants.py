"""A default install, used by a tenant who has rights in one namespace and none in the cluster."""

import json
from functools import partial

import aiohttp
import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from reconciler.kube.connection import connect
from reconciler.kube.errors import Refused
from reconciler.kube.kinds import CLAIMS, PODS, Kind
from reconciler.web.sign_in import Identity, request_token, who_am_i
from tests.cluster.api.helpers import OURS, call
from tests.support.commands import RECONCILER, environment, reconciler
from tests.support.manifests import claim, gang_job, pod, storage_class, volume
from tests.support.tenants import SECRET, THEIRS, binding, with_a_certificate

BINDINGS = Kind(
    "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
)


def bearing(token):
    return {"headers": {"Authorization": f"Bearer {token}"}}


async def test_a_tenant_signs_in_and_sees_only_their_own(cluster, release):
    await cluster.add_nodes(1, gpus=8)
    await cluster.add_namespace(THEIRS)
    await release.deploy()
    leader = await release.start_replica()
    hidden = pod(f"{SECRET}-run", gpus=8, namespace=THEIRS, activeDeadlineSeconds=3600)
    await cluster.create(hidden, binding("team", "edit", "group:vision"))
    await cluster.create(
        storage_class("local", mode="Immediate"), volume("disk", "local", node="node-0")
    )
    await cluster.until_running(f"{THEIRS}/{SECRET}-run")
    await cluster.create(pod("mine", gpus=8, activeDeadlineSeconds=600), claim("data", "local"))
    await cluster.until(lambda: cluster.why_pending("mine"))
    await cluster.until(lambda: all(c["status"]["phase"] == "Bound" for c in cluster.all(CLAIMS)))
    ana = with_a_certificate(cluster, "ana", "vision")

    async def signs_in():  # no token is believed in the policy's first seconds
        return (await reconciler("queues", kubeconfig=ana)).code == 0

    await cluster.until(signs_in)
    await commands_work(cluster, partial(reconciler, kubeconfig=ana))
    await impersonation_works(cluster, leader)
    await the_dashboard_is_relayed_only_with_its_key(ana)
    printed = await reconciler("token", "--duration", "15m", kubeconfig=ana)
    async with connect(ana) as connection, connection.client() as api:
        me = Identity.from_user_info(await who_am_i(api))
        mint = partial(request_token, api, release.namespace, "yunikorn")
        await a_token_says_only_who_asked(cluster, leader, mint, me)
        await a_standby_shows_the_same(cluster, release, printed.out.strip())
        await without_the_policy_no_token_is_believed(cluster, release, mint)
    assert "Forbidden" not in leader.log()


async def commands_work(cluster, run):
    assert [row["NAME"] for row in (await run("jobs", "-A")).rows] == ["mine"]
    refused = await run("-n", THEIRS, "jobs")
    assert f"ana may not list pods in namespace {THEIRS}" in refused.err

    why = await run("explain", "mine")
    assert "a pod of another namespace on node-0" in why.out, why.err

    manifest = cluster.directory / "new.json"
    manifest.write_text(json.dumps(gang_job("new", 1, gpus=8, claims=["data"])))
    tried = await run("what-if", "-f", manifest, "-o", "json")
    [new] = tried.json["pods"]
    assert new["name"] == "new-0"
    assert new["after"]["startsIn"] == pytest.approx(3600 + 600, abs=200), new
    assert SECRET not in why.out + tried.out + tried.err


async def impersonation_works(cluster, leader):
    run = partial(reconciler, kubeconfig=cluster.plane.kubeconfig)
    as_bo = await run("--as", "bo", "--as-group=vision", "jobs", "-A", "--url", leader.url)
    assert [row["NAME"] for row in as_bo.rows] == ["mine"]
    assert "bo may not list pods in any namespace" in (await run("queues", "--as=bo")).err
    assert {row["NAME"] for row in (await run("jobs", "-A")).rows} == {"mine", f"{SECRET}-run"}


async def the_dashboard_is_relayed_only_with_its_key(kubeconfig):
    command = [*RECONCILER, "dashboard", "--no-browser"]
    async with await anyio.open_process(command, env=environment(kubeconfig)) as relay:
        try:
            line = await BufferedByteReceiveStream(relay.stdout).receive_until(b"\n", 1000)
            page, _, key = line.decode().partition("/#token=")
            url = f"{page}{OURS}/overview"
            async with aiohttp.request("GET", url, headers={"X-Reconciler-Token": key}) as reply:
                assert (await reply.json())["viewer"]["user"] == "ana"
            async with aiohttp.request("GET", url) as reply:
                assert reply.status == 401
        finally:
            relay.kill()


async def a_token_says_only_who_asked(cluster, leader, mint, me):
    forgeries = [
        me._replace(name="admin"),
        me._replace(uid="1"),
        me._replace(groups=(*me.groups, "system:masters")),
        me._replace(groups=me.groups[1:]),
        me._replace(extra=(*me.extra, ("scopes", "all"))),
        *([me._replace(extra=())] if me.extra else []),
    ]
    for forged, seconds in (*((each, 600) for each in forgeries), (me, 8 * 3600 + 1)):
        with pytest.raises(Refused, match="ValidatingAdmissionPolicy"):
            await mint(forged, seconds)

    token = await mint(me, 8 * 3600)
    assert (await call(leader, f"{OURS}/jobs")).status == 401
    assert (await call(leader, "/metrics")).status == 200
    assert (await call(leader, "/ws/v1/fullstatedump", **bearing(token))).status == 403
    stolen = cluster.plane.write_kubeconfig(cluster.directory / "stolen", token=token)
    async with connect(stolen) as connection, connection.client() as api:
        with pytest.raises(Refused, match="401"):
            await api.get(PODS.path(cluster.namespace))


async def a_standby_shows_the_same(cluster, release, token):
    account = await release.token("gang-reconciler")
    standby = await cluster.start_scheduler(token=account, require_token=True)
    await cluster.create(binding("robot", "view", "default"))
    robot = await cluster.kubectl("create", "token", "default", "--audience=gang-reconciler")
    for each in (token, robot.strip()):
        reply = await call(standby, f"{OURS}/jobs", **bearing(each))
        assert [job["name"] for job in reply.json["items"]] == ["mine"]
    standby.kill()


async def without_the_policy_no_token_is_believed(cluster, release, mint):
    """Nor, once it is back, one that was made meanwhile."""

    async def forge():
        try:
            return await mint(Identity("admin", groups=("system:masters",)), 600)
        except Refused:
            return None

    async def is_refused():
        return not await forge()

    async def restore():
        await cluster.create(release.objects[BINDINGS.name, "yunikorn-sign-in"])
        await cluster.until(is_refused)

    await cluster.api.delete(BINDINGS.path(name="yunikorn-sign-in"))
    forged = await cluster.until(forge)
    replica = await cluster.start_scheduler(require_token=True)
    reply = await call(replica, f"{OURS}/config", **bearing(forged))
    assert (reply.status, "is not in force" in reply.text) == (401, True)
    await restore()
    reply = await call(replica, f"{OURS}/config", **bearing(forged))
    assert (reply.status, "get a new one" in reply.text) == (401, True)
