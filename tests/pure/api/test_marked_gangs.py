"""The API on gangs that have no annotation to read a declaration from."""

from tests.support import operators as op
from tests.support.manifests import job, pod


async def test_a_gang_is_explained_with_or_without_its_group(site, world, get, client):
    world.add_nodes(1, cpu=1)
    world.add(job("g", 2, annotations=op.GANG), pod("orphan", **op.in_volcano("missing")))
    world.advance(10)
    assert "1 of 2 slots" in str(await get("/reconciler/explain/default/g-0"))
    assert "does not exist" in str(await get("/reconciler/explain/default/orphan"))
    assert "reconciler_gangs_below_minimum 0" in await (await client.get("/metrics")).text()
