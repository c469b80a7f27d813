"""Work in every state that a scheduler keeps a record of. Each scene has a node of its own."""

import json

from reconciler.model import keys
from reconciler.sandbox.objects import annotations_of
from tests.support.manifests import (
    claim,
    gang,
    gang_job,
    node,
    pod,
    resource_quota,
    storage_class,
    task_group,
)
from tests.support.queues import configs, queue, queues_yaml, submitted_by

SPARK_TIMEOUT = 300
TIGHT = "tight"  # a namespace whose quota has no room for placeholders
SCENES = ("spark", "held", "rigid", "hard", "soft", "reserving", "preempting", "volume", "moved")


def on(scene):
    return {"nodeSelector": {"scene": scene}}


def executor(app, name, **fields):
    return pod(name, app=app, annotations=gang(member_of="all"), **on(app), **fields)


def queues(unnamed_go_to):
    rules = [{"name": "provided"}, {"name": "fixed", "value": f"root.{unnamed_go_to}"}]
    limits = [{"limit": "each", "users": ["alice"], "groups": ["staff"], "maxapplications": 5}]
    return queues_yaml(
        queue("earlier", limits=limits, maxapplications=50),
        queue("later", max=1000),
        queue("borrower"),
        queue("owner", guaranteed=4),
        root={"properties": {"preemption.delay": "100ms"}},
        placementrules=rules,
    )


async def play(cluster):
    def record(obj, key):
        return json.loads(annotations_of(obj).get(key, "{}"))

    def attempts(app):
        return [record(each, keys.ATTEMPT) for each in cluster.pods(app)]

    await cluster.create(*(node(name, cpu=4, labels={"scene": name}) for name in SCENES))
    config = await cluster.create(configs(cluster, queues("earlier")))
    scheduler = await cluster.start_scheduler()

    # A running pod, which today's placement rules would put in another queue.
    await cluster.create(
        pod("moved", app="moved", annotations=submitted_by("alice", "staff"), **on("moved"))
    )
    await cluster.until_running("moved")
    await cluster.patch(config, {"data": {"queues.yaml": queues("later")}})
    await cluster.until(lambda: scheduler.log().count("config applied") == 2)

    # A gang of four, in which two members run and placeholders stand for two.
    group = task_group("all", 4, labels={"role": "executor"}, **on("spark"))
    declared = gang(group, style="Hard", timeout=SPARK_TIMEOUT)
    await cluster.create(pod("spark", app="spark", annotations=declared, **on("spark")))
    await cluster.until_running("spark")
    await cluster.create(executor("spark", "spark-1"))
    await cluster.until_running("spark-1")

    # The same with no placeholders: the record holds the room.
    await cluster.add_namespace(TIGHT)
    quota = await cluster.create(resource_quota("pods", {"pods": 4}, namespace=TIGHT))

    async def is_counted():
        return (await cluster.get(quota)).get("status")

    await cluster.until(is_counted)
    declared = gang(task_group("all", 4, **on("held")))
    await cluster.create(
        pod("held", app="held", namespace=TIGHT, annotations=declared, **on("held"))
    )
    await cluster.until(lambda: any("holds" in each for each in attempts("held")))

    # A large pod whose reservation has turned a small one away.
    await cluster.create(pod("blocker", cpu=2, **on("reserving")))
    await cluster.until_running("blocker")
    await cluster.create(pod("large", app="large", cpu=4, **on("reserving")))

    async def reserves():
        return await scheduler.metric("reconciler_reservations")

    await cluster.until(reserves)
    await cluster.create(pod("small", app="small", **on("reserving")))
    await cluster.until(lambda: record(cluster.pod("large"), keys.RESERVATION))

    # A gang that runs whole, and two whose timeouts have ended.

    await cluster.create(gang_job("rigid", 2, **on("rigid")))
    await cluster.until(lambda: len(cluster.running("rigid")) == 2)
    for style in ("hard", "soft"):
        declared = gang(task_group("all", 2, cpu=3, **on(style)), style=style.title(), timeout=1)
        members = (f"{style}-0", f"{style}-1")
        await cluster.create(
            *(pod(name, cpu=3, app=style, annotations=declared, **on(style)) for name in members)
        )
        await cluster.until(lambda app=style: any("outcome" in each for each in attempts(app)))

    # A preemptor whose victim takes long to stop.
    slow = {"stop_seconds": 600, "terminationGracePeriodSeconds": 600}
    for name in ("victim-0", "victim-1"):
        await cluster.create(
            pod(name, app=name, cpu=2, queue="root.borrower", **slow, **on("preempting"))
        )
    await cluster.until_running("victim-0", "victim-1")
    await cluster.create(
        pod("preemptor", app="preemptor", cpu=2, queue="root.owner", **on("preempting"))
    )
    await cluster.until(lambda: any("deletionTimestamp" in p["metadata"] for p in cluster.pods()))

    # A volume that is never provisioned.
    await cluster.create(storage_class("stuck", stuck=True), claim("data", "stuck"))
    await cluster.create(pod("stateful", app="stateful", claims=["data"], **on("volume")))
    await cluster.until(lambda: keys.VOLUME_DEADLINE in annotations_of(cluster.claim("data")))

    # A broken config, so that only the stored copy has the queues.
    await cluster.patch(config, {"data": {"queues.yaml": "partitions: 7"}})
    await cluster.until(lambda: "config not applied" in scheduler.log())
    return scheduler
