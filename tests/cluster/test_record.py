"""`reconciler record` on the real API server, with exactly the rights that it prints."""

import json

import anyio
import pytest

from reconciler.kube.kinds import PODS
from reconciler.sandbox.process import Process
from tests.support import operator_crds as crds
from tests.support import operators as op
from tests.support.commands import RECONCILER, reconciler
from tests.support.manifests import pod, pods
from tests.support.proxy import fault_proxy

ACCOUNT = "gang-reconciler-record"
OTHER = {"schedulerName": "other"}


@pytest.fixture
async def with_volcano_groups(plane):
    async with crds.installer(plane) as install:
        await install(crds.VOLCANO_GROUP)
        yield


async def test_it_records_through_a_lost_watch_and_a_crash(with_volcano_groups, cluster):
    path, home = cluster.directory / "week.jsonl", cluster.namespace
    rbac = (await reconciler("record", "--print-rbac", "-n", home)).out
    await cluster.kubectl("apply", "-f", "-", stdin=rbac)
    token = (await cluster.kubectl("create", "token", ACCOUNT, "-n", home)).strip()
    await cluster.add_nodes(2, gpus=8)
    await cluster.create(op.pod_group(op.VOLCANO, "g", minMember=2, queue="research"))

    def states():
        lines = path.read_text().splitlines(keepends=True) if path.exists() else ()
        records = (json.loads(line) for line in lines if line.endswith("\n"))
        return {each["name"]: each["state"] for each in records if each.get("namespace") == home}

    async def bind(name):
        body = {"metadata": {"name": name}, "target": {"name": "node-0"}}
        await cluster.api.create(PODS.path(home, name, "binding"), body)

    async def until(process, condition):
        await process.until(lambda: anyio.to_thread.run_sync(condition), "that far", 60)

    async with fault_proxy(cluster.plane) as proxy:
        config = cluster.plane.write_kubeconfig(path.parent / "kc", port=proxy.port, token=token)

        async def start(name):
            command, variables = [*RECONCILER, "record", path], {"KUBECONFIG": str(config)}
            process = Process(name, command, path.parent / f"{name}.log", variables)
            await until(process, lambda: "Recording 2 node(s)" in process.log())
            return process

        first = await start("first")
        try:
            await cluster.create(pod("lone", node="node-1", **OTHER))
            with proxy.silence_watches(PODS, only_open=True):
                await cluster.create(*pods("member", 2, gpus=4, **OTHER, **op.in_volcano("g")))
                await bind("member-0")
                await bind("member-1")
                proxy.expire_watches(PODS)
            await until(first, lambda: states() == {"lone": "Running", "g.volcano": "Running"})
        finally:
            first.kill()
        await cluster.finish("member-0", "member-1")
        await cluster.delete("lone", grace_seconds=0)
        second = await start("second")
        assert await second.terminate() == 0

    assert states() == {"lone": "Cancelled", "g.volcano": "Completed"}
    assert path.read_text().count("unseenSince") == 2
    assert "warning" not in second.log()
    questions = proxy.seen("POST", "/selfsubjectaccessreviews$")  # which store nothing
    assert {each.method for each in proxy.requests if each not in questions} == {"GET", "WATCH"}
    assert 403 not in {each.status for each in proxy.requests}
    comparison = (await reconciler("simulate", path, "-o", "json")).json["comparison"]
    assert comparison["queues"]["root.research"] == comparison["sizes"]["5 to 8"]

    before, admin = path.read_text(), cluster.plane.kubeconfig
    ran = await reconciler("record", path, "--for", "1s", kubeconfig=admin)
    assert (ran.code, "left as it is" in ran.err, path.read_text()) == (0, True, before)

    await cluster.kubectl("delete", "clusterrolebinding,clusterrole", ACCOUNT)
    ran = await reconciler("record", path, "--as", "nobody", kubeconfig=admin)
    assert (ran.code, "you may not list namespaces" in ran.err) == (1, True)
