import json
from functools import partial

import anyio
import yaml
from anyio.streams.buffered import BufferedByteReceiveStream

from reconciler.kube.kinds import Kind
from tests.support.commands import RECONCILER, environment, reconciler
from tests.support.manifests import config_map, gang_job, manifest, pod

MODEL = "nvidia.com/gpu.product"
ACCOUNTS = Kind("v1", "ServiceAccount", "serviceaccounts")
QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: ml
            resources: {guaranteed: {nvidia.com/gpu: 8}, max: {nvidia.com/gpu: 16}}
"""


def with_context(cluster, name):
    """A kubeconfig whose current context leads nowhere."""
    settings = yaml.safe_load(cluster.plane.kubeconfig.read_text())
    context = settings["contexts"][0]["context"] | {"namespace": cluster.namespace}
    settings |= {"contexts": [{"name": name, "context": context}], "current-context": "gone"}
    (cluster.directory / "user.kubeconfig").write_text(json.dumps(settings))
    return cluster.directory / "user.kubeconfig"


async def test_jobs_queues_and_nodes_show_what_runs_and_what_waits(cluster):
    home = cluster.scheduler_namespace
    await cluster.create(config_map("yunikorn-configs", {"queues.yaml": QUEUES}, namespace=home))
    await cluster.add_nodes(3, gpus=8, labels={MODEL: "H100"})
    await cluster.add_nodes(1, gpus=4, labels={MODEL: "A10"}, unschedulable=True)
    await cluster.start_scheduler()
    await cluster.create(gang_job("train", 2, gpus=8, queue="root.ml"))
    await cluster.until(lambda: len(cluster.running("train")) == 2)
    await cluster.create(pod("tune", gpus=2, queue="root.ml"))
    await cluster.until(lambda: cluster.why_pending("tune"))

    def run(*arguments):
        return reconciler(*arguments, "--context", "lab", kubeconfig=with_context(cluster, "lab"))

    columns = "NAME", "QUEUE", "PODS", "SIZE", "STATE", "PLACE", "REASON"
    assert [[row[name] for name in columns] for row in (await run("jobs")).rows] == [
        ["train", "root.ml", "2/2", "gpu=16", "Running", "-", "-"],
        ["tune", "root.ml", "0/1", "gpu=2", "Waiting", "1", "OverQuota"],
    ]
    elsewhere = await run("jobs", "-n", home)
    assert (elsewhere.code, elsewhere.out, "-A lists" in elsewhere.err) == (0, "", True)
    everywhere = yaml.safe_load((await run("jobs", "-A", "-n", home, "-o", "yaml")).out)
    assert [job["kind"] for job in everywhere["items"]] == ["Job", "Pod"]

    assert (await run("queues")).rows[1] == {
        "NAME": "root.ml",
        "USED": "gpu=16",
        "GUARANTEED": "gpu=8",
        "MAX": "gpu=16",
        "PENDING": "gpu=2",
        "RUNNING": "1",
        "WAITING": "1",
        "LIMITED-BY": "Not enough nvidia.com/gpu quota for queue root.ml",
    }

    columns = MODEL, "NODES", "TOTAL", "USED", "FREE", "UNUSABLE", "LARGEST-GANG"
    assert [[row[name] for name in columns] for row in (await run("nodes")).rows] == [
        ["A10", "1", "4", "0", "0", "4", "-"],
        ["H100", "3", "24", "16", "8", "0", "1x8"],
    ]


async def test_a_watch_prints_what_changes_and_outlasts_a_failover(cluster):
    leader = await cluster.start_scheduler(lease_seconds=3)
    await cluster.create(pod("late"))
    await cluster.until(lambda: cluster.why_pending("late"))
    command = [*RECONCILER, "jobs", "--watch", "--no-headers", "-n", cluster.namespace]
    command += ["--scheduler-namespace", cluster.scheduler_namespace]

    async with await anyio.open_process(
        command, env=environment(cluster.plane.kubeconfig)
    ) as watch:
        out, err = map(BufferedByteReceiveStream, (watch.stdout, watch.stderr))
        try:
            with anyio.fail_after(90):
                assert b"Waiting" in await out.receive_until(b"\n", 1000)
                leader.kill()
                await cluster.start_scheduler(lease_seconds=3, wait=False)
                assert b"Still trying" in await err.receive_until(b"\n", 1000)
                await cluster.add_nodes(1)
                await out.receive_until(b"Running", 10_000)
                await cluster.finish("late")
                await out.receive_until(b"Completed", 10_000)
        finally:
            watch.kill()


async def test_with_no_scheduler_or_no_permission_a_command_says_what_to_do(cluster):
    await cluster.create(manifest("v1", "ServiceAccount", "stranger"))
    path = ACCOUNTS.path(cluster.namespace, "stranger", "token")
    token = (await cluster.api.create(path, {"spec": {}}))["status"]["token"]
    stranger = cluster.plane.write_kubeconfig(cluster.directory / "stranger", token=token)
    as_admin = partial(reconciler, kubeconfig=cluster.plane.kubeconfig)

    nobody = await as_admin("queues", "--scheduler-name", "absent")
    assert (nobody.code, "No scheduler holds a Lease named absent" in nobody.err) == (1, True)

    replica = await cluster.start_scheduler()
    home = "--scheduler-namespace", cluster.scheduler_namespace
    refused = await reconciler("nodes", *home, kubeconfig=stranger)
    assert (refused.code, "viewer Role" in refused.err) == (1, True), refused.err

    (queues := cluster.directory / "queues.yaml").write_text(QUEUES)
    trying = "what-if", "--queues", queues, "--url", replica.url
    refused = await reconciler(*trying, kubeconfig=stranger)
    assert (refused.code, "Ask for `list` on pods" in refused.err) == (1, True), refused.err
