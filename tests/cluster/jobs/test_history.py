"""The history on a real API server: across a killed leader, and as a trace."""

import csv
import json

import pytest
import yaml

from reconciler.model.meta import parse_time
from tests.support.commands import reconciler
from tests.support.manifests import config_map, gang_job, node, pod
from tests.support.queues import configs, queue, queues_yaml, submitted_by
from tests.support.stories import lines_of

MODEL = "nvidia.com/gpu.product"
QUEUES = queues_yaml(queue("ml", submitacl=" ml"), root={"submitacl": ""})


async def test_stories_outlast_their_leader_and_their_jobs_and_replay_to_the_same_starts(cluster):
    async def are_all_stored():
        part = config_map("yunikorn-history-0", {}, namespace=cluster.scheduler_namespace)
        return (
            sum(bool(json.loads(line).get("end")) for line in lines_of(await cluster.get(part)))
            == 3
        )

    nodes = [node(model.lower(), gpus=8, labels={MODEL: model}) for model in ("H100", "A100")]
    ana = {"queue": "ml", "annotations": submitted_by("ana", "ml")}
    on_h100 = {"nodeSelector": {MODEL: "H100"}, **ana}
    await cluster.create(configs(cluster, QUEUES), *nodes)
    leader, standby = [await cluster.start_scheduler(lease_seconds=4) for _ in range(2)]
    await cluster.create(pod("first", gpus=8, run_seconds=6, **on_h100))
    await cluster.until_running("first")
    await cluster.create(pod("second", gpus=8, run_seconds=4, **on_h100))
    await cluster.until(lambda: cluster.why_pending("second"))
    await cluster.until_running("second")
    train = await cluster.create(gang_job("train", 2, gpus=4, run_seconds=2, **on_h100))
    await cluster.until(are_all_stored, timeout=60)
    await cluster.delete(train, "first", "second")
    leader.kill()
    await standby.until_leader()

    async def run(*arguments):
        return await reconciler(*arguments, "-n", cluster.namespace, "--url", standby.url)

    saved = await run("history", "-o", "json")
    stories = {each["name"]: each for each in saved.json["items"]}
    assert [(name, each["state"]) for name, each in stories.items()] == [
        (name, "Completed") for name in ("first", "second", "train")
    ]
    assert stories["second"]["runs"][0]["waited"]["Unschedulable"] >= 3
    assert "Unschedulable" in (await run("explain", "second")).out

    files = {"week.json": saved.out, "queues.yaml": QUEUES, "nodes.yaml": yaml.safe_dump_all(nodes)}
    for name, text in files.items():
        (cluster.directory / name).write_text(text)
    trace, queues, inventory, out = (cluster.directory / each for each in (*files, "out.csv"))
    ran = await reconciler(
        "simulate", trace, "--queues", queues, "--nodes", inventory, "--out", out
    )
    assert ran.code == 0, ran.err
    rows = list(csv.DictReader(out.read_text().splitlines()))
    replayed = {row["id"].partition("/")[2]: float(row["start"]) for row in rows}
    real = {name: parse_time(each["start"]) for name, each in stories.items()}
    assert replayed == pytest.approx(real, abs=2), json.dumps(stories)
    assert rows[1]["nodes"] == "h100"
    assert [each.log().count("job finished") for each in (leader, standby)] == [3, 0]
