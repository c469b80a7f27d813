"""A pod, or the pod template of a workload, as admission reads and edits it."""

from dataclasses import dataclass
from typing import Self

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.policy.webhooks.review import Edit

DEFAULT_SCHEDULER = "default-scheduler"

_SCHEDULER_LABELS = {("app", "yunikorn"), ("app.kubernetes.io/name", "gang-reconciler")}
_TEMPLATE = ("spec", "template")
TEMPLATE_PATHS: dict[tuple[str, str], tuple[str, ...]] = {
    ("", "Pod"): (),
    ("", "ReplicationController"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}
"""By API group and kind. The controllers of these kinds are trusted to say whose pods they make."""


@dataclass(slots=True)
class PodTemplate:
    path: tuple[str, ...]
    stored: Json
    labels: dict[str, str]
    annotations: dict[str, str]
    scheduler: str
    node: str
    affinity: Json | None = None  # to replace its own

    @classmethod
    def within(cls, obj: Json, path: tuple[str, ...]) -> Self:
        for step in path:
            obj = obj.get(step) or {}
        meta = obj.get("metadata") or {}
        labels, annotations = dict(meta.get("labels") or {}), dict(meta.get("annotations") or {})
        return cls(path, obj, labels, annotations, _scheduler(obj), _node(obj))

    @property
    def priority_class(self) -> str:
        return (self.stored.get("spec") or {}).get("priorityClassName") or ""

    @property
    def deadline(self) -> int | None:
        return (self.stored.get("spec") or {}).get("activeDeadlineSeconds")

    @property
    def has_controller(self) -> bool:
        owners = (self.stored.get("metadata") or {}).get("ownerReferences") or ()
        return any(owner.get("controller") for owner in owners)

    @property
    def has_schedulers_label(self) -> bool:
        return not _SCHEDULER_LABELS.isdisjoint(self.labels.items())

    @property
    def app_id(self) -> str | None:
        return self._named(keys.APP_ID, "applicationId") or self.labels.get("spark-app-selector")

    @property
    def queue(self) -> str | None:
        return self._named(keys.QUEUE, "queue")

    def _named(self, key: str, old_label: str) -> str | None:
        return self.labels.get(key) or self.annotations.get(key) or self.labels.get(old_label)

    def edits(self) -> list[Edit]:
        """Return the edits that turn the stored object into this one."""
        meta = self.stored.get("metadata") or {}
        parts = {"labels": self.labels, "annotations": self.annotations}
        changed = {name: part for name, part in parts.items() if part != (meta.get(name) or {})}
        edits = [Edit((*self.path, "metadata", name), part) for name, part in changed.items()]
        if edits and not meta:
            edits = [Edit((*self.path, "metadata"), changed)]
        if self.scheduler != _scheduler(self.stored):
            edits.append(Edit((*self.path, "spec", "schedulerName"), self.scheduler))
        if self.node != _node(self.stored):
            edits.append(Edit((*self.path, "spec", "nodeName"), self.node))
        if self.affinity is not None:
            edits.append(Edit((*self.path, "spec", "affinity"), self.affinity))
        return edits


def _node(template: Json) -> str:
    return (template.get("spec") or {}).get("nodeName") or ""


def _scheduler(template: Json) -> str:
    return (template.get("spec") or {}).get("schedulerName") or DEFAULT_SCHEDULER
