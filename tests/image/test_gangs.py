"""Gangs and time limits, in real containers."""

from reconciler.model.keys import TIME_LIMIT
from reconciler.sandbox.objects import uid_of
from tests.image.installed import (
    PATIENCE,
    SMALL,
    driver,
    executors,
    placeholders_ever,
    runnable,
    running_placeholders,
)
from tests.image.node import GPUS
from tests.support.manifests import pod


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


async def test_the_kubelet_ends_a_pod_at_its_time_limit_and_the_next_gets_its_room(
    cluster, release
):
    whole_node = SMALL | {"gpus": GPUS}
    await cluster.create(runnable(pod("limited", annotations={TIME_LIMIT: "10s"}, **whole_node)))
    await cluster.until_running("limited")
    await cluster.create(runnable(pod("next", **whole_node)))

    await cluster.until_running("next", timeout=PATIENCE)
    limited = cluster.pod("limited")
    # The limit counts from the bind, and the kubelet's deadline from the pod's start.
    assert limited["spec"]["activeDeadlineSeconds"] <= 10
    assert (limited["status"]["phase"], limited["status"]["reason"]) == (
        "Failed",
        "DeadlineExceeded",
    )
