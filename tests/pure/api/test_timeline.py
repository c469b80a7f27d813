import pytest

from tests.support.manifests import gang_job, job, pod


def limit(text):
    return {"annotations": {"gang-reconciler/time-limit": text}}


async def test_backfill_ends_before_the_reservation_starts(world, site, get):
    began = world.now
    world.add_nodes(3, gpus=8)
    world.add(gang_job("first", 2, gpus=8, **limit("2h")))
    world.advance(60)
    world.add(gang_job("large", 3, gpus=8, timeout=86400, **limit("1h")))
    world.advance(60)
    world.add(job("short", 2, gpus=2, app=None, **limit("30m")), pod("long", gpus=4, **limit("5h")))
    world.advance(60)

    timeline = await get("/reconciler/timeline")

    (short, first), (large, long) = timeline["running"], timeline["waiting"]
    assert (short["application"]["name"], short["pods"]) == ("short", 2)
    assert short["backfilledBefore"]["application"]["name"] == "large"
    assert (first["awaited"], first["backfilledBefore"]) == (True, None)
    assert first["endsBy"] == pytest.approx(began + 7200 + 30, abs=2)
    assert large["reserved"]
    assert short["endsBy"] < large["expectedStart"] <= first["endsBy"] < large["startsBy"]
    assert long["expectedStart"] >= large["expectedStart"] + 3600


async def test_an_end_or_a_start_that_is_not_known_is_null(world, site, get):
    world.add_nodes(1)
    world.add(pod("web", cpu=8, restartPolicy="Always"))
    world.advance(5)
    world.add(pod("next"))
    world.advance(5)

    timeline = await get("/reconciler/timeline?queue=root.default")

    (web,), (waiting,) = timeline["running"], timeline["waiting"]
    assert (web["expectedEnd"], web["endsBy"], waiting["expectedStart"]) == (None, None, None)
    assert "would not fit" in waiting["startUnknown"]
    assert (await get("/reconciler/timeline?queue=root.def"))["waitingCount"] == 0
