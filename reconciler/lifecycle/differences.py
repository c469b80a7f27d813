"""What YuniKorn and this scheduler would do differently with a config or a workload."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from reconciler.kube.kinds import Kind
from reconciler.model import keys
from reconciler.model.config.configmaps import ConfigReport
from reconciler.model.config.findings import Finding, quote
from reconciler.model.config.placement import parse_namespace_quota
from reconciler.model.config.service import Service
from reconciler.model.json import Json
from reconciler.model.pod import Pod, parse_pod
from reconciler.model.resources import excess
from reconciler.model.sources import catalog
from reconciler.model.sources.base import Marked
from reconciler.policy.webhooks.routing import ENABLE, Routing
from reconciler.policy.webhooks.templates import TEMPLATE_PATHS, Template
from reconciler.settings import Settings


class Difference(NamedTuple):
    subject: str
    message: str
    blocks: bool = False  # work would stop, or limits would not hold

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
        if has_content and labels.get("app.kubernetes.io/managed-by") == "Helm" and not is_ours:
            yield Difference(subject, "it goes with its Helm release, so save its data first")
    yield from (Difference("config", str(error), blocks=True) for error in report.errors)
    yield from (Difference("config", str(warning)) for warning in report.warnings)


def of_namespace(name: str, annotations: Mapping[str, str]) -> Iterator[Difference]:
    for problem in parse_namespace_quota(annotations).problems:
        yield Difference(f"Namespace {name}", problem)


class Workloads:
    """Collects differences. Pods are reported under their owner, so each is said once."""

    def __init__(
        self,
        settings: Settings,
        service: Service,
        namespaces: Mapping[str, Mapping[str, str]],
        *,
        yunikorn_routes: bool,
    ) -> None:
        self._settings, self._service, self._namespaces = settings, service, namespaces
        self._tuning = settings.with_service(service, None)
        self._yunikorn_routes = yunikorn_routes
        self._found: set[Difference] = set()
        self.with_device_claims: dict[str, Pod] = {}  # by subject
        self._namespaces_of_id: defaultdict[str, set[str]] = defaultdict(set)
        self._placeholders: Counter[str] = Counter()

    def add_workload(self, kind: Kind, obj: Json) -> None:
        meta, scheduler = obj["metadata"], self._settings.scheduler_name
        namespace = meta["namespace"]
        subject = f"{kind.name} {namespace}/{meta['name']}"
        template = Template.within(obj, TEMPLATE_PATHS[kind.group, kind.name])
        if template.scheduler not in self._settings.scheduler_names:
            annotations = self._namespaces.get(namespace, {})
            route_all, trusted = self._settings.route_all_namespaces, self._tuning.trusts(namespace)
            ours = Routing(namespace, annotations, self._service, route_all, trusted)
            if not ours.takes(template):
                was_routed = self._yunikorn_routes or keys.USER_INFO in template.annotations
                if was_routed and replace(ours, route_all=True, trusted=True).takes(template):
                    self._found.add(Difference(subject, _no_longer_routed(template, ours)))
                return
        as_pod = {
            "metadata": {**meta, "labels": template.labels, "annotations": template.annotations},
            "spec": {**template.stored["spec"], "schedulerName": scheduler},
        }
        self._add(subject, parse_pod(as_pod, scheduler, 0))

    def add_pod(self, obj: Json) -> None:
        pod = parse_pod(obj, obj["spec"]["schedulerName"], 0)
        if not pod.is_placeholder:
            kind, name = (pod.owner.kind, pod.owner.name) if pod.owner else ("Pod", pod.name)
            self._add(f"{kind} {pod.namespace}/{name}", pod)
        elif keys.PLACEHOLDER not in obj["metadata"].get("labels", {}):
            self._placeholders[pod.namespace] += 1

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

    def _add(self, subject: str, pod: Pod) -> None:
        work, pending = pod.ours, pod.node is None
        if work.app_id and not work.app_id.endswith("autogen"):
            self._namespaces_of_id[work.app_id].add(pod.namespace)
        if pod.devices and pod.devices.claims:
            self.with_device_claims[subject] = pod
        if work.unsupported:
            message = f"it will not be scheduled, because it has {work.unsupported}"
            self._found.add(Difference(subject, message, blocks=True))
        if not (work.group or work.declaration):
            marked = Marked(pod.namespace, pod.labels, work.marks, pod.owner)
            self._found.update(Difference(subject, note) for note in self._of_marks(marked))
        if work.declaration is None or self._tuning.disable_gangs:
            return
        if fault := work.declaration.fault(self._tuning.max_gang_members):
            rejects = self._tuning.invalid_gangs == "reject"
            outcome = "its new pods are rejected" if rejects else "its pods get a warning"
            self._found.add(Difference(subject, f"{outcome}: {fault}", rejects and pending))
        self._found.update(Difference(subject, message) for message in _of_gang(pod))

    def _of_marks(self, pod: Marked) -> Iterator[str]:
        group = next(catalog.group_marks(pod), None)
        if group is None:
            yield from () if pod.says(keys.GANG) else catalog.unheeded(pod, alone=False)
        elif self._tuning.disable_gangs:
            yield "its pod group is ignored, since gangs are disabled"
        elif group.fault:
            yield f"its new pods will wait as an invalid gang: {group.fault}"
        else:
            yield "its pods start as a gang, where YuniKorn ignored their pod group"
            yield from group.warnings


def _of_gang(pod: Pod) -> Iterator[str]:
    work, declared = pod.ours, pod.ours.declaration
    assert declared is not None
    yield from declared.warnings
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


def _no_longer_routed(template: Template, routing: Routing) -> str:
    remedy = (
        f"Annotate the namespace with {ENABLE}=true, or set"
        if routing.could_take(template)
        else "Set"
    )
    return (
        f"YuniKorn's webhook takes its pods, but they will go to {template.scheduler}. "
        f"{remedy} routeAllNamespaces"
    )
