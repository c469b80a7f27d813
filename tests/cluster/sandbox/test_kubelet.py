import pytest

from reconciler.sandbox.script import RUN_SECONDS
from tests.support.manifests import container, executors, job, node, pod, pods


def node_affinity(key, operator, *values):
    rule = {"key": key, "operator": operator, "values": list(values)}
    required = {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def sidecar(cpu):
    return container("sidecar", cpu=cpu, restartPolicy="Always")


async def verdict(cluster, name):
    await cluster.until(lambda: cluster.phase_of(name) != "Pending")
    return cluster.pod(name)["status"].get("reason", cluster.phase_of(name))


async def test_a_job_runs_to_completion_under_the_real_controller_and_scheduler(cluster):
    await cluster.add_nodes(1, cpu=2)
    async with cluster.plane.kube_scheduler():
        work = await cluster.create(
            job("work", 3, run_seconds=0.1, schedulerName="default-scheduler")
        )

        async def succeeded():
            return (await cluster.get(work))["status"].get("succeeded") == 3

        await cluster.until(succeeded)
    assert cluster.node("node-0")["spec"].get("taints") is None


async def test_a_pod_is_admitted_only_if_it_fits_and_selects_its_node(cluster):
    cluster.expects_kubelet_rejection = True
    init = container("init", cpu=3)
    cases = [
        ("Running", {"cpu": 4, "memory": "1Gi", "gpus": 1}),
        ("OutOfcpu", {"cpu": "4001m"}),
        ("OutOfmemory", {"memory": "1074M"}),
        ("OutOfmemory", {"memory": "2e9"}),
        ("OutOfnvidia.com/gpu", {"gpus": 2}),
        ("Running", {"resources": {"example.com/unlisted": 1}}),
        ("Running", {"cpu": 3, "initContainers": [init]}),
        ("OutOfcpu", {"cpu": 3, "initContainers": [sidecar(2)]}),
        ("Running", {"initContainers": [init, sidecar(2)]}),
        ("OutOfcpu", {"initContainers": [sidecar(2), init]}),
        ("Running", {"nodeSelector": {"tier": "5"}}),
        ("NodeAffinity", {"nodeSelector": {"tier": "6"}}),
        ("Running", {"affinity": node_affinity("tier", "Gt", "4")}),
        ("NodeAffinity", {"affinity": node_affinity("tier", "Lt", "5")}),
        ("NodeAffinity", {"affinity": node_affinity("tier", "NotIn", "5")}),
        ("NodeAffinity", {"affinity": node_affinity("pool", "Exists")}),
    ]
    nodes = await cluster.add_nodes(len(cases), cpu=4, memory="1Gi", gpus=1, labels={"tier": 5})
    for name, (_, fields) in zip(nodes, cases, strict=True):
        await cluster.create(pod(name, node=name, **fields))

    assert [await verdict(cluster, name) for name in nodes] == [outcome for outcome, _ in cases]


async def test_the_pod_past_a_nodes_count_fails_and_so_would_the_test(cluster):
    await cluster.add_nodes(1, resources={"pods": 2})
    await cluster.create(*pods("small", 3, node="node-0"))

    assert await verdict(cluster, "small-2") == "OutOfpods"
    await cluster.until_running("small-0", "small-1")
    [fault] = cluster.faults()
    assert "small-2 with OutOfpods" in fault
    cluster.expects_kubelet_rejection = True


@pytest.mark.parametrize("end", ["finish", "delete"])
async def test_a_pod_frees_its_room_when_it_has_ended(cluster, end):
    await cluster.add_nodes(1, cpu=1)
    await cluster.create(pod("first", node="node-0"))
    await cluster.until_running("first")
    await getattr(cluster, end)("first")
    await cluster.until(lambda: not cluster.exists("first") or not cluster.running())

    await cluster.create(pod("second", node="node-0"))
    assert await verdict(cluster, "second") == "Running"


async def test_a_terminating_pod_keeps_its_room_until_its_grace_is_over(cluster):
    cluster.expects_kubelet_rejection = True
    await cluster.add_nodes(1, cpu=1)
    await cluster.create(pod("slow", node="node-0", stop_seconds=600))
    await cluster.until_running("slow")
    await cluster.delete("slow", grace_seconds=600)

    await cluster.create(pod("hasty", node="node-0"))
    assert await verdict(cluster, "hasty") == "OutOfcpu"

    await cluster.delete("slow", grace_seconds=1)
    await cluster.until(lambda: not cluster.exists("slow"))


async def test_a_pod_bound_to_a_missing_node_starts_when_the_node_joins(cluster):
    await cluster.add_nodes(1)
    await cluster.create(pod("early", node="late"), pod("other", node="node-0"))
    await cluster.until_running("other")
    assert cluster.phase_of("early") == "Pending"

    await cluster.create(node("late"))
    await cluster.until_running("early")


async def test_a_running_driver_creates_executors_that_it_owns(cluster):
    await cluster.add_nodes(1)
    driver = await cluster.create(
        pod("driver", node="node-0", annotations=executors(2, after_seconds=0.1, app="spark"))
    )
    await cluster.until(lambda: len(cluster.pods("spark")) == 2)

    [owner] = cluster.pod("driver-exec-2")["metadata"]["ownerReferences"]
    assert owner["uid"] == driver["metadata"]["uid"]


async def test_a_bad_annotation_fails_its_pod_and_is_named(cluster):
    await cluster.add_nodes(1)
    await cluster.create(pod("typo", node="node-0", run_seconds="5s"))

    assert await verdict(cluster, "typo") == "InvalidSandboxAnnotation"
    assert RUN_SECONDS in cluster.pod("typo")["status"]["message"]
