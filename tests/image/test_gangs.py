"""Gangs in real containers."""

from reconciler.sandbox.objects import uid_of
from tests.image.installed import driver, executors, placeholders_ever, running_placeholders
from tests.image.node import GPUS


async def test_members_take_placeholders_places_on_a_full_node_after_the_leader_is_deleted(
    cluster, release
):
    await cluster.create(driver("spark", members=GPUS))
    await cluster.until(lambda: len(running_placeholders(cluster)) == GPUS - 1)
    await cluster.until_running("spark")
    held, made, old = running_placeholders(cluster), placeholders_ever(cluster), release.leader()

    await cluster.delete(old)
    await cluster.until(lambda: (new := release.leader()) and uid_of(new) != uid_of(old))
    await release.until_rolled_out()
    assert running_placeholders(cluster) == held

    await cluster.create(*executors("spark", GPUS - 1))
    await cluster.until(lambda: len(cluster.running("spark")) == GPUS)
    assert placeholders_ever(cluster) == made
