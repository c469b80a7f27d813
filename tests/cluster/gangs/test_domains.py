"""Topology and models with the real Job controller. tests/pure/domains has the other cases."""

from reconciler.sandbox.objects import labels_of, name_of
from tests.support.fabric import (
    INDEX,
    LEVELS,
    MODEL,
    REQUIRED,
    blockers,
    rack_of,
    racks,
    racks_of,
    segments,
)
from tests.support.manifests import GPU, gang, gang_job, node, pod, pods, task_group
from tests.support.queues import configs, queue, queues_yaml
from tests.support.victims import evicted

SETTINGS = {"lease_seconds": 2, "topology_levels": LEVELS, "preemption_retry_seconds": 0.5}
PROMPTLY = {"properties": {"preemption.delay": "100ms"}}


def indexed(name, members, marks, **fields):
    made = gang_job(name, members, gpus=8, annotations=marks, backoff_limit=9, **fields)
    made["spec"]["completionMode"] = "Indexed"
    return made


async def run(cluster, *manifests):
    await cluster.create(*manifests)
    await cluster.until_running(*manifests)


async def test_one_rack_is_cleared_though_the_leader_dies_among_the_evictions(cluster):
    tree = queue("lender"), queue("owner", guaranteed={GPU: 24})
    await cluster.create(
        configs(cluster, queues_yaml(*tree, root=PROMPTLY)), *racks(a1=3, a2=3, a3=2)
    )
    scheduler = await cluster.start_scheduler(**SETTINGS)
    await run(
        cluster, *blockers("a2-0", "a2-1", "a1-0", "a1-1", "a1-2", queue="lender", stop_seconds=2)
    )

    await cluster.create(indexed("g", 3, REQUIRED, queue="owner"))
    await cluster.until(lambda: evicted(cluster))
    scheduler.kill()
    await cluster.start_scheduler(**SETTINGS)

    await cluster.until(lambda: len(cluster.running("g")) == 3)
    assert racks_of(cluster, "g") == ["a2"] * 3
    assert sorted(evicted(cluster)) == ["on-a2-0", "on-a2-1"]


async def test_a_successor_keeps_replacements_and_later_members_in_their_domains(cluster):
    await cluster.create(*racks(a1=2, a2=3, a3=3, b1=1))
    scheduler = await cluster.start_scheduler(**SETTINGS)
    await cluster.create(indexed("ranks", 4, segments(2)))
    await cluster.until(lambda: len(cluster.running("ranks")) == 4)
    placed = racks_of(cluster, "ranks")
    assert placed == ["a1", "a1", "a2", "a2"]
    groups = task_group("driver", 1), task_group("executors", 3, gpus=8)
    await run(cluster, pod("driver", app="spark", annotations=gang(*groups) | REQUIRED))

    scheduler.kill()
    lost = next(each for each in cluster.pods("ranks") if labels_of(each)[INDEX] == "2")
    await cluster.delete(cluster.node(cluster.node_of(lost)))
    await cluster.delete(lost, grace_seconds=0)
    await cluster.create(
        *pods("exec", 4, app="spark", gpus=8, annotations=gang(member_of="executors"))
    )
    await cluster.start_scheduler(**SETTINGS)

    await cluster.until(lambda: len(cluster.running("ranks")) == len(cluster.running("spark")) == 4)
    assert racks_of(cluster, "ranks") == placed
    assert racks_of(cluster, "spark") == ["a3"] * 4
    (extra,) = map(name_of, cluster.pods("spark", phase="Pending"))
    await cluster.until(lambda: "its other members are in a3" in cluster.why_pending(extra))


async def test_a_queue_keeps_to_its_limit_for_a_model_and_gets_its_guaranteed_one_back(cluster):
    h100, a100 = f"{GPU}@H100", f"{GPU}@A100"
    lender = queue("lender", max={h100: 16}, guaranteed={a100: 8})
    owner = queue("owner", max={h100: 16}, guaranteed={h100: 16})
    sizes = {"H100": 3, "A100": 2}
    fleet = (
        node(f"{m.lower()}-{n}", gpus=8, labels={MODEL: m}) for m in sizes for n in range(sizes[m])
    )
    await cluster.create(configs(cluster, queues_yaml(lender, owner, root=PROMPTLY)), *fleet)
    scheduler = await cluster.start_scheduler(**SETTINGS)
    await cluster.create(*pods("lent", 5, app="lent", gpus=8, queue="lender"))
    await cluster.until(lambda: f"Not enough {h100} quota" in cluster.why_pending("lent-4"))
    await cluster.until(lambda: len(cluster.running("lent")) == 4)

    scheduler.kill()
    await cluster.create(indexed("own", 2, {}, queue="owner"))
    await cluster.start_scheduler(**SETTINGS)

    await cluster.until(lambda: len(cluster.running("own")) == 2)
    assert racks_of(cluster, "own") == ["h100"] * 2
    assert len(evicted(cluster)) == 1
    assert sorted(map(rack_of, cluster.running("lent"))) == ["a100", "a100", "h100"]
