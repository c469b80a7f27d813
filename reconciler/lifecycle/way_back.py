"""What would change if YuniKorn took over from this scheduler."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from reconciler.lifecycle.differences import Difference
from reconciler.lifecycle.inventory import Inventory, Source
from reconciler.lifecycle.placements import QueueChange, id_under_yunikorn, place_as
from reconciler.lifecycle.yunikorn import NAME, Charge
from reconciler.model import keys
from reconciler.model.config.placement import RECOVERY_QUEUE, Placed, Unplaced, queue_spec
from reconciler.model.config.user import NOBODY, User, UserInfoError, parse_user_info
from reconciler.model.pod import Pod
from reconciler.model.resources import scaled, total
from reconciler.model.sources import catalog
from reconciler.model.sources.base import PodMeta
from reconciler.scheduler.quota import beyond_queue_max

HARD = "gangSchedulingStyle=Hard"


def applications_under_yunikorn(pods: Iterable[Pod], *, unique_ids: bool) -> list[list[Pod]]:
    by_id = defaultdict(list)
    for pod in pods:
        by_id[id_under_yunikorn(pod, unique_ids=unique_ids)].append(pod)
    return list(by_id.values())


def has_started(pods: Iterable[Pod]) -> bool:
    return any(pod.node and not pod.is_placeholder for pod in pods)


def survey_way_back(inventory: Inventory) -> tuple[list[QueueChange], list[Difference]]:
    apps, moves, found = inventory.apps, set(), set[Difference]()
    members = (pod for pod in inventory.pods if not pod.is_placeholder)
    for pods in applications_under_yunikorn(members, unique_ids=apps.unique_ids):
        first = pods[0]  # YuniKorn goes by the oldest pod alone
        user = _user(inventory.pods[first])
        placed = place_as(inventory, first, user)
        after = Charge(placed.path if isinstance(placed, Placed) else RECOVERY_QUEUE, user.name)
        for app in {apps.of_pod[pod.uid] for pod in pods}:
            moves.add(
                QueueChange(app.name, Charge(app.account.queue.path, app.account.user.name), after)
            )
        subject = f"application {apps.of_pod[first.uid].name}"
        notes = _of_application(inventory, pods, placed)
        found.update(Difference(subject, note, blocks=True) for note in notes)
    for pod, source in inventory.naming_us():
        found.update(_of_source(inventory, pod, source))
    blocking = {each[:2] for each in found if each.blocks}
    return sorted(moves), sorted(each for each in found if each.blocks or each[:2] not in blocking)


def _user(source: Source) -> User:
    with suppress(UserInfoError):
        return parse_user_info(source.template.annotations.get(keys.USER_INFO, ""))
    return NOBODY


def _of_application(
    inventory: Inventory, pods: list[Pod], placed: Placed | Unplaced
) -> Iterator[str]:
    """Yield the causes for which YuniKorn would fail some of these pods."""
    first, started = pods[0], has_started(pods)
    declared = first.ours.declaration
    is_gang = declared is not None and declared.size > 0
    if declared and is_gang and started and HARD in declared.parameters_text.split():
        yield (
            "YuniKorn may fail the running pods of a Hard gang as it starts. Run "
            "`reconciler cleanup --for-yunikorn` before it does"
        )
    fails = "YuniKorn will fail its waiting pods"
    if isinstance(placed, Unplaced):
        if first.pending:
            yield f"{fails}: {placed.message}"
    elif declared and is_gang and not started:
        whole = total(scaled(g.shape.requests, g.min_members) for g in declared.groups.values())
        if queue_spec(inventory.partition, placed.path).properties.fair:
            yield f"{fails}, since it takes no gang in {placed.path}, which sorts by fair"
        elif cause := beyond_queue_max(inventory.apps.of_pod[first.uid], whole):
            yield f"{fails}: {cause}"


def _of_source(inventory: Inventory, pod: Pod, source: Source) -> Iterator[Difference]:
    template, waits = source.template, pod in inventory.pods and pod.pending
    if template.scheduler != NAME:
        message = f"it names the scheduler {template.scheduler}, which YuniKorn does not serve"
        yield Difference(source.subject, message, blocks=waits)
    if (form := _gang_that_yunikorn_misses(inventory, pod)) and not pod.node:
        message = (
            f"YuniKorn will start its gang in part, since it does not read {form}. Let it start "
            f"first, or declare it with {keys.TASK_GROUPS}"
        )
        yield Difference(source.subject, message, blocks=waits)
    unread = sorted(template.annotations.keys() & set(keys.WRITTEN_BY_USERS) - {keys.GANG})
    if unread:
        yield Difference(source.subject, f"YuniKorn ignores {', '.join(unread)}")


def _gang_that_yunikorn_misses(inventory: Inventory, pod: Pod) -> str | None:
    """Return the form in which the pod's gang is declared, unless YuniKorn reads it."""
    if (declared := pod.ours.declaration) and declared.size:
        has_empty_group = not all(group.min_members for group in declared.groups.values())
        return "task groups of which one has minMember: 0" if has_empty_group else None
    meta = PodMeta(pod.namespace, pod.labels, pod.ours.annotations, pod.owner)
    if (meta.says(keys.GANG) or "false").lower() != "false":
        return keys.GANG
    if next(catalog.group_memberships(meta), None):
        return "pod groups"
    is_inferred = not meta.says(keys.GANG) and inventory.apps.infers_gangs(pod)
    return "gang.infer" if is_inferred and catalog.workload_membership(meta) else None
