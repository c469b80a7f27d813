from reconciler.kube.kinds import Kind
from tests.cluster.api.helpers import OURS, PARTITION, call, run_explain
from tests.support.manifests import manifest, pod

ACCOUNTS = Kind("v1", "ServiceAccount", "serviceaccounts")
RBAC = "rbac.authorization.k8s.io/v1"


async def token_for(cluster, name, *paths):
    await cluster.create(manifest("v1", "ServiceAccount", name))
    if paths:
        role = f"{cluster.namespace}-{name}"
        subject = {"kind": "ServiceAccount", "name": name, "namespace": cluster.namespace}
        reference = {"kind": "ClusterRole", "name": role}
        await cluster.create(
            manifest(
                RBAC, "ClusterRole", role, rules=[{"nonResourceURLs": paths, "verbs": ["get"]}]
            ),
            manifest(RBAC, "ClusterRoleBinding", role, subjects=[subject], roleRef=reference),
        )
    path = ACCOUNTS.path(cluster.namespace, name, "token")
    return (await cluster.api.create(path, {"spec": {}}))["status"]["token"]


async def test_a_token_can_be_needed_for_all_but_the_probes_and_static_files(cluster):
    viewer = await token_for(cluster, "viewer", "/ws/v1")
    scraper = await token_for(cluster, "scraper", "/metrics")
    stranger = await token_for(cluster, "stranger")
    await cluster.create(pod("waiting"))
    closed = {"require_token": True, "metrics_require_token": True, "wait": False}
    leader = await cluster.start_scheduler(**closed)
    await cluster.until(lambda: cluster.why_pending("waiting"), timeout=60)
    standby = await cluster.start_scheduler(**closed)
    await standby.until_ready()

    async def status(path, token=None, replica=leader, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return (await call(replica, path, headers=headers, **options)).status

    for path in ("/healthz", "/readyz", "/"):
        assert await status(path) == 200
    for path in ("/metrics", "/ws/v1/metrics", f"{PARTITION}/queues", "/debug/fullstatedump"):
        assert await status(path) == 401
        assert await status(path, "mistyped") == 401
        assert await status(path, stranger) == 403
        right, wrong = (scraper, viewer) if "metrics" in path else (viewer, scraper)
        assert (await status(path, right), await status(path, wrong)) == (200, 403)
    assert await status("/ws/v1/validate-conf", method="POST", data="") == 401

    explain = f"{OURS}/explain/{cluster.namespace}/waiting"
    assert await status(explain, replica=standby) == 401
    assert await status(explain, viewer, replica=standby) == 200

    async def requests_made():
        page = await call(standby, "/metrics", headers={"X-Reconciler-Token": scraper})
        return [line for line in page.text.splitlines() if 'verb="create"' in line]

    before = await requests_made()
    assert await status(explain, viewer, replica=standby) == 200
    assert await requests_made() == before != []

    asking = "waiting", "-n", cluster.namespace, "--url", standby.url
    code, text = await run_explain(*asking, kubeconfig=cluster.directory / "none")
    assert (code, "--token" in text) == (1, True), text
    code, text = await run_explain(
        *asking, "--token", viewer, kubeconfig=cluster.directory / "none"
    )
    assert (code, "is waiting (Unschedulable)" in text) == (0, True), text
