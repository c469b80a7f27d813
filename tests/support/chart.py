"""The Helm chart, rendered or installed, with its webhooks pointed at a replica on loopback."""

import base64
import json
import sys

import anyio
import yaml

from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import CONFIG_MAPS, PODS
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.process import LOOPBACK, free_port, isolated_environment
from tests.support import manifests
from tests.support.chart_values import CHART

NAME = "gang-reconciler"
USER_INFO = "yunikorn.apache.org/user.info"


async def helm(plane, *arguments, values=None):
    home = str(plane.directory / "helm")
    environment = dict.fromkeys(("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"), home)
    result = await anyio.run_process(
        [plane.binaries / "helm", *arguments, *(() if values is None else ("--values", "-"))],
        input=json.dumps(values).encode(),
        env=isolated_environment() | environment | {"KUBECONFIG": str(plane.kubeconfig)},
        check=False,
    )
    if result.returncode:
        raise SandboxError(f"helm failed: {result.stderr.decode().strip()}")
    return result.stdout.decode()


async def render(plane, *arguments, namespace="scheduling", **values):
    text = await helm(plane, "template", NAME, CHART, "-n", namespace, *arguments, values=values)
    return objects_in(text)


async def command(cluster, *arguments, token=None, **variables):
    """Run `reconciler`. Returns its exit code and all that it printed."""
    kubeconfig = cluster.plane.write_kubeconfig(cluster.directory / "command", token=token)
    result = await anyio.run_process(
        [sys.executable, "-m", "reconciler", *arguments],
        env=isolated_environment() | variables | {"KUBECONFIG": str(kubeconfig)},
        check=False,
    )
    return result.returncode, (result.stdout + result.stderr).decode()


def objects_in(text):
    """By kind and name."""
    found = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


def on_loopback(port):
    """Values under which the API server calls a replica of the test, not a Service."""
    return {"url": f"https://{LOOPBACK}:{port}"}


def mount(secret, folder):
    folder.mkdir(exist_ok=True)
    for name, content in secret["data"].items():
        (folder / name).write_bytes(base64.b64decode(content))
    return folder


async def start_with_webhooks(cluster, **settings):
    """Start a replica, register the chart's webhooks for it, and wait until they are called."""
    port = free_port()
    rendered = await render(
        cluster.plane, namespace=cluster.scheduler_namespace, webhooks=on_loopback(port)
    )
    folder = mount(rendered["Secret", f"{NAME}-tls"], cluster.directory / "tls")
    await cluster.create(
        *(rendered[f"{kind}WebhookConfiguration", NAME] for kind in ("Mutating", "Validating"))
    )
    replica = await cluster.start_scheduler(webhook_port=port, webhook_cert_dir=folder, **settings)
    await until_webhooks_answer(cluster)
    return replica


async def until_webhooks_answer(cluster):
    bad_config = manifests.config_map("yunikorn-configs", {"queues.yaml": "["})

    async def answer():
        try:
            path = PODS.path(cluster.namespace)
            probe = await cluster.api.create(path, manifests.pod("probe"), dry_run=True)
            path = CONFIG_MAPS.path(cluster.scheduler_namespace)
            await cluster.api.create(path, bad_config, dry_run=True)
        except ApiError as error:
            return "is invalid:" in str(error) and user_of(probe)
        return False

    await cluster.until(answer)


def user_of(template):
    return json.loads(template["metadata"].get("annotations", {}).get(USER_INFO, "{}")).get("user")


def workload(kind, name, **pod_fields):
    """A Job, CronJob, Deployment or StatefulSet of two pods."""
    job = manifests.job(name, 2, **pod_fields)
    if kind == "Job":
        return job
    if kind == "CronJob":
        spec = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": job["spec"]}}
        return manifests.manifest("batch/v1", kind, name, spec=spec)
    labels = {"workload": name}
    template = manifests.pod_template(labels=labels, restartPolicy="Always", **pod_fields)
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    return manifests.manifest("apps/v1", kind, name, spec=spec)
