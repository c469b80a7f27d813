"""The real spark-submit, in cluster mode, with a real driver and real executors."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from reconciler.kube import kinds
from reconciler.sandbox.objects import name_of, uid_of
from reconciler.sandbox.process import LOOPBACK, Process
from release.tools import ROOT
from tests.image.host import SPARK, SPARK_HOME
from tests.image.installed import (
    PATIENCE,
    SMALL,
    placeholders_ever,
    runnable,
    running_placeholders,
)
from tests.image.node import API_ADDRESS, GPUS
from tests.image.spark.image import JAVA_OPTIONS
from tests.support import manifests

EXECUTORS = 2
DRIVER = {"cpu": "100m", "memory": "896Mi"}  # Spark adds 384Mi to the 512m that it is asked for
EXECUTOR = DRIVER | {"gpus": GPUS // EXECUTORS}


def spark_submit(cluster, folder):
    """Submit job.py as a gang that takes every GPU. The driver shares the folder with the test."""
    folder.mkdir()
    folder.chmod(0o777)
    shutil.copy(Path(__file__).with_name("spark") / "job.py", folder)
    template = folder / "executor.json"
    template.write_text(json.dumps(manifests.pod("executor", gpus=EXECUTOR["gpus"])))
    groups = [
        manifests.task_group("driver", 1, **DRIVER),
        manifests.task_group("executor", EXECUTORS, **EXECUTOR),
    ]
    settings = {
        "executor.instances": EXECUTORS,
        "scheduler.minRegisteredResourcesRatio": 1,
        "scheduler.maxRegisteredResourcesWaitingTime": f"{PATIENCE}s",
        "ui.enabled": "false",
        "kubernetes.namespace": cluster.namespace,
        "kubernetes.scheduler.name": "yunikorn",
        "kubernetes.container.image": SPARK,
        "kubernetes.authenticate.driver.serviceAccountName": "spark",
        "kubernetes.driver.master": f"https://{API_ADDRESS}",
        "kubernetes.driver.pod.name": "driver",
        f"kubernetes.driver.annotation.{manifests.TASK_GROUPS}": json.dumps(groups),
        "kubernetes.driver.volumes.hostPath.job.options.path": folder,
        "kubernetes.driver.volumes.hostPath.job.mount.path": "/job",
        "kubernetes.executor.podTemplateFile": template,
        "kubernetes.executor.deleteOnTermination": "false",  # so any deletion is the scheduler's
    }
    for role in ("driver", "executor"):
        settings |= {
            f"{role}.memory": "512m",
            f"{role}.memoryOverhead": "384m",
            f"kubernetes.{role}.request.cores": DRIVER["cpu"],
            f"kubernetes.{role}.annotation.{manifests.TASK_GROUP_NAME}": role,
        }
    command = [
        SPARK_HOME / "bin/spark-submit",
        f"--master=k8s://https://{LOOPBACK}:{cluster.plane.port}",
        "--deploy-mode=cluster",
        *(f"--conf=spark.{key}={value}" for key, value in settings.items()),
        "local:///job/job.py",
    ]
    variables = {
        "KUBECONFIG": str(cluster.plane.kubeconfig),
        "JAVA_TOOL_OPTIONS": JAVA_OPTIONS,
        "SPARK_HOME": str(SPARK_HOME),
        "SPARK_LOCAL_IP": LOOPBACK,
    }
    return Process("spark-submit", command, folder / "spark-submit.log", variables)


def bind_order(cluster):
    bound = (
        name_of(pod)
        for kind, _, pod in cluster.history
        if kind == kinds.PODS.name and pod["spec"].get("nodeName")
    )
    return list(dict.fromkeys(bound))


@pytest.mark.timeout(600)
async def test_a_submitted_gang_keeps_its_room_through_a_failover_and_runs_to_its_end(
    cluster, release, tmp_path
):
    async def has_made_the_driver():
        return cluster.exists("driver")

    example = yaml.safe_load_all((ROOT / "examples/spark-driver.yaml").read_text())
    await cluster.create(*(rights for rights in example if rights["kind"] != "Pod"))
    folder = tmp_path / "job"
    submission = spark_submit(cluster, folder)
    try:
        await submission.until(has_made_the_driver, "through", PATIENCE)
        await cluster.until_running("driver", timeout=PATIENCE)
        await cluster.until(lambda: len(running_placeholders(cluster)) == EXECUTORS)
        await cluster.create(runnable(manifests.pod("rival", **SMALL)))
        await cluster.until(lambda: cluster.why_pending("rival"))
        held, made = running_placeholders(cluster), placeholders_ever(cluster)

        old = release.leader()
        await cluster.delete(old)
        await cluster.until(lambda: (new := release.leader()) and uid_of(new) != uid_of(old))
        await release.until_rolled_out()
        assert running_placeholders(cluster) == held
        assert not cluster.pods(group="executor")

        (folder / "go").touch()
        await submission.wait(2 * PATIENCE)
    finally:
        submission.kill()

    # spark-submit exits with 0 however its driver ends.
    await cluster.until(lambda: cluster.phase_of("driver") in ("Succeeded", "Failed"))
    assert cluster.phase_of("driver") == "Succeeded"
    executors = set(map(name_of, cluster.pods(group="executor")))
    assert len(executors) == EXECUTORS
    assert set((folder / "met").read_text().split()) == executors
    assert placeholders_ever(cluster) == made
    await cluster.until_running("rival", timeout=PATIENCE)
    assert bind_order(cluster)[-1] == "rival"
