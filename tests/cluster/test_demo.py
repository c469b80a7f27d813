import os
import re
import select
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import pytest

from reconciler.kube.connection import connect
from reconciler.kube.kinds import LEASES, NAMESPACES, NODES, PODS
from reconciler.sandbox.objects import name_of, version_of
from reconciler.sandbox.process import Process
from reconciler.sandbox.stage import packaged
from tests.support.manifests import node, pod
from tests.support.sweep import sweep

PATIENCE = 200


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def start_demo(plane, scratch, tmp_path):
    started = []

    def start(*options):
        command = [sys.executable, "-m", "reconciler", "demo", *options]
        environment = {
            "TMPDIR": str(scratch),
            "RECONCILER_SANDBOX_BINARIES": str(plane.binaries),
            "COLUMNS": "120",
        }
        started.append(Process("demo", command, tmp_path / "demo.log", environment))
        return started[-1]

    yield start
    for demo in started:
        demo.kill()


async def until_it_says(demo, text):
    async def said():
        return text in demo.log()

    await demo.until(said, f"as far as {text!r}", PATIENCE)


@contextmanager
def all_children_end(demo, *, at_least):
    threads = Path(f"/proc/{demo.pid}/task").glob("*/children")
    children = [os.pidfd_open(int(pid)) for each in threads for pid in each.read_text().split()]
    try:
        assert len(children) >= at_least
        yield
        ended, _, _ = select.select(children, [], [], 0)
        assert ended == children
    finally:
        for child in children:
            os.close(child)


async def test_the_demo_runs_each_gang_in_its_queue_backfills_and_leaves_nothing(
    start_demo, scratch
):
    demo = start_demo()
    await until_it_says(demo, "placeholders hold their room")
    # etcd, the API server, the controller manager and a replica or two.
    with all_children_end(demo, at_least=4):
        assert await demo.wait(PATIENCE) == 0, demo.log()

    assert re.search(r"webhooks answer:.*gang-reconciler/time-limit", demo.log(), re.DOTALL)
    assert "No example.com/rack has room for the gang" in demo.log()
    assert "When a pod left rack-0, it started there" in demo.log()
    assert re.search(r"`borrower` is Waiting:\s+Preempted for", demo.log())
    assert "and completed with no retry spent" in demo.log()
    assert "All 3 gangs ran" in demo.log()
    assert set(re.findall(r"(\S+) +\W (root\.\w+) +\W (\d) of \3", demo.log())) == {
        ("training", "root.research", "2"),
        ("ray", "root.platform", "4"),
        ("spark-pi", "root.analytics", "5"),
    }
    assert re.findall(r"(\w+) +\W (\d+[hm]) +\W (\d) of", demo.log()) == [
        ("earlier", "1h", "1"),
        ("large", "8h", "0"),
        ("long", "4h", "0"),
        ("short", "10m", "1"),
    ]
    assert re.search(r"all [23] members of `large` started", demo.log())
    assert "kept for the maintenance window firmware" in demo.log()
    assert list(scratch.iterdir()) == []


async def test_a_kept_demo_serves_the_address_it_first_printed_until_ctrl_c(start_demo, scratch):
    demo = start_demo("--keep")
    await until_it_says(demo, "Press Ctrl-C")

    before_the_kill, after_it = re.findall(r"The dashboard is at (\S+)", demo.log())
    assert before_the_kill == after_it
    async with aiohttp.request("GET", before_the_kill) as response:
        assert "<title>gang-reconciler</title>" in await response.text()

    with all_children_end(demo, at_least=5):
        os.kill(demo.pid, signal.SIGINT)
        assert await demo.wait() == 0, demo.log()
    assert list(scratch.iterdir()) == []


@pytest.fixture
async def api(plane):
    """With no stand-in for a kubelet, which would also run the demo's pods."""
    async with connect(plane.kubeconfig) as connection, connection.client() as api:
        await sweep(api)
        yield api
        await sweep(api)


async def names_in(api):
    listed = [await api.get(kind.path()) for kind in (NAMESPACES, NODES, PODS, LEASES)]
    return {name_of(obj) for each in listed for obj in each["items"]}


async def test_in_a_users_cluster_the_demo_keeps_to_its_own_and_removes_it(plane, api, start_demo):
    await api.create(NODES.path(), node("real", cpu=999, memory="9Ti", gpus=99))
    theirs = [pod("bound", node="real"), pod("waiting")]
    theirs = [await api.create(PODS.path("default"), each) for each in theirs]
    before = await names_in(api)

    demo = start_demo("--kubeconfig", plane.kubeconfig, "--yes")
    await until_it_says(demo, "placeholders hold their room")
    [name] = re.findall(r"the namespace (\S+),", demo.log())
    fake = [each for each in (await api.get(NODES.path()))["items"] if name_of(each) != "real"]
    assert [each["spec"]["taints"][0]["value"] for each in fake] == [name] * 4
    placed = {each["spec"].get("nodeName") for each in (await api.get(PODS.path(name)))["items"]}
    assert placed <= set(map(name_of, fake))
    os.kill(demo.pid, signal.SIGINT)
    assert await demo.wait(PATIENCE) == 128 + signal.SIGINT, demo.log()

    assert await names_in(api) == before
    for each in theirs:
        assert version_of(await api.get(PODS.path("default", name_of(each)))) == version_of(each)


async def test_in_a_users_cluster_the_demo_asks_first_and_no_answer_is_no(plane, api, start_demo):
    before = await names_in(api)
    demo = start_demo("--kubeconfig", plane.kubeconfig)
    assert await demo.wait(PATIENCE) == 1
    assert re.search(rf"127.0.0.1:{plane.port}.*will create.*Go ahead\?", demo.log(), re.DOTALL)
    assert await names_in(api) == before


async def test_the_examples_also_run_with_the_default_config(cluster):
    await cluster.add_nodes(4, cpu=64, memory="512Gi", gpus=8)
    await cluster.start_scheduler()
    await cluster.kubectl("apply", "-f", packaged("examples"))

    sizes = {"training": 2, "ray": 4, "spark-pi": 5}
    await cluster.until(
        lambda: {app: len(cluster.bound(app)) for app in sizes} == sizes, timeout=60
    )
