import pytest

from reconciler.sandbox.process import LOOPBACK, free_port
from tests.support.chart import NAME, helm, mount, objects_in, on_loopback, until_webhooks_answer
from tests.support.chart_values import CHART


class Release:
    """The chart on the sandbox. No container runs there, so a test starts the replica itself."""

    def __init__(self, cluster):
        self._cluster, self.namespace = cluster, cluster.scheduler_namespace
        self._webhook_port = free_port()

    async def helm(self, *arguments, values=None):
        return await helm(self._cluster.plane, *arguments, "-n", self.namespace, values=values)

    async def deploy(self, verb="install", *, settings=None, **values):
        listening = {"bindAddress": LOOPBACK, "httpPort": free_port()}
        values["settings"] = listening | {"webhookPort": self._webhook_port} | (settings or {})
        values["webhooks"] = on_loopback(self._webhook_port)
        await self.helm(verb, NAME, CHART, values=values)
        self.objects = objects_in(await self.helm("get", "manifest", NAME))

    async def token(self, account):
        made = await self._cluster.plane.kubectl("-n", self.namespace, "create", "token", account)
        return made.strip()

    async def start_replica(self):
        """With the Deployment's environment, account and certificate."""
        cluster = self._cluster
        spec = self.objects["Deployment", NAME]["spec"]["template"]["spec"]
        [container], [volume] = spec["containers"], spec["volumes"]
        settings = {
            each["name"].removeprefix("RECONCILER_").lower(): each["value"]
            for each in container["env"]
        }
        assert settings["webhook_cert_dir"] == container["volumeMounts"][0]["mountPath"]
        secret = await cluster.get(self.objects["Secret", volume["secret"]["secretName"]])
        settings["webhook_cert_dir"] = mount(secret, cluster.directory / "tls")
        token = await self.token(spec["serviceAccountName"])
        replica = await cluster.start_scheduler(token=token, **settings)
        await until_webhooks_answer(cluster)
        return replica


@pytest.fixture
def release(cluster):
    return Release(cluster)
