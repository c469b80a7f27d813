"""The invariant checker on a real history, with the test in the scheduler's place."""

from reconciler.kube import kinds
from reconciler.sandbox.objects import name_of, uid_of
from tests.support.cluster import empty_cluster
from tests.support.manifests import pod, pods


async def test_a_real_history_shows_an_over_commit_and_a_strangers_delete(plane, tmp_path):
    async with empty_cluster(plane, tmp_path) as cluster:
        await cluster.add_nodes(1, cpu=1)
        for each in await cluster.create(pod("fits"), pod("extra")):
            records = {"recorded-for": uid_of(each), "queue": "root.a"}
            annotations = {f"gang-reconciler/{key}": value for key, value in records.items()}
            binding = {
                "metadata": {"name": name_of(each), "annotations": annotations},
                "target": {"name": "node-0"},
            }
            path = kinds.PODS.path(cluster.namespace, name_of(each), "binding")
            await cluster.api.create(path, binding)
        await cluster.create(*pods("brief", 3))
        await cluster.delete("brief-0")
        await cluster.kubectl("delete", "pod", "brief-1")
        await plane.kubectl("delete", "pod", "brief-2", f"--namespace={cluster.namespace}")

    over_commit, deletion = cluster.violations()
    assert "extra was bound to node-0, but that takes its cpu to 2 of 1" in over_commit
    assert deletion.startswith(f"I7: {cluster.namespace}/brief-2 ")
    cluster.excuse("I1")
    assert cluster.violations() == [deletion]
