"""The accounts, as the API and the metrics give them."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.manifests import GPU, pod
from tests.support.queues import queue, queues_yaml, submitted_by

H100 = f"{GPU}@H100"


@pytest.fixture(autouse=True)
def _at_work(world, site):
    site.replica.accounts = world.engine.replica.accounts
    root = {"properties": {"fairshare.half-life": "1h"}}
    world.configure(queues_yaml(queue("a"), queue("b", max={H100: 4}), root=root))
    world.add_nodes(1, gpus=2, labels={"nvidia.com/gpu.product": "H100"})
    world.add_nodes(1, gpus=3)
    world.add(pod("x", gpus=3, queue="a", annotations=submitted_by("ana")))
    world.add(pod("y", gpus=2, queue="a", annotations=submitted_by("ana")))
    world.advance(100)


async def test_rows_do_not_overlap_and_reach_the_present(get):
    reply = await get("/reconciler/usage?since=2027-01-15")
    rows = {
        (each["queue"], each["user"], each["model"]): each["seconds"] for each in reply["items"]
    }
    assert rows == {
        ("root.a", "ana", None): {"cpu": 200_000, "pods": 200, GPU: 300},
        ("root.a", "ana", "H100"): {GPU: 200},
    }
    assert (reply["keptSince"], reply["accelerators"]) == ("2027-01-15", [GPU])
    assert (await get("/reconciler/usage?since=2027-01-16"))["items"] == []
    assert "a day such as" in (await get("/reconciler/usage?since=7d", status=400))["message"]


async def test_counters_have_what_is_stored_and_gauges_the_standings(world, client):
    families = text_string_to_metric_families(await (await client.get("/metrics")).text())
    samples = [sample for family in families for sample in family.samples]

    def values(name, by, **labels):
        named = (each for each in samples if each.name == name)
        return {s.labels[by]: s.value for s in named if labels.items() <= s.labels.items()}

    stored = world.engine.replica.accounts.through - (world.now - 100)
    assert 70 <= stored < 100
    used = values("reconciler_usage_resource_seconds_total", "model", resource=GPU, user="ana")
    assert used == pytest.approx({"": 3 * stored, "H100": 2 * stored})
    assert values("reconciler_fair_share", "queue") == {"root.a": 1, "root.b": 0}
    assert values("reconciler_fair_share_target", "queue") == {"root.a": 0.5, "root.b": 0.5}
    allocated = values("yunikorn_queue_resource", "queue", resource=H100, state="allocated")
    assert allocated == {"root.b": 0}


async def test_yunikorns_routes_name_no_model_that_the_config_does_not(client):
    for path in ("partitions", "partition/default/queue/root.a", "partition/default/usage/users"):
        text = await (await client.get(f"/ws/v1/{path}")).text()
        assert GPU in text
        assert H100 not in text
