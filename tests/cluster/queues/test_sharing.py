"""Accounts, fair share and holds, across killed leaders."""

import json
from collections import Counter

import pytest

from reconciler.model.meta import parse_time
from reconciler.model.records import Topped
from reconciler.sandbox.objects import name_of, uid_of
from reconciler.simulation.traces import read_trace
from tests.cluster.api.helpers import OURS, get
from tests.support.manifests import GPU, config_map, gang_job, pod
from tests.support.queues import configs, queue, queues_yaml, recorded_queue, submitted_by

PODS = 30
LEASE = {"lease_seconds": 3}
MODEL = "nvidia.com/gpu.product"
REMEMBERS = {"properties": {"fairshare.half-life": "1h"}}


def gpu_seconds(history):
    """By queue, user and model, from the times that the API server has of each pod."""
    models = {name_of(o): o["metadata"]["labels"].get(MODEL) for k, _, o in history if k == "Node"}
    last, used = {uid_of(obj): obj for kind, _, obj in history if kind == "Pod"}, Counter()
    for each in last.values():
        (bound,) = (c for c in each["status"]["conditions"] if c["type"] == "PodScheduled")
        ended = each["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]
        user = json.loads(each["metadata"]["annotations"]["gang-reconciler/user"])["user"]
        gpus = int(each["spec"]["containers"][0]["resources"]["requests"][GPU])
        seconds = parse_time(ended) - parse_time(bound["lastTransitionTime"])
        used[recorded_queue(each), user, models[each["spec"]["nodeName"]]] += gpus * seconds
    return used


async def test_accounts_agree_with_the_api_servers_history_across_killed_leaders(cluster):
    await cluster.create(configs(cluster, queues_yaml(queue("a"), queue("b"), root=REMEMBERS)))
    for model in ("H100", "A100"):
        await cluster.add_nodes(1, cpu=64, gpus=16, labels={MODEL: model})
    first, second = [await cluster.start_scheduler(**LEASE) for _ in range(2)]
    await cluster.create(
        *(
            pod(
                f"p-{n}",
                gpus=1 + n % 2,
                queue="ab"[n % 3 == 0],
                annotations=submitted_by(("ana", "raj")[n % 4 == 0]),
                run_seconds=2 + n % 7 * 1.3,
            )
            for n in range(PODS)
        )
    )
    await cluster.until(lambda: "job finished" in first.log())
    first.kill()
    await cluster.until(lambda: "job finished" in second.log())
    second.kill()  # with no standby
    third = await cluster.start_scheduler(**LEASE)

    def records():
        return "".join(each.log() for each in cluster.schedulers)

    await cluster.until(lambda: len(cluster.pods(phase="Succeeded")) == PODS, timeout=60)
    await cluster.until(lambda: all(f'"name":"p-{n}"' in records() for n in range(PODS)))

    counted = Counter()
    for row in (await get(third, f"{OURS}/usage"))["items"]:
        counted[row["queue"], row["user"], row["model"]] += row["seconds"].get(GPU, 0)
    expected = gpu_seconds(cluster.history)
    assert +counted == pytest.approx(expected, rel=0.01)
    (cluster.directory / "saved.log").write_text(records())
    assert len(read_trace(cluster.directory / "saved.log").jobs) == PODS

    # Past usage, unlike the accounts, misses what ended since a killed leader last stored it. That
    # can be all of the above, so the successor is judged on work that it sees itself.
    async def has_used_most(path):
        return await third.metric("reconciler_fair_share", queue=path) > 0.5

    await cluster.create(*(pod(f"late-{n}", gpus=16, queue="b") for n in range(2)))
    await cluster.until(lambda: has_used_most("root.b"), timeout=60)
    assert not await has_used_most("root.a")


async def test_holds_top_and_a_rename_fail_nothing_across_a_cold_start(cluster):
    def reasons(app):
        return {(cluster.condition(each) or {}).get("reason") for each in cluster.pods(app)}

    async def configure(*leaves):
        await cluster.patch(configs(cluster, ""), {"data": {"queues.yaml": queues_yaml(*leaves)}})

    await cluster.create(configs(cluster, queues_yaml(queue("a"), queue("b"), queue("c"))))
    await cluster.add_nodes(1, cpu=2)
    first = await cluster.start_scheduler(**LEASE)
    await cluster.create(pod("running", cpu=2, queue="c"))
    await cluster.until_running("running")
    await cluster.create(
        *(gang_job(name, 2, queue=name, style="Hard", timeout=2) for name in "ab"),
        pod("held", app="held", queue="c", annotations={"gang-reconciler/hold": "true"}),
        pod("older", cpu=2, queue="c"),
        pod("topped", cpu=2, queue="c"),
    )
    await cluster.until(
        lambda: len(cluster.pods()) == 8 and reasons("a") | reasons("b") == {"Unschedulable"}
    )
    entry = Topped(at=1, pods=[uid_of(cluster.pod("topped"))]).text
    top = config_map("yunikorn-top", {"one": entry}, namespace=cluster.scheduler_namespace)
    first.kill()
    await cluster.create(top)
    await configure(queue("renamed"), queue("b", max=0), queue("c"))
    await cluster.start_scheduler(**LEASE)
    await cluster.until(
        lambda: [*map(reasons, ("a", "b", "held"))] == [{"Stranded"}, {"OverQuota"}, {"Held"}]
    )

    await cluster.finish("running")
    await cluster.until_running("topped")

    async def is_pruned():
        return not (await cluster.get(top)).get("data")

    await cluster.until(is_pruned)
    await cluster.add_nodes(1)
    await configure(queue("a"), queue("b"), queue("c"))
    await cluster.patch("held", {"metadata": {"annotations": {"gang-reconciler/hold": None}}})
    await cluster.until(lambda: len(cluster.running()) == 7)
    assert not cluster.pods(phase="Failed")
