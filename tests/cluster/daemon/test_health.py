"""A loop that dies, and a second scheduler under our name, are both loud."""

import aiohttp

from tests.support.manifests import pod

BREAK_THE_BINDER = """
from reconciler.controllers.binding import BindingController

def broken(self, now):
    if self.work_queue:
        raise RuntimeError("a bug")

BindingController.next_key = broken  # a fault in `reconcile` would stay with its key
"""


async def test_a_dead_loop_fails_the_probe_and_hands_the_lease_over(cluster, tmp_path, monkeypatch):
    cluster.expects_traceback = True
    await cluster.add_nodes(1)
    (tmp_path / "sitecustomize.py").write_text(BREAK_THE_BINDER)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        broken = await cluster.start_scheduler()
    await cluster.start_scheduler()
    await cluster.create(pod("p"))
    await cluster.until_running("p")

    await cluster.until(lambda: '"loop died"' in broken.log())
    async with aiohttp.request("GET", f"{broken.url}/healthz") as reply:
        assert (reply.status, await reply.text()) == (500, "the binding loop has died\n")
    assert "RuntimeError: a bug" in broken.log()


async def test_a_bind_by_someone_else_under_our_name_raises_an_alert(cluster):
    await cluster.add_nodes(1)
    scheduler = await cluster.start_scheduler()
    await cluster.create(pod("p", nodeSelector={"no": "such"}))
    cluster.expects_kubelet_rejection = True
    await cluster.until(lambda: cluster.why_pending("p"))
    binding = {"metadata": {"name": "p"}, "target": {"name": "node-0"}}
    await cluster.api.create(f"/api/v1/namespaces/{cluster.namespace}/pods/p/binding", binding)
    await cluster.until(lambda: cluster.events("p", reason="ForeignBind"))
    assert await scheduler.metric("reconciler_foreign_binds_total") == 1


async def test_two_instances_own_separate_node_pools(cluster):
    (cpu_node,) = await cluster.add_nodes(1, labels={"pool": "cpu"})
    (gpu_node,) = await cluster.add_nodes(1, labels={"pool": "gpu"})
    await cluster.start_scheduler(node_selector="pool=cpu")
    second = await cluster.start_scheduler(
        node_selector="pool=gpu", scheduler_name="gpu", config_prefix="gpu"
    )
    await second.until_leader()
    await cluster.create(pod("a", cpu=5), pod("b", cpu=5), pod("c", cpu=5, schedulerName="gpu"))
    await cluster.until_running("a", "c")
    assert (cluster.node_of("a"), cluster.node_of("c")) == (cpu_node, gpu_node)
    assert "0/1 nodes fit" in await cluster.until(lambda: cluster.why_pending("b"))
