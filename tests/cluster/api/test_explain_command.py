import json

import yaml

from tests.cluster.api.helpers import run_explain
from tests.support.manifests import gang_job, manifest


async def test_explain_finds_the_leader_through_the_kubeconfig(cluster):
    await cluster.add_nodes(3, gpus=8)
    await cluster.start_scheduler()
    await cluster.create(gang_job("training", 4, gpus=8))
    await cluster.until(
        lambda: sum("not fit" in cluster.why_pending(p) for p in cluster.pods()) == 4
    )
    name = cluster.pods("training")[0]["metadata"]["name"]
    settings = yaml.safe_load(cluster.plane.kubeconfig.read_text())
    settings["contexts"][0]["context"]["namespace"] = cluster.namespace
    kubeconfig = cluster.directory / "user.kubeconfig"
    kubeconfig.write_text(json.dumps(settings))

    code, text = await run_explain(f"pod/{name}", "-o", "json", kubeconfig=kubeconfig)
    assert code == 0, text
    assert json.loads(text)["slots"] == {"total": 4, "owed": 4, "placed": 0, "fitting": 3}

    for subject in (["job/training", "-n", cluster.namespace], ["app", "training"], ["training"]):
        code, text = await run_explain(*subject, kubeconfig=kubeconfig)
        assert (code, "4 waiting, 0 bound, 0 ended" in text) == (0, True), text
        assert "4 of 4 owed" in text

    assert await run_explain("typo", kubeconfig=kubeconfig) == (
        1,
        f"error: There is no pod typo in namespace {cluster.namespace}, "
        "nor a job of that name for this scheduler\n",
    )


async def test_explain_asks_a_leader_in_a_pod_through_the_api_servers_proxy(cluster):
    # The sandbox's pods have no address, so the API server's refusal is as far as this can go.
    held = {"holderIdentity": "scheduler-abc_1a2b3c4d@127.0.0.1:9080"}
    await cluster.create(manifest("coordination.k8s.io/v1", "Lease", "batch", spec=held))
    asking = "any", "--scheduler-name", "batch", "--scheduler-namespace", cluster.namespace

    code, text = await run_explain(*asking, kubeconfig=cluster.plane.kubeconfig)

    assert code == 1
    assert 'cannot pass the question on to the scheduler: pods "scheduler-abc" not found' in text
