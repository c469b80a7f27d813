"""Whether a namespace's ResourceQuotas can take a gang's missing members, and placeholders too."""

from collections import Counter
from typing import NamedTuple

from reconciler.controllers.placeholders.roster import Slots
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model.pod import Pod
from reconciler.model.quantity import show_amount
from reconciler.model.resource_quota import QuotaClass, ResourceQuota, resource_of
from reconciler.model.shape import make_shape
from reconciler.model.wait_reasons import OVER_RESOURCE_QUOTA
from reconciler.state.namespaces import quota_class
from reconciler.state.reports import WaitReason


class NamespaceCapacity(NamedTuple):
    no_members: WaitReason | None = None  # the missing members could not even be created
    no_placeholders: str | None = None  # they could, but not while placeholders are counted too


def namespace_capacity(sync: GangSync) -> NamespaceCapacity:
    cache, roster, slots, lead = sync.state.cache, sync.roster, sync.slots, sync.roster.lead
    quotas = cache.namespaces.quotas.get(lead.namespace) if lead else None
    if lead is None or not quotas or not any(each.vacancies for each in slots):
        return NamespaceCapacity()
    others = cache.namespaces.pods(lead.namespace) - Counter(map(quota_class, roster.placeholders))
    for gang, uncounted in sync.peers.with_vacancies.get(lead.namespace, {}).items():
        if uncounted and gang is not sync.gang:
            others += uncounted
    members, placeholders = Counter[QuotaClass](), Counter[QuotaClass]()
    for each in slots:
        like, shape = each.sample or lead, each.template.shape
        members[_member_class(each, lead)] += each.vacancies - len(each.blocked)
        stand_in = make_shape(shape.requests, shape.requests, {})
        placeholders[QuotaClass(stand_in, like.priority_class, False)] += each.vacancies
    for quota in quotas.values():
        if over := _over(quota, others, members):
            headline = f"ResourceQuota {quota.name} cannot take the gang's missing members"
            return NamespaceCapacity(no_members=WaitReason(OVER_RESOURCE_QUOTA, headline, over))
    for quota in quotas.values():
        if over := _over(quota, others, members + placeholders):
            cause = f"ResourceQuota {quota.name} cannot take them beside the members ({over})"
            return NamespaceCapacity(no_placeholders=cause)
    return NamespaceCapacity()


def count_against_namespace(sync: GangSync) -> None:
    """Count the gang's missing members against its namespace's ResourceQuotas.

    Otherwise two gangs could both start on quota that is enough for the members of only one.
    """
    state, gang, lead = sync.state, sync.gang, sync.roster.lead
    uncounted = Counter[QuotaClass]()
    if lead is not None and gang.app.key.namespace in state.cache.namespaces.quotas:
        bare = Counter(
            s.group for s in gang.allocations if s.member is None and s.placeholder is None
        )
        for each in sync.slots:
            uncounted[_member_class(each, lead)] += bare[each.group.name]
    sync.peers.watch(gang, +uncounted if any(each.vacancies for each in sync.slots) else None)


def _member_class(slots: Slots, lead: Pod) -> QuotaClass:
    like = slots.sample or lead
    return QuotaClass(slots.template.shape, like.priority_class, like.has_deadline)


def _over(quota: ResourceQuota, present: Counter[QuotaClass], added: Counter[QuotaClass]) -> str:
    for entry, hard in sorted(quota.hard.items()):
        used, asked = (
            sum(kind.cost(entry) * count for kind, count in pods.items() if quota.covers(kind))
            for pods in (present, added)
        )
        if asked and used + asked > hard:
            asked_text, used_text, hard_text = (
                show_amount(resource_of(entry), amount) for amount in (asked, used, hard)
            )
            return f"{entry} needs {asked_text} more, with {used_text} of {hard_text} in use"
    return ""
