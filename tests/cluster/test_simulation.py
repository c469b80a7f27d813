"""What the simulator and what-if foretell is what happens on the real API server."""

import re
from unittest.mock import ANY

import pytest
import yaml

from reconciler.simulation.jobs import Job, pods_of
from reconciler.simulation.replay import replay
from tests.support import devices
from tests.support import operator_crds as crds
from tests.support import operators as op
from tests.support.commands import reconciler
from tests.support.manifests import config_map, gang_job, job, node, pod
from tests.support.proxy import fault_proxy

GPU = "nvidia.com/gpu"


def queues(team):
    tree = f'{{name: root, submitacl: "*", queues: [{{name: {team}}}, {{name: ops}}]}}'
    return (
        f"partitions: [{{name: default, placementrules: [{{name: provided}}], queues: [{tree}]}}]"
    )


async def test_a_workload_is_placed_as_in_the_simulator(cluster):
    nodes = [node(f"n{n}", cpu=16 + n, gpus=gpus) for n, gpus in enumerate((8, 8, 4, 0))]
    jobs = [
        Job("pair", 0, 1000, 2, {"cpu": 2000, GPU: 4}),
        Job("single", 10, 2000, 1, {"cpu": 1000, GPU: 1}),
        Job("etl", 20, 2000, 5, {"cpu": 3000}),
        Job("small", 30, 2000, 1, {"cpu": 500}),
        Job("whole", 990, 100, 1, {"cpu": 4000, GPU: 8}),
    ]
    foretold = {each.job.id: each for each in replay(jobs, nodes).results}
    assert foretold["whole"].start == 1000, "it has to wait for the pair"

    await cluster.create(*nodes)
    await cluster.start_scheduler()
    names = {}
    for one in jobs:
        pods = pods_of(one, one.id)
        names[one.id] = [each["metadata"]["name"] for each in pods]
        await cluster.create(*pods)
        if one.id == "whole":
            await cluster.until(lambda: cluster.why_pending("whole-0"))
            await cluster.finish(*names["pair"])
        await cluster.until_running(*names[one.id])

    placed = {id: tuple(map(cluster.node_of, pods)) for id, pods in names.items()}
    assert placed == {id: each.nodes for id, each in foretold.items()}


@pytest.fixture
async def with_volcano_groups(plane):
    async with crds.installer(plane) as install:
        await install(crds.VOLCANO_GROUP)
        yield


async def test_what_if_writes_nothing_and_the_change_then_does_what_it_said(
    needs_devices, with_volcano_groups, cluster
):
    home = cluster.scheduler_namespace
    data = {"queues.yaml": queues("ml")}
    config = await cluster.create(config_map("yunikorn-configs", data, namespace=home))
    await cluster.add_nodes(2, gpus=8)
    await cluster.create(op.pod_group(op.VOLCANO, "g", minMember=2, queue="ops"))
    await cluster.create(devices.device_class(), devices.claim_template("one"))
    await cluster.create(devices.resource_slice("node-0", devices.gpus(2)))
    await cluster.start_scheduler()
    await cluster.create(pod("running", gpus=4, queue="root.ml", activeDeadlineSeconds=7230))
    await cluster.until_running("running")
    await cluster.create(pod("stranded", cpu=100, queue="root.ml"))
    await cluster.until(lambda: cluster.why_pending("stranded"))
    submitted = [
        job("soon", 2, resourceClaims=devices.from_templates("one"), **op.in_volcano("g")),
        gang_job("later", 2, gpus=8, queue="root.ops"),
    ]
    (cluster.directory / "jobs.yaml").write_text(yaml.safe_dump_all(submitted))
    (cluster.directory / "queues.yaml").write_text(queues("research"))

    async with fault_proxy(cluster.plane) as proxy:
        ran = await reconciler(
            *("what-if", "-n", cluster.namespace, "--scheduler-namespace", home),
            *("--queues", cluster.directory / "queues.yaml", "-f", cluster.directory / "jobs.yaml"),
            kubeconfig=cluster.plane.write_kubeconfig(cluster.directory / "user", port=proxy.port),
        )

    assert ran.out.startswith("5 pod(s) fare differently")
    assert [(row["CHANGE"], row["PODS"], row["WITH IT"]) for row in ran.rows] == [
        ("stranded", "stranded", "does not start"),
        ("starts", "later-0,later-1", ANY),
        ("starts", "soon-0,soon-1", "starts now"),
    ]
    assert re.fullmatch("starts in (2h|1h59m)", ran.rows[1]["WITH IT"])
    assert "root.ml is no longer in the config; its 1 running pod(s)" in ran.err
    questions = proxy.seen("POST", "/selfsubjectaccessreviews$")  # which store nothing
    assert {each.method for each in proxy.requests if each not in questions} == {"GET"}

    await cluster.patch(config, {"data": {"queues.yaml": queues("research")}})
    await cluster.create(*submitted)
    await cluster.until(lambda: len(cluster.running("soon")) == 2)
    await cluster.until(lambda: cluster.why_pending("stranded") == ran.rows[0]["WHY"])
    assert (cluster.phase_of("running"), cluster.bound("later")) == ("Running", [])
    await cluster.finish("running")
    await cluster.until(lambda: len(cluster.running("later")) == 2)
