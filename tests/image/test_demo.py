"""`reconciler demo --kubeconfig`, beside a real node and with every controller on, as in kind."""

import os
import signal
import sys
from datetime import datetime

from reconciler.kube import kinds
from reconciler.sandbox.objects import name_of
from reconciler.sandbox.process import Process
from tests.image.node import NODE, NODE_GRACE_SECONDS


async def test_the_demo_runs_on_fake_nodes_that_stay_ready_and_then_go(cluster, release, tmp_path):
    def fake_nodes_outlived_their_grace():
        return any(
            (datetime.fromisoformat(renewed) - created).total_seconds() > NODE_GRACE_SECONDS + 10
            for lease in cluster.all(kinds.LEASES)
            if lease["metadata"]["namespace"] == "kube-node-lease" and name_of(lease) != NODE
            for created in [datetime.fromisoformat(lease["metadata"]["creationTimestamp"])]
            if (renewed := lease["spec"].get("renewTime"))
        )

    async def stays_up():
        return "Press Ctrl-C" in demo.log()

    cluster.excuse("I7")  # the checker does not know the name of the demo's scheduler
    options = ["--kubeconfig", cluster.plane.kubeconfig, "--yes", "--keep"]
    demo = Process("demo", [sys.executable, "-m", "reconciler", "demo", *options], tmp_path / "log")
    try:
        await demo.until(stays_up, "through", 180)
        await cluster.until(fake_nodes_outlived_their_grace)
        fake = [each for each in cluster.all(kinds.NODES) if name_of(each) != NODE]
        assert [len(each["spec"]["taints"]) for each in fake] == [1] * 4
        os.kill(demo.pid, signal.SIGINT)
        assert await demo.wait(90) == 0, demo.log()
    finally:
        demo.kill()

    assert "All 3 gangs ran" in demo.log()
    await cluster.until(lambda: list(map(name_of, cluster.all(kinds.NODES))) == [NODE])
    assert not [each for each in cluster.all(kinds.NAMESPACES) if "demo" in name_of(each)]
