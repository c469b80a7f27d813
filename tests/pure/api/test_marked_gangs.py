"""The API on gangs that have no annotation to read a declaration from."""

from reconciler.sandbox.objects import uid_of
from tests.support import operators as op
from tests.support.manifests import job, pod


async def test_a_gang_is_explained_with_or_without_its_group(site, world, get, client):
    world.add_nodes(1, cpu=1)
    world.add(job("g", 2, annotations=op.GANG), pod("orphan", **op.in_volcano("missing")))
    world.advance(10)
    assert "1 of 2 slots" in str(await get("/reconciler/explain/default/g-0"))
    assert "does not exist" in str(await get("/reconciler/explain/default/orphan"))
    assert "reconciler_gangs_below_minimum 0" in await (await client.get("/metrics")).text()


async def test_a_replica_with_no_leader_shows_the_same_slots(site, world, get):
    world.add_nodes(5, cpu=1)
    world.add(mpi := op.mpi_job("mpi", 2))
    owner = "MPIJob", "mpi", uid_of(world.store.current(mpi))
    world.add(*(op.owned_by(op.mpi_pod("mpi", "worker", n), *owner) for n in (0, 1)))
    world.add(job("wide", 6, annotations=op.GANG))
    world.advance(10)

    async def slots():
        listed = (await get("/reconciler/applications"))["items"]
        found = [await get(f"/reconciler/applications/default/{each['id']}") for each in listed]
        return {each["name"]: each["groups"] for each in found}

    led = await slots()
    site.replica.leading = None

    assert [each["counts"]["waiting"] for each in led["wide"]] == [6]
    assert [each["counts"]["placeholder"] for each in led["mpi"]] == [1, 0]
    assert await slots() == led
