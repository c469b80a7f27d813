"""Pods as operators and their webhooks leave them, and pods at the API server's limits."""

import base64
import json
import ssl

import pytest
from aiohttp import web

from reconciler.kube.errors import Refused
from reconciler.sandbox.objects import annotations_of
from reconciler.sandbox.process import LOOPBACK, free_port
from reconciler.web.server import listening
from tests.support import chart
from tests.support.manifests import POLICY, gang, job, manifest, node, pod, task_group

UNNAMED = {"schedulerName": "default-scheduler"}


@pytest.fixture
async def operators_webhook(cluster):
    """Like spark-operator's, it names our scheduler, and its own name sorts after ours."""

    async def answer(request):
        review = await request.json()
        patch = json.dumps([{"op": "add", "path": "/spec/schedulerName", "value": "yunikorn"}])
        response = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = base64.b64encode(patch.encode()).decode()
        return web.json_response(review | {"response": response})

    app, port, plane = web.Application(), free_port(), cluster.plane
    app.router.add_post("/", answer)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(plane.cert_file, plane.key_file)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    hook = {
        "name": "webhook.sparkoperator.k8s.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": [rule | {"operations": ["CREATE"]}],
        "clientConfig": {
            "url": f"https://{LOOPBACK}:{port}/",
            "caBundle": base64.b64encode(plane.ca_file.read_bytes()).decode(),
        },
    }
    kind = "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"
    async with listening(app, LOOPBACK, port, tls):
        await cluster.create(manifest(*kind, "spark-operator-webhook", webhooks=[hook]))
        yield


async def test_a_pod_that_a_later_webhook_sends_here_runs_without_routing(
    cluster, operators_webhook
):
    port = free_port()
    values = chart.on_loopback(port) | {"routing": False}
    rendered = await chart.render(
        cluster.plane, namespace=cluster.scheduler_namespace, webhooks=values
    )
    folder = chart.mount(rendered["Secret", f"{chart.NAME}-tls"], cluster.directory / "tls")
    await cluster.create(*(each for (kind, _), each in rendered.items() if "Webhook" in kind))
    await cluster.add_nodes(1)
    await cluster.start_scheduler(webhook_port=port, webhook_cert_dir=folder)
    await chart.until_webhooks_answer(cluster)

    driver = await cluster.create(pod("driver", **UNNAMED))
    assert chart.user_of(driver) == "admin"
    await cluster.until_running("driver")


async def test_a_ray_job_with_no_id_is_one_gang(cluster):
    groups = [task_group(name, 1) for name in ("headgroup", "workers", "submittergroup")]
    await cluster.add_nodes(1, cpu=3)
    await chart.start_with_webhooks(cluster)
    for name, group in (("head", "headgroup"), ("worker", "workers")):
        labels = {"ray.io/cluster": "train-x7k2p"}
        await cluster.create(pod(name, labels=labels, annotations=gang(*groups, member_of=group)))
    await cluster.until_running("head", "worker")

    await cluster.create(
        job("train", 1, app=None, annotations=gang(*groups, member_of="submittergroup"))
    )
    await cluster.until(lambda: len(cluster.running()) == 3 and not cluster.placeholders())


async def test_a_driver_with_a_misspelt_parameter_runs_and_is_told_the_right_key(cluster):
    await cluster.add_nodes(1)
    await chart.start_with_webhooks(cluster)
    marks = gang(task_group("driver", 1), task_group("executors", 2))
    await cluster.create(
        pod("driver", app="etl", annotations=marks | {POLICY: "placeholderTimeoutSeconds=30"})
    )
    await cluster.until_running("driver")
    assert len(cluster.placeholders()) == 2
    await cluster.until(lambda: "'placeholderTimeoutInSeconds'?" in str(cluster.events("driver")))


async def test_a_pod_with_all_the_annotations_that_fit_can_still_be_updated(cluster):
    await cluster.add_nodes(1)
    await chart.start_with_webhooks(cluster)
    many = {f"{number:x}": "" for number in range(24_000)}  # with managedFields, 96,000 values
    await cluster.create(pod("wordy", annotations=many))
    await cluster.until_running("wordy")

    noted = await cluster.patch("wordy", {"metadata": {"annotations": {"note": "x"}}})
    assert annotations_of(noted)["note"] == "x"
    with pytest.raises(Refused, match="cannot be added"):
        await cluster.patch("wordy", {"metadata": {"annotations": {"gang-reconciler/queue": "x"}}})


async def test_a_pod_that_asks_for_an_absurd_amount_says_why_it_waits(cluster):
    quota = manifest("v1", "ResourceQuota", "q", spec={"hard": {"requests.storage": "1e1002"}})
    await cluster.create(node("vast", cpu="1e1002", memory="1e1002"), quota)
    await cluster.start_scheduler()
    await cluster.create(pod("absurd", cpu="1e1002"), pod("modest"))

    await cluster.until_running("modest")
    await cluster.until(lambda: "cpu" in cluster.why_pending("absurd"))
