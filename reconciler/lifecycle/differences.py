"""What YuniKorn and this scheduler would do differently with a config or a workload."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from reconciler.lifecycle.inventory import Inventory, Source
from reconciler.lifecycle.yunikorn import NAME
from reconciler.model import keys
from reconciler.model.config.configmaps import ConfigReport
from reconciler.model.config.findings import Finding, quote
from reconciler.model.config.placement import parse_namespace_quota
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.resources import excess
from reconciler.model.sources import catalog
from reconciler.model.sources.base import PodMeta
from reconciler.policy.webhooks.routing import Routing
from reconciler.policy.webhooks.templates import PodTemplate


class Difference(NamedTuple):
    subject: str
    message: str
    blocks: bool = False  # work would stop, or limits would not apply

    def __str__(self) -> str:
        return (
            f"{'blocker' if self.blocks else 'change'}: {Finding(None, self.subject, self.message)}"
        )


def of_config(
    config_maps: Iterable[Json | None], report: ConfigReport, namespace: str
) -> Iterator[Difference]:
    for config_map in filter(None, config_maps):
        meta = config_map["metadata"]
        subject = f"ConfigMap {meta['namespace']}/{meta['name']}"
        if meta["namespace"] != namespace:
            message = f"a scheduler in namespace {namespace} would not read it (see --namespace)"
            yield Difference(subject, message, blocks=True)
        has_content = config_map.get("data") or config_map.get("binaryData")
        labels = meta.get("labels", {})
        is_ours = labels.get("app.kubernetes.io/name") == "gang-reconciler"
        is_kept = meta.get("annotations", {}).get("helm.sh/resource-policy") == "keep"
        is_a_releases = labels.get("app.kubernetes.io/managed-by") == "Helm"
        if has_content and is_a_releases and not (is_ours or is_kept):
            yield Difference(subject, "it goes with its Helm release, so save its data first")
    yield from (Difference("config", str(error), blocks=True) for error in report.errors)
    yield from (Difference("config", str(warning)) for warning in report.warnings)


def of_namespace(name: str, annotations: Mapping[str, str]) -> Iterator[Difference]:
    for problem in parse_namespace_quota(annotations).problems:
        yield Difference(f"Namespace {name}", problem)


class WorkloadDifferences:
    """Collects what would be different here for the workloads and pods of an inventory."""

    def __init__(self, inventory: Inventory, *, yunikorn_routes: bool) -> None:
        self._inventory, self._yunikorn_routes = inventory, yunikorn_routes
        self._tuning = inventory.settings.with_service(inventory.service, None)
        self._found: set[Difference] = set()
        self.with_device_claims: dict[str, Pod] = {}  # by subject
        self._namespaces_of_id: defaultdict[str, set[str]] = defaultdict(set)
        self._placeholders = Counter(
            pod.namespace
            for pod, source in inventory.pods.items()
            if pod.is_placeholder and keys.PLACEHOLDER not in source.template.labels
        )
        for each in inventory.workloads:
            if each.template.scheduler not in self._tuning.scheduler_names:
                self._add_unnamed(each)
        for pod, each in inventory.naming_us():
            self._add(each.subject, pod, was_yunikorns=each.template.scheduler == NAME)

    def _add_unnamed(self, workload: Source) -> None:
        """Judge a workload that does not name us. Its pods come here only if routed."""
        inventory, template, namespace = self._inventory, workload.template, workload.namespace
        ours = Routing(
            namespace,
            inventory.namespaces.get(namespace, {}),
            inventory.service,
            inventory.settings.route_all_namespaces,
            self._tuning.trusts(namespace),
        )
        had_webhook = self._yunikorn_routes or keys.USER_INFO in template.annotations
        was_routed = had_webhook and replace(ours, route_all=True, trusted=True).takes(template)
        if ours.takes(template):
            self._add(workload.subject, workload.as_pod(), was_yunikorns=was_routed)
        elif was_routed:
            self._found.add(Difference(workload.subject, _no_longer_routed(template, ours)))

    def differences(self) -> list[Difference]:
        split = (
            Difference(
                f"application {quote(app_id)}",
                f"it becomes one application in each of the namespaces {', '.join(sorted(homes))}",
            )
            for app_id, homes in self._namespaces_of_id.items()
            if len(homes) > 1
        )
        adopted = (
            Difference(
                f"Namespace {name}", f"{count} placeholder(s) of YuniKorn will be taken over"
            )
            for name, count in self._placeholders.items()
        )
        return sorted([*self._found, *split, *adopted])

    def _add(self, subject: str, pod: Pod, *, was_yunikorns: bool) -> None:
        work, pending = pod.ours, pod.node is None
        if was_yunikorns and work.app_id and not work.app_id.endswith("autogen"):
            self._namespaces_of_id[work.app_id].add(pod.namespace)
        if pod.devices and pod.devices.claims:
            self.with_device_claims[subject] = pod
        if work.unsupported:
            message = f"it will not be scheduled, because it has {work.unsupported}"
            self._found.add(Difference(subject, message, blocks=True))
        meta = PodMeta(pod.namespace, pod.labels, work.annotations, pod.owner)
        self._found.update(Difference(subject, note) for note in catalog.ignored(meta))
        if not (work.group or work.declaration):
            notes = self._of_metadata(meta, was_yunikorns=was_yunikorns)
            self._found.update(Difference(subject, note) for note in notes)
        if work.declaration is None or self._tuning.disable_gangs:
            return
        if fault := work.declaration.fault(self._tuning.max_gang_members):
            rejects = self._tuning.invalid_gangs == "reject"
            outcome = "its new pods are rejected" if rejects else "its pods get a warning"
            self._found.add(Difference(subject, f"{outcome}: {fault}", rejects and pending))
        notes = chain(work.declaration.warnings, _of_gang(pod) if was_yunikorns else ())
        self._found.update(Difference(subject, note) for note in notes)

    def _of_metadata(self, pod: PodMeta, *, was_yunikorns: bool) -> Iterator[str]:
        group = next(catalog.group_memberships(pod), None)
        if group is None:
            yield from () if pod.says(keys.GANG) else catalog.unheeded(pod, alone=False)
        elif self._tuning.disable_gangs:
            yield "its pod group is ignored, since gangs are disabled"
        elif group.fault:
            yield f"its new pods will wait as an invalid gang: {group.fault}"
        else:
            if was_yunikorns:
                yield "its pods start as a gang, where YuniKorn ignored their pod group"
            yield from group.warnings


def _of_gang(pod: Pod) -> Iterator[str]:
    work, declared = pod.ours, pod.ours.declaration
    assert declared is not None
    if declared.hard and "gangSchedulingStyle=Hard" not in declared.parameters_text.split():
        yield "its gangSchedulingStyle is read as Hard, where YuniKorn fell back to Soft"
    if declared.groups and (work.app_id or "autogen").endswith("autogen"):
        yield "it has no application id of its own, so its pods become a gang of their own"
    group = declared.groups.get(work.group or "")
    if group and (over := excess(pod.shape.requests, group.shape.requests)):
        yield (
            f"it asks for more {', '.join(sorted(over))} than task group {quote(group.name)} "
            "declares, so the gang waits for room of the real size, where YuniKorn dropped the gang"
        )


def _no_longer_routed(template: PodTemplate, routing: Routing) -> str:
    remedy = (
        f"Annotate the namespace with {keys.ENABLE_YUNIKORN}=true, or set"
        if routing.could_take(template)
        else "Set"
    )
    return (
        f"YuniKorn's webhook takes its pods, but they will go to {template.scheduler}. "
        f"{remedy} routeAllNamespaces"
    )
