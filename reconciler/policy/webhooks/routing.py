"""Which pods are sent to this scheduler without naming it, and the labels that they get.

A namespace's annotation decides first, then `bypassNamespaces`, then `processNamespaces`, and last
the setting that routes all. A pod that names a third scheduler is taken only under that setting, as
YuniKorn takes it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.model import keys
from reconciler.model.config.patterns import Patterns
from reconciler.model.config.service import Service
from reconciler.model.meta import is_label_value
from reconciler.policy.webhooks.templates import DEFAULT_SCHEDULER, PodTemplate

_OLD_SPELLINGS = {keys.APP_ID: "applicationId", keys.QUEUE: "queue"}


@dataclass(frozen=True, slots=True)
class Routing:
    """The rules for one namespace."""

    namespace: str
    annotations: Mapping[str, str]
    service: Service
    route_all: bool
    trusted: bool = False

    @property
    def opted_in(self) -> bool:
        listed = self.service.process_namespaces
        if listed is None and self.route_all:
            listed = Patterns()
        return self._chosen(keys.ENABLE_YUNIKORN, listed, self.service.bypass_namespaces)

    @property
    def labelled(self) -> bool:
        service = self.service
        return self.opted_in and self._chosen(
            keys.GENERATE_APP_ID, service.label_namespaces, service.no_label_namespaces
        )

    def could_take(self, template: PodTemplate) -> bool:
        """Return whether such a pod would be routed if its namespace opted in."""
        return self.route_all or template.scheduler == DEFAULT_SCHEDULER

    def takes(self, template: PodTemplate) -> bool:
        # A scheduler's own pods must not wait for it, but anyone can set a label.
        is_a_scheduler = self.trusted and template.has_schedulers_label
        return self.could_take(template) and not is_a_scheduler and self.opted_in

    def _chosen(self, annotation: str, listed: Patterns | None, excluded: Patterns) -> bool:
        if annotation in self.annotations:
            return self.annotations[annotation].strip().lower() == "true"
        if listed is None or excluded.matches(self.namespace):
            return False
        return not listed or listed.matches(self.namespace)


def label(pod: PodTemplate, namespace: str, *, unique_id: bool, preemptible: bool) -> None:
    labels, annotations = pod.labels, pod.annotations
    if not pod.app_id:
        shared = f"yunikorn-{namespace}-autogen"[:63]
        generated = f"{namespace[:26]}-uniqueautogen" if unique_id else shared
        if is_label_value(generated):  # the cut can leave a dash at its end
            labels[keys.APP_ID] = generated
    for key, old_key in _OLD_SPELLINGS.items():
        if labels.get(key):
            labels.setdefault(old_key, labels[key])  # a selector may depend on what is there
    if annotations.get(keys.ALLOW_PREEMPTION) not in ("true", "false"):
        annotations[keys.ALLOW_PREEMPTION] = "true" if preemptible else "false"
