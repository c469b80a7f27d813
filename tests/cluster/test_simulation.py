"""What the simulator and what-if foretell is what happens on the real API server."""

import json

from reconciler.simulation.jobs import Job, pods_of
from reconciler.simulation.replay import replay
from tests.support.commands import reconciler
from tests.support.manifests import config_map, gang_job, node, pod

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
    for job in jobs:
        pods = pods_of(job, job.id)
        names[job.id] = [each["metadata"]["name"] for each in pods]
        await cluster.create(*pods)
        if job.id == "whole":
            await cluster.until(lambda: cluster.why_pending("whole-0"))
            await cluster.finish(*names["pair"])
        await cluster.until_running(*names[job.id])

    placed = {id: tuple(map(cluster.node_of, pods)) for id, pods in names.items()}
    assert placed == {id: each.nodes for id, each in foretold.items()}


async def test_what_if_writes_nothing_and_the_change_then_does_what_it_said(cluster):
    home = cluster.scheduler_namespace
    data = {"queues.yaml": queues("ml")}
    config = await cluster.create(config_map("yunikorn-configs", data, namespace=home))
    await cluster.add_nodes(2, gpus=8)
    await cluster.start_scheduler()
    await cluster.create(pod("running", gpus=4, queue="root.ml"))
    await cluster.until_running("running")
    await cluster.create(pod("stranded", cpu=100, queue="root.ml"))
    await cluster.until(lambda: cluster.why_pending("stranded"))
    job = gang_job("new", 3, gpus=4, queue="root.ops")
    (cluster.directory / "job.yaml").write_text(json.dumps(job))
    (cluster.directory / "queues.yaml").write_text(queues("research"))
    before = [cluster.pod(name) for name in ("running", "stranded")]

    ran = await reconciler(
        *("what-if", "-n", cluster.namespace, "--scheduler-namespace", home),
        *("--queues", cluster.directory / "queues.yaml", "-f", cluster.directory / "job.yaml"),
        kubeconfig=cluster.plane.kubeconfig,
    )

    assert [(row["CHANGE"], row["PODS"], row["WITH IT"]) for row in ran.rows] == [
        ("rejected", "stranded", "does not start"),
        ("starts", "new-0,new-1,new-2", "starts now"),
    ]
    assert "root.ml is no longer in the config; its 1 running pod(s)" in ran.err
    assert (await cluster.get(config), cluster.pods()) == (config, before)

    await cluster.patch(config, {"data": {"queues.yaml": queues("research")}})
    await cluster.create(job)
    await cluster.until(lambda: len(cluster.running("new")) == 3)
    await cluster.until(lambda: cluster.phase_of("stranded") == "Failed")
    assert cluster.pod("stranded")["status"]["message"] == ran.rows[0]["WHY"]
    assert cluster.phase_of("running") == "Running"
