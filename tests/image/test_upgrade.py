"""From the last release and back, and then away."""

import anyio

from reconciler.kube import kinds
from reconciler.sandbox.objects import name_of, uid_of
from release.tools import export
from tests.image.installed import (
    NAMESPACE,
    SMALL,
    Installed,
    driver,
    executors,
    placeholders_ever,
    runnable,
    running_placeholders,
)
from tests.support.chart import NAME, user_of
from tests.support.manifests import gang_job, pod
from tests.upgrade.released import COMMIT


def tags(release):
    return {each["spec"]["containers"][0]["image"].split(":")[1] for each in release.replicas()}


async def keep_submitting(cluster):
    """Fails if the webhooks refuse a pod for want of a replica."""
    while True:
        with anyio.CancelScope(shield=True):  # 0.1.0 logs an error if its caller hangs up
            await cluster.api.create(kinds.PODS.path(cluster.namespace), pod("probe"), dry_run=True)
        await anyio.sleep(0.2)


async def test_gangs_in_flight_outlast_a_rolling_upgrade_and_its_rollback(cluster, tmp_path):
    release = Installed(cluster)
    await release.uninstall()
    await release.deploy(export(COMMIT, tmp_path / "previous") / "helm", "previous")
    await release.until_serving()
    await cluster.create(driver("spark", members=3), runnable(gang_job("first", 3, **SMALL)))
    await cluster.until(lambda: len(cluster.running("first")) == 3)
    await cluster.until(lambda: len(running_placeholders(cluster)) == 2)
    await cluster.create(runnable(gang_job("waiting", 3, **SMALL)))
    await cluster.until(lambda: any(map(cluster.why_pending, cluster.pods("waiting"))))
    held, started = running_placeholders(cluster), set(map(uid_of, cluster.bound("first")))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_submitting, cluster)
        await release.deploy()
        tasks.cancel_scope.cancel()
    assert tags(release) == {"current"}
    assert running_placeholders(cluster) == held
    assert set(map(uid_of, cluster.running("first"))) == started
    assert not cluster.bound("waiting")
    await cluster.create(*executors("spark", 1, "early"))
    await cluster.until(lambda: len(cluster.running("spark")) == 2)
    await cluster.kubectl("delete", "job", "first")
    await cluster.until(lambda: len(cluster.running("waiting")) == 3)
    await cluster.create(driver("newer", members=2))
    await cluster.until_running("newer")
    await cluster.until(lambda: len(running_placeholders(cluster)) == 2)
    held, made = running_placeholders(cluster), placeholders_ever(cluster)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_submitting, cluster)
        await release.helm("rollback", NAME)
        await release.until_rolled_out()
        tasks.cancel_scope.cancel()
    assert tags(release) == {"previous"}
    assert running_placeholders(cluster) == held
    await cluster.create(*executors("spark", 1, "late"), *executors("newer", 1))
    sizes = {"spark": 3, "waiting": 3, "newer": 2}
    await cluster.until(lambda: {app: len(cluster.running(app)) for app in sizes} == sizes)
    assert placeholders_ever(cluster) == made


async def test_the_uninstall_hook_removes_placeholders_and_leaves_running_pods(cluster, release):
    def stored():
        objects = cluster.all(kinds.LEASES) + cluster.all(kinds.CONFIG_MAPS)
        return {name_of(each) for each in objects if name_of(each).startswith("yunikorn")}

    await cluster.create(driver("spark", members=3))
    await cluster.until_running("spark")
    await cluster.until(lambda: len(running_placeholders(cluster)) == 2)
    assert "yunikorn" in stored()

    await release.uninstall()
    await cluster.until(lambda: not cluster.placeholders() and not stored())
    assert cluster.phase_of("spark") == "Running"
    assert user_of(await cluster.create(pod("no-webhook-is-left"))) is None
    kept = "clusterroles,clusterrolebindings,priorityclasses,all,secrets,serviceaccounts,roles"

    async def nothing_is_left():
        return NAME not in await cluster.plane.kubectl("-n", NAMESPACE, "get", kept, "-oname")

    await cluster.until(nothing_is_left)
