import pytest

from tests.support.manifests import gang_job, pod

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("gpus", [1, 8], ids=["running", "waiting"])
async def test_a_huge_grace_period_breaks_nobody_elses_page(world, client, gpus):
    world.add_nodes(2, gpus=8)
    world.add(*(pod(f"first-{i}", gpus=5, activeDeadlineSeconds=600) for i in range(2)))
    world.advance(5)
    huge = {"activeDeadlineSeconds": 3600, "terminationGracePeriodSeconds": 10**12}
    world.add(pod("slow", gpus=gpus, **huge))
    world.advance(60)
    world.add(gang_job("large", 2, gpus=8))
    world.advance(60)
    for path in ("applications", "explain/default/large-0", "timeline"):
        assert (await client.get(f"/ws/v1/reconciler/{path}")).status == 200
