"""Reading a cluster that runs YuniKorn, to say what would change under us. It writes nothing."""

import re
from collections.abc import AsyncIterator

from reconciler.decoding.objects import UNREAD
from reconciler.kube.api import Api
from reconciler.kube.kinds import (
    CONFIG_MAPS,
    DAEMON_SETS,
    DISRUPTION_BUDGETS,
    JOBS,
    NAMESPACES,
    PODS,
    Kind,
)
from reconciler.lifecycle.access import each_listed
from reconciler.lifecycle.devices import of_devices
from reconciler.lifecycle.differences import Difference, Workloads, of_config, of_namespace
from reconciler.lifecycle.tenancy import Tenancy
from reconciler.model.budget import Budget, parse_budget
from reconciler.model.config.configmaps import read_config
from reconciler.model.config.service import Service
from reconciler.model.config.validate import DEFAULT_PARTITION
from reconciler.model.json import Json
from reconciler.settings import Settings

_DEPLOYMENTS = Kind("apps/v1", "Deployment", "deployments")
_WORKLOADS = (
    _DEPLOYMENTS,
    Kind("apps/v1", "StatefulSet", "statefulsets"),
    DAEMON_SETS,
    Kind("batch/v1", "CronJob", "cronjobs"),
    JOBS,
)
_MUTATIONS, _VALIDATIONS = (
    Kind("admissionregistration.k8s.io/v1", name, f"{name.lower()}s")
    for name in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
_SCHEDULER_IMAGES = {  # and the name that each serves unless told otherwise
    "/vc-scheduler": "volcano",
    "/koord-scheduler": "koord-scheduler",
    "kai-scheduler/scheduler": "kai-scheduler",
    "scheduler-plugins/kube-scheduler": "scheduler-plugins",
}
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


async def survey(api: Api, settings: Settings) -> list[Difference]:
    found = [each async for each in _yunikorn_processes(api)]
    webhooks = {kind: await _yunikorn_webhooks(api, kind) for kind in (_MUTATIONS, _VALIDATIONS)}
    found += [
        Difference(
            f"{kind.name} {name}",
            "YuniKorn registered this webhook. Delete it once its admission controller has stopped",
            blocks=True,
        )
        for kind, names in webhooks.items()
        for name in names
    ]

    config_maps = await _config_maps(api, settings)
    report = read_config(*config_maps)
    found += of_config(config_maps, report, settings.namespace)

    namespaces = {}
    async for namespace in each_listed(api, NAMESPACES.path()):
        name, annotations = namespace["metadata"]["name"], namespace["metadata"].get("annotations")
        namespaces[name] = annotations or {}
        found += of_namespace(name, namespaces[name])

    service = report.config.service if report.config else Service()
    workloads = Workloads(settings, service, namespaces, yunikorn_routes=bool(webhooks[_MUTATIONS]))
    partition = report.config.partition if report.config else DEFAULT_PARTITION
    tenancy = Tenancy(settings, service, partition, namespaces, await _budgets(api))
    for kind in _WORKLOADS:
        async for workload in each_listed(api, kind.path()):
            if unread := (meta := workload["metadata"]).get(UNREAD):
                subject = f"{kind.name} {meta['namespace']}/{meta['name']}"
                found.append(Difference(subject, f"it was not checked, because it has {unread}"))
                continue
            if not _has_finished(workload):
                workloads.add_workload(kind, workload)
                tenancy.add_workload(kind, workload)
            found += rivals(workload, settings) if kind is _DEPLOYMENTS else ()
    for name in sorted(settings.scheduler_names):
        ours = f"spec.schedulerName={name},{_UNFINISHED}"
        async for pod in each_listed(api, PODS.path(), fieldSelector=ours):
            workloads.add_pod(pod)
            tenancy.add_pod(pod)
    found += await of_devices(api, workloads.with_device_claims)
    return [*found, *workloads.differences(), *tenancy.differences()]


def _has_finished(workload: Json) -> bool:
    conditions = workload.get("status", {}).get("conditions", ())
    return any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions)


async def _budgets(api: Api) -> dict[str, list[Budget]]:
    """Return the disruption budgets, by namespace."""
    found: dict[str, list[Budget]] = {}
    async for each in each_listed(api, DISRUPTION_BUDGETS.path()):
        found.setdefault(each["metadata"]["namespace"], []).append(parse_budget(each))
    return found


def rivals(deployment: Json, settings: Settings) -> list[Difference]:
    """A scheduler's names are in its own config, so this goes by its image and its flags."""
    meta, spec, served = deployment["metadata"], deployment["spec"], set[str]()
    for container in spec["template"]["spec"]["containers"] if spec["replicas"] else ():
        words = " ".join([*container.get("command", ()), *container.get("args", ())])
        usual = [name for part, name in _SCHEDULER_IMAGES.items() if part in container["image"]]
        if usual:
            served.update(
                re.findall(r"--scheduler-name[= ]([-.\w]+)", words) or [*usual, meta["name"]]
            )
    return [
        Difference(
            f"Deployment {meta['namespace']}/{meta['name']}",
            f"it is a scheduler that serves the name {name}, and both of us would bind the same "
            "pods. Stop it",
            blocks=True,
        )
        for name in sorted(served & settings.scheduler_names)
    ]


async def _yunikorn_processes(api: Api) -> AsyncIterator[Difference]:
    """Its chart labels both of its Deployments, and their pods, with app=yunikorn."""
    active = [
        (_DEPLOYMENTS, each)
        async for each in each_listed(api, _DEPLOYMENTS.path(), labelSelector="app=yunikorn")
        if each["spec"]["replicas"]
    ]
    pods = each_listed(api, PODS.path(), labelSelector="app=yunikorn", fieldSelector=_UNFINISHED)
    for kind, obj in active or [(PODS, pod) async for pod in pods]:
        meta = obj["metadata"]
        message = (
            "YuniKorn's admission controller is active, and registers its webhooks. Stop it"
            if "admission" in meta["name"]
            else "YuniKorn's scheduler is active, and both of us would bind the same pods. Stop it"
        )
        yield Difference(f"{kind.name} {meta['namespace']}/{meta['name']}", message, blocks=True)


async def _yunikorn_webhooks(api: Api, kind: Kind) -> list[str]:
    return [
        each["metadata"]["name"]
        async for each in each_listed(api, kind.path())
        if any(
            hook["name"].startswith("admission-webhook.yunikorn.")
            for hook in each.get("webhooks", ())
        )
    ]


async def _config_maps(api: Api, settings: Settings) -> tuple[Json | None, Json | None]:
    """The defaults and the overrides: those in our namespace, else those in another."""
    by_namespace: dict[str, dict[str, Json]] = {}
    for role in ("defaults", "configs"):
        named = f"metadata.name={settings.config_prefix}-{role}"
        async for each in each_listed(api, CONFIG_MAPS.path(), fieldSelector=named):
            by_namespace.setdefault(each["metadata"]["namespace"], {})[role] = each
    pair = by_namespace.get(settings.namespace) or next(iter(by_namespace.values()), {})
    return pair.get("defaults"), pair.get("configs")
