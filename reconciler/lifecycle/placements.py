"""Each application's queue and user, under YuniKorn and under this scheduler."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from reconciler.lifecycle.differences import Difference
from reconciler.lifecycle.inventory import Inventory
from reconciler.lifecycle.yunikorn import Charge
from reconciler.model import keys
from reconciler.model.config.findings import quote
from reconciler.model.config.placement import Placed, Submission, Unplaced, place, queue_spec
from reconciler.model.config.tree import lineage
from reconciler.model.config.user import NOBODY, User
from reconciler.model.pod import Pod

USERNAME = keys.YUNIKORN_PREFIX + "username"


class QueueChange(NamedTuple):
    application: str
    before: Charge | None  # None if it is not known
    after: Charge

    @property
    def row(self) -> tuple[str, ...]:
        before = self.before or Charge("?", "?")
        return self.application, before.queue, self.after.queue, before.user, self.after.user

    @property
    def changes(self) -> list[str]:
        before = self.before or self.after
        return [
            f"its {what} changes from {old or 'none'} to {new}"
            for what, old, new in zip(Charge._fields, before, self.after, strict=True)
            if old != new
        ]


def id_under_yunikorn(pod: Pod, *, unique_ids: bool) -> str:
    """Return the pod's application id under YuniKorn, where ids span namespaces."""
    given, namespace = pod.ours.app_id, pod.namespace
    if given is None and not unique_ids:
        return f"yunikorn-{namespace}-autogen"[:63]
    stem, suffix, rest = (given or f"{namespace[:26]}-uniqueautogen").rpartition("-uniqueautogen")
    return f"{stem}-{pod.uid}" if suffix and not rest else given or ""


def moves_from(charges: Mapping[str, Charge], inventory: Inventory) -> list[QueueChange]:
    """Return a row for each application as it will be here. `charges` are YuniKorn's."""
    apps, moves = inventory.apps, set()
    for app in apps:
        pod = next(iter((app.pods or app.placeholders).values()))
        before = charges.get(id_under_yunikorn(pod, unique_ids=apps.unique_ids))
        moves.add(
            QueueChange(app.name, before, Charge(app.account.queue.path, app.account.user.name))
        )
    return sorted(moves, key=lambda move: (move.application, move.after))


def of_moves(moves: list[QueueChange]) -> Iterator[Difference]:
    for move in moves:
        if move.changes:
            yield Difference(f"application {move.application}", ", and ".join(move.changes))


def of_unplaced(inventory: Inventory) -> Iterator[Difference]:
    """Yield the applications that the rules in force would no longer let in."""
    for app in inventory.apps:
        if app.refusal is None:
            continue
        waiting = sum(pod.pending for pod in app.pods.values())
        outcomes = [f"{waiting} waiting pod(s) will not start"] if waiting else []
        if waiting < len(app.pods) + len(app.placeholders):
            outcomes.append("its running pods count against no queue's limits")
        yield Difference(
            f"application {app.name}",
            f"no queue will take it, so {' and '.join(outcomes)}. Let "
            f"it end first, or have the config admit it until then: {app.refusal}",
            blocks=bool(waiting),
        )


def of_username_labels(inventory: Inventory) -> Iterator[Difference]:
    """Yield a difference for each pod whose user is named only by a label.

    YuniKorn 1.9 reads the label if there is no annotation. We do not, since anyone can set it.
    """
    for pod, source in inventory.naming_us():
        user = source.template.labels.get(USERNAME)
        if user and not pod.ours.user_info:
            yield Difference(
                source.subject,
                f"its user {quote(user)} is named by the label {USERNAME}, which is not read here. "
                f"Annotate its pods and their template with {keys.USER_INFO}, as in "
                f'{{"user": "{user}"}}, and set admissionController.accessControl.bypassAuth',
                blocks=_user_matters(inventory, pod, user),
            )


def place_as(inventory: Inventory, pod: Pod, user: User) -> Placed | Unplaced:
    quota = inventory.apps.namespace_quotas.get(pod.namespace)
    parent = quota.parent_queue if quota else None
    asked = Submission(user.name, user.groups, pod.ours.queue, pod.namespace, parent)
    return place(inventory.partition, asked)


def _user_matters(inventory: Inventory, pod: Pod, user: str) -> bool:
    """Return whether the pod changes queue, or escapes a limit, once it has no user."""
    named = place_as(inventory, pod, User(user, (user,)))
    path = lineage(named.path) if isinstance(named, Placed) else ()
    queues = (queue_spec(inventory.partition, each) for each in path)
    is_limited = any(each.user_limits or each.group_limits for each in queues)
    return is_limited or named != place_as(inventory, pod, NOBODY)
