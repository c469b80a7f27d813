"""The config, workloads and pods that `preflight` judges. Reading them writes nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from reconciler.decoding.objects import UNREAD
from reconciler.kube.api import Api
from reconciler.kube.kinds import CONFIG_MAPS, DAEMON_SETS, JOBS, NAMESPACES, PODS, Kind
from reconciler.lifecycle.access import UNFINISHED, each_listed
from reconciler.lifecycle.yunikorn import DEPLOYMENTS
from reconciler.model.config.configmaps import ConfigReport, read_config
from reconciler.model.config.placement import parse_namespace_quota
from reconciler.model.config.service import Service
from reconciler.model.config.tree import Partition
from reconciler.model.config.validate import DEFAULT_PARTITION
from reconciler.model.json import Json
from reconciler.model.pod import Pod, parse_pod
from reconciler.policy.webhooks.templates import TEMPLATE_PATHS, PodTemplate
from reconciler.settings import Settings
from reconciler.state.applications import Applications

_WORKLOADS = (
    DEPLOYMENTS,
    Kind("apps/v1", "StatefulSet", "statefulsets"),
    DAEMON_SETS,
    Kind("batch/v1", "CronJob", "cronjobs"),
    JOBS,
)

ConfigMaps = tuple[Json | None, Json | None]  # the defaults and the overrides


class Source(NamedTuple):
    """A workload's template, or a pod. A pod has its owner's subject, so each is said once."""

    subject: str
    kind: Kind
    obj: Json
    template: PodTemplate

    @property
    def namespace(self) -> str:
        return str(self.obj["metadata"]["namespace"])

    def as_pod(self) -> Pod:
        template = self.template
        if self.kind is PODS:
            return parse_pod(self.obj, template.scheduler, 0)
        meta = {"labels": template.labels, "annotations": template.annotations}
        spec = {**template.stored["spec"], "schedulerName": template.scheduler}
        made = {"metadata": self.obj["metadata"] | meta, "spec": spec}
        return parse_pod(made, template.scheduler, 0)


@dataclass(frozen=True)
class Inventory:
    settings: Settings
    config_maps: ConfigMaps
    namespaces: Mapping[str, Mapping[str, str]]  # their annotations
    workloads: list[Source]  # that have not finished, whichever scheduler they name
    pods: dict[Pod, Source]  # that have not finished and name this scheduler, the oldest first
    unread: dict[str, str]  # workloads that are too large to read, with the cause

    @cached_property
    def report(self) -> ConfigReport:
        return read_config(*self.config_maps)

    @property
    def service(self) -> Service:
        return self.report.config.service if self.report.config else Service()

    @property
    def partition(self) -> Partition:
        return self.report.config.partition if self.report.config else DEFAULT_PARTITION

    @cached_property
    def apps(self) -> Applications:
        """Return the applications that this scheduler would make of the pods."""
        apps = Applications(self.partition)
        apps.unique_ids = self.settings.with_service(self.service, None).unique_app_ids
        apps.namespace_quotas = {
            name: parse_namespace_quota(each) for name, each in self.namespaces.items()
        }
        for pod in self.pods:
            apps.settle(apps.file(pod))
        return apps

    def naming_us(self) -> Iterator[tuple[Pod, Source]]:
        """Yield the templates that name this scheduler, and its pods but for placeholders."""
        for each in self.workloads:
            if each.template.scheduler in self.settings.scheduler_names:
                yield each.as_pod(), each
        yield from ((pod, each) for pod, each in self.pods.items() if not pod.is_placeholder)


async def take_inventory(api: Api, settings: Settings, config_maps: ConfigMaps) -> Inventory:
    namespaces = {
        each["metadata"]["name"]: each["metadata"].get("annotations") or {}
        async for each in each_listed(api, NAMESPACES.path())
    }
    workloads, unread = [], {}
    for kind in _WORKLOADS:
        async for obj in each_listed(api, kind.path()):
            meta = obj["metadata"]
            subject = f"{kind.name} {meta['namespace']}/{meta['name']}"
            if meta.get(UNREAD):
                unread[subject] = meta[UNREAD]
            elif not _has_finished(obj):
                template = PodTemplate.within(obj, TEMPLATE_PATHS[kind.group, kind.name])
                workloads.append(Source(subject, kind, obj, template))
    return Inventory(
        settings, config_maps, namespaces, workloads, await our_pods(api, settings), unread
    )


async def our_pods(api: Api, settings: Settings) -> dict[Pod, Source]:
    pods = {}
    for scheduler in sorted(settings.scheduler_names):
        selector = f"spec.schedulerName={scheduler},{UNFINISHED}"
        async for obj in each_listed(api, PODS.path(), fieldSelector=selector):
            pod = parse_pod(obj, scheduler, 0)
            kind, name = (pod.owner.kind, pod.owner.name) if pod.owner else ("Pod", pod.name)
            pods[pod] = Source(
                f"{kind} {pod.namespace}/{name}", PODS, obj, PodTemplate.within(obj, ())
            )
    return {pod: pods[pod] for pod in sorted(pods, key=lambda pod: pod.age_order)}


async def config_maps_by_namespace(api: Api, prefix: str) -> dict[str, ConfigMaps]:
    found: dict[str, dict[str, Json]] = {}
    for role in ("defaults", "configs"):
        named = f"metadata.name={prefix}-{role}"
        async for each in each_listed(api, CONFIG_MAPS.path(), fieldSelector=named):
            found.setdefault(each["metadata"]["namespace"], {})[role] = each
    return {name: (pair.get("defaults"), pair.get("configs")) for name, pair in found.items()}


def _has_finished(workload: Json) -> bool:
    conditions = workload.get("status", {}).get("conditions", ())
    return any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions)
