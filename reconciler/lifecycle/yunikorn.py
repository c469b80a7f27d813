"""What can be seen of YuniKorn in a cluster: its processes, its webhooks and its REST API."""

from dataclasses import dataclass
from typing import NamedTuple

import aiohttp
import msgspec

from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import PODS, Kind
from reconciler.lifecycle.access import UNFINISHED, Failed, each_listed
from reconciler.model.json import Json

NAME = "yunikorn"
DEPLOYMENTS = Kind("apps/v1", "Deployment", "deployments")
MUTATIONS, VALIDATIONS = (
    Kind("admissionregistration.k8s.io/v1", name, f"{name.lower()}s")
    for name in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
_APPLICATIONS = "/ws/v1/partition/default/applications/active"
_TIMEOUT = aiohttp.ClientTimeout(total=60)


class YuniKornProcess(NamedTuple):
    kind: Kind
    namespace: str
    name: str
    active: bool

    @property
    def is_admission(self) -> bool:
        return "admission" in self.name

    def __str__(self) -> str:
        return f"{self.kind.name} {self.namespace}/{self.name}"


class Charge(NamedTuple):
    """The queue and user that an application counts against."""

    queue: str
    user: str


class _Application(msgspec.Struct):
    applicationID: str
    queueName: str
    user: str = "nobody"


@dataclass(frozen=True, slots=True)
class YuniKorn:
    deployments: list[YuniKornProcess]
    pods: list[YuniKornProcess]
    webhooks: list[tuple[Kind, str]]

    @property
    def is_installed(self) -> bool:
        return bool(self.deployments or self.pods or self.webhooks)

    @property
    def active(self) -> list[YuniKornProcess]:
        return [each for each in self.deployments if each.active] or self.pods

    @property
    def has_admission(self) -> bool:
        """Whether YuniKorn was installed with its admission controller, running or not."""
        processes = (*self.deployments, *self.pods)
        return bool(self.webhooks) or any(each.is_admission for each in processes)

    @property
    def namespace(self) -> str | None:
        return next((each.namespace for each in (*self.deployments, *self.pods)), None)


async def find_yunikorn(api: Api) -> YuniKorn:
    """Find YuniKorn's Deployments and pods, by the label app=yunikorn, and its webhooks."""
    its_own = "app=yunikorn,app.kubernetes.io/name!=gang-reconciler"
    deployments = each_listed(api, DEPLOYMENTS.path(), labelSelector=its_own)
    pods = each_listed(api, PODS.path(), labelSelector=its_own, fieldSelector=UNFINISHED)
    return YuniKorn(
        [_process(DEPLOYMENTS, each, each["spec"]["replicas"] > 0) async for each in deployments],
        [_process(PODS, each, True) async for each in pods],
        [
            (kind, each["metadata"]["name"])
            for kind in (MUTATIONS, VALIDATIONS)
            async for each in each_listed(api, kind.path())
            if any(
                hook["name"].startswith("admission-webhook.yunikorn.")
                for hook in each.get("webhooks", ())
            )
        ],
    )


async def read_charges(api: Api, yunikorn: YuniKorn, url: str | None) -> dict[str, Charge]:
    """Return the queue and user of each active application, by id. Raises Failed."""
    try:
        body = await (_at_url(url) if url else _through_proxy(api, yunikorn))
        applications = msgspec.json.decode(body, type=list[_Application] | None)
    except (ApiError, aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
        raise Failed(str(error) or "it did not answer in time") from error
    return {
        each.applicationID: Charge(each.queueName.lower(), each.user) for each in applications or ()
    }


async def _at_url(url: str) -> bytes:
    base = url.strip().rstrip("/").removesuffix("/ws/v1")
    address = (base if "://" in base else f"http://{base}") + _APPLICATIONS
    async with aiohttp.request("GET", address, timeout=_TIMEOUT, raise_for_status=True) as reply:
        return await reply.read()


async def _through_proxy(api: Api, yunikorn: YuniKorn) -> bytes:
    pod = next((each for each in yunikorn.pods if not each.is_admission), None)
    if pod is None:
        raise Failed("its scheduler has no pod")
    proxy = PODS.path(pod.namespace, f"{pod.name}:9080", "proxy")
    reply = await api.get_raw(proxy + _APPLICATIONS, {})
    if reply.status != 200:
        raise Failed(f"the API server's proxy answered {reply.status} {reply.reason}")
    return reply.body


def _process(kind: Kind, obj: Json, active: bool) -> YuniKornProcess:
    return YuniKornProcess(kind, obj["metadata"]["namespace"], obj["metadata"]["name"], active)
