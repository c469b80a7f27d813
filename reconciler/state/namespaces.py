"""ResourceQuotas, and what each namespace's pods cost against them.

Usage is counted from the pods that we see. A quota's own status runs ahead of the pod watch
when a pod is created and behind it when one is deleted, and either would mislead a gang.
"""

from collections import Counter

from reconciler.model.pod import Pod
from reconciler.model.resource_quota import QuotaClass, ResourceQuota


def quota_class(pod: Pod) -> QuotaClass:
    return QuotaClass(pod.shape, pod.priority_class, pod.has_deadline, pod.terminal)


class NamespaceUsage:
    def __init__(self) -> None:
        self.quotas: dict[str, dict[str, ResourceQuota]] = {}  # by namespace and name
        self._pods: dict[str, Counter[QuotaClass]] = {}

    def pods(self, namespace: str) -> Counter[QuotaClass]:
        return self._pods.get(namespace) or Counter()

    def rations_priority(self, namespace: str) -> bool:
        """Return whether a quota limits the namespace's pods by their PriorityClass."""
        quotas = self.quotas.get(namespace, {}).values()
        return any(each.key == "PriorityClass" for quota in quotas for each in quota.scope)

    def follow_pod(self, old: Pod | None, new: Pod | None) -> None:
        before, after = old and quota_class(old), new and quota_class(new)
        if before == after:
            return
        if new and after:
            self._count(new.namespace, after, 1)
        if old and before:
            self._count(old.namespace, before, -1)

    def _count(self, namespace: str, key: QuotaClass, sign: int) -> None:
        classes = self._pods.get(namespace) or self._pods.setdefault(namespace, Counter())
        classes[key] += sign
        if not classes[key]:
            del classes[key]
            if not classes:
                del self._pods[namespace]

    def put(self, quota: ResourceQuota) -> None:
        self.quotas.setdefault(quota.namespace, {})[quota.name] = quota

    def drop(self, namespace: str, name: str) -> None:
        quotas = self.quotas.get(namespace, {})
        quotas.pop(name, None)
        if not quotas:
            self.quotas.pop(namespace, None)
