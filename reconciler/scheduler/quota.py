"""Whether work fits the limits of its queue, user and group, and by how much it does not."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from reconciler.model.quantity import show_amount
from reconciler.model.resources import Resources
from reconciler.model.wait_reasons import OVER_QUOTA
from reconciler.state.applications import Application
from reconciler.state.queues import QuotaUsage
from reconciler.state.reports import WaitReason

APPLICATIONS = ""  # stands in for a resource name when the limit is maxapplications


class Shortage(NamedTuple):
    quota: QuotaUsage
    resource: str
    asked: int
    kept: int  # for work ahead of it

    @property
    def limit(self) -> int:
        limit = self.quota.limit
        return limit.resources[self.resource] if self.resource else limit.max_applications

    @property
    def used(self) -> int:
        return self.quota.used.get(self.resource, 0) if self.resource else self.quota.applications

    @property
    def amount(self) -> int:
        return self.used + self.kept + self.asked - self.limit

    @property
    def wait(self) -> WaitReason:
        name, resource = self.quota.name, self.resource
        return _in_words(name, resource, self.asked, self.kept, self.used, self.limit)


@lru_cache(maxsize=1024)
def _in_words(name: str, resource: str, asked: int, kept: int, used: int, limit: int) -> WaitReason:
    if resource == APPLICATIONS:
        detail = f"{used} are running, and the limit is {limit}"
        return WaitReason(OVER_QUOTA, f"Too many applications for {name}", detail)
    show = partial(show_amount, resource)
    ahead = f", {show(kept)} kept for work ahead in line" if kept else ""
    return WaitReason(
        OVER_QUOTA,
        f"Not enough {resource} quota for {name}",
        f"{show(used + kept + asked - limit)} short (asks {show(asked)}; "
        f"{show(used)} of {show(limit)} in use{ahead})",
    )


def shortages(
    app: Application, requests: Resources, kept: Mapping[QuotaUsage, Resources] | None = None
) -> list[Shortage]:
    """Return the limits that the requests would pass, from the leaf to the root."""
    found = []
    for quota in app.account.quotas:
        limit = quota.limit
        if (
            limit.max_applications
            and requests
            and not app.usage
            and quota.applications >= limit.max_applications
        ):
            found.append(Shortage(quota, APPLICATIONS, 1, 0))
        for name, most in limit.resources.items():
            if asked := requests.get(name):
                ahead = kept.get(quota, {}).get(name, 0) if kept else 0
                if quota.used.get(name, 0) + ahead + asked > most:
                    found.append(Shortage(quota, name, asked, ahead))
    return found


def beyond_queue_max(app: Application, requests: Resources) -> str | None:
    """Return why a gang could not run even in an empty queue."""
    for queue in app.account.queue.lineage():
        for name, most in queue.spec.max.items():
            if requests.get(name, 0) > most:
                return (
                    f"the gang needs {show_amount(name, requests[name])} of {name}, and the max "
                    f"of queue {queue.path} is {show_amount(name, most)}"
                )
    return None
