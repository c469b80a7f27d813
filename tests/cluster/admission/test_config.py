import json

import pytest

from reconciler.sandbox.errors import SandboxError
from tests.support.chart import start_with_webhooks
from tests.support.manifests import config_map, pod

QUEUES = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: teams
            resources: {guaranteed: {vcore: 10}}
            queues:
              - name: a
                resources: {guaranteed: {vcore: %d}, max: {vcore: %d}}
              - name: b
                resources: {guaranteed: {vcore: 8}}
"""
OVERPROMISED = QUEUES % (8, 8)


async def test_a_bad_config_is_refused_and_a_good_one_takes_effect(cluster):
    async def apply(name, text, *flags, namespace=cluster.scheduler_namespace):
        manifest = config_map(name, {"queues.yaml": text}, namespace=namespace)
        await cluster.plane.kubectl("apply", "-f", "-", *flags, stdin=json.dumps(manifest))

    await cluster.add_nodes(1)
    await start_with_webhooks(cluster)

    for name in ("yunikorn-configs", "yunikorn-defaults"):
        with pytest.raises(SandboxError, match=r"queues.yaml line \d+: root.teams: .*16.*10"):
            await apply(name, OVERPROMISED)
    await apply("unrelated", OVERPROMISED)
    await apply("yunikorn-configs", OVERPROMISED, namespace=cluster.namespace)

    await apply("yunikorn-configs", QUEUES % (2, 2))
    await cluster.until(lambda: cluster.events(reason="ConfigApplied"))
    await cluster.create(pod("fits", cpu=2, queue="root.teams.a"))
    await cluster.until_running("fits")
    await cluster.create(pod("over", queue="root.teams.a"))
    await cluster.until(lambda: "root.teams.a" in cluster.why_pending("over"))

    with pytest.raises(SandboxError, match="ConfigMap yunikorn-configs is invalid"):
        await apply("yunikorn-configs", OVERPROMISED)
    with pytest.raises(SandboxError, match=r"(?s)Warning: .*did you mean 'log.level'"):
        await cluster.plane.kubectl(
            f"--namespace={cluster.scheduler_namespace}",
            *("create", "configmap", "yunikorn-defaults", "--from-literal=log.levl=debug"),
            "--warnings-as-errors",
        )
