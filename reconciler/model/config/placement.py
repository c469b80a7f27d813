"""Which queue an application goes to, and what a dynamic queue looks like.

Everything here is a function of the config, never of the dynamic queues that exist now: that is
what makes a reload equal to a cold start.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import orjson

from reconciler.model import keys
from reconciler.model.config.findings import clip, quote
from reconciler.model.config.tree import (
    MAX_QUEUE_DEPTH,
    QUEUE_NAME,
    QUEUE_NAME_RULE,
    ROOT,
    WILDCARD,
    ChildTemplate,
    Partition,
    PlacementRule,
    Properties,
    QueueSpec,
    is_absolute,
    lineage,
)
from reconciler.model.config.values import integer, quota_amount, resource_name
from reconciler.model.quantity import INT64_MAX
from reconciler.model.resources import Resources

DEFAULT_QUEUE = "root.default"
RECOVERY_QUEUE = "root.@recovery@"


@dataclass(frozen=True, slots=True)
class Submission:
    user: str
    groups: tuple[str, ...]
    queue: str | None
    namespace: str
    parent_queue: str | None = None


@dataclass(frozen=True, slots=True)
class Placed:
    path: str
    warning: str | None = field(default=None, compare=False)  # it is not the queue that was named


@dataclass(frozen=True, slots=True)
class Unplaced:
    message: str


@dataclass(frozen=True, slots=True)
class _Miss:
    """Why one rule gave no queue. After a final miss, no other rule is tried."""

    reason: str
    final: bool = False


def place(partition: Partition, submission: Submission) -> Placed | Unplaced:
    misses, named = [], None
    for number, rule in enumerate(partition.rules, 1):
        outcome = _follow(partition, rule, submission)
        if isinstance(outcome, str):
            outcome = _enter(partition, outcome, submission)
        if isinstance(outcome, str):
            return _placed(partition, submission, outcome, named)
        if (
            rule.name == "provided"
            and submission.queue
            and rule.filter.admits(submission.user, _groups(submission))
        ):
            named = outcome
        misses.append(f"rule {number} ({_label(rule)}): {outcome.reason}")
        if outcome.final:
            return Unplaced(f"placement was refused: {'; '.join(misses)}")
    if DEFAULT_QUEUE in partition.queues:
        outcome = _enter(partition, DEFAULT_QUEUE, submission)
        if isinstance(outcome, str):
            return _placed(partition, submission, outcome, named)
        misses.append(f"fallback: {outcome.reason}")
    else:
        misses.append(f"there is no {DEFAULT_QUEUE} to fall back on")
    return Unplaced(f"no placement rule matched: {'; '.join(misses)}")


def _placed(partition: Partition, submission: Submission, path: str, named: _Miss | None) -> Placed:
    asked = (submission.queue or "").lower()
    asked = asked if is_absolute(asked) else f"{ROOT}.{asked}"
    if named is None or asked == path:
        return Placed(path)
    warning = f"The pod names queue {clip(asked)}, and was placed in {path}: {named.reason}"
    leaves = [each.path for each in partition.queues.values() if each.leaf]
    if asked not in leaves and (close := get_close_matches(asked[:100], leaves, n=1, cutoff=0.8)):
        warning += f"; did you mean {close[0]}?"
    return Placed(path, warning)


def _label(rule: PlacementRule) -> str:
    return f"{rule.name} {clip(rule.value)}" if rule.name in ("tag", "fixed") else rule.name


def _groups(submission: Submission) -> tuple[str, ...]:
    return submission.groups or (submission.user,)


def _name(rule: PlacementRule, submission: Submission) -> str | _Miss:
    match rule.name, rule.value:
        case "provided", _:
            return submission.queue or _Miss("the pod names no queue")
        case "user", _:
            return submission.user
        case "fixed", _:
            return rule.value
        case "tag", "namespace":
            return submission.namespace
        case "tag", "namespace.parentqueue":
            return submission.parent_queue or _Miss(
                f"namespace {submission.namespace} has no {keys.PARENT_QUEUE} annotation"
            )
    return _Miss("it yields no name")


def _follow(
    partition: Partition, rule: PlacementRule, submission: Submission, *, as_parent: bool = False
) -> str | _Miss:
    """Return the path that a rule and its parents spell, or why they spell none."""
    name = _name(rule, submission)
    if isinstance(name, _Miss):
        return name
    if not rule.filter.admits(submission.user, _groups(submission)):
        return _Miss(f"its filter leaves out user {quote(submission.user)}")
    name = name.lower()
    if rule.name != "user" and is_absolute(name) and (as_parent or name != ROOT):
        path = name
    else:
        parent = _parent(partition, rule.parent, submission)
        if isinstance(parent, _Miss):
            return parent
        path = f"{parent}.{name if rule.name == 'fixed' else name.replace('.', '_dot_')}"
    if path.count(".") >= MAX_QUEUE_DEPTH:
        return _Miss(f"{quote(path)} is over {MAX_QUEUE_DEPTH} levels deep", final=True)
    for part in path.split("."):
        if not QUEUE_NAME.fullmatch(part):
            return _Miss(f"{quote(part)} is not a queue name ({QUEUE_NAME_RULE})", final=True)
    if path not in partition.queues and not rule.create:
        return _Miss(f"queue {path} is not configured and the rule does not create queues")
    return path


def _parent(
    partition: Partition, rule: PlacementRule | None, submission: Submission
) -> str | _Miss:
    if rule is None:
        return ROOT
    path = _follow(partition, rule, submission, as_parent=True)
    if isinstance(path, _Miss):
        return _Miss(f"parent rule ({_label(rule)}): {path.reason}", path.final)
    if path in partition.queues and partition.queues[path].leaf:
        return _Miss(f"parent rule ({_label(rule)}) gives {path}, which is a leaf", final=True)
    return path


def _enter(partition: Partition, path: str, submission: Submission) -> str | _Miss:
    """Return the path if this submission may run there, or else why not."""
    if RECOVERY_QUEUE in lineage(path):
        return _Miss(f"queue {RECOVERY_QUEUE} is reserved")
    configured = [partition.queues[each] for each in lineage(path) if each in partition.queues]
    nearest = configured[0]
    if nearest.path == path and not nearest.leaf:
        return _Miss(f"queue {path} is a parent, and only leaves take applications")
    user, groups = submission.user, _groups(submission)
    if not any(
        queue.submit_acl.allows(user, groups) or queue.admin_acl.allows(user, groups)
        for queue in configured
    ):
        return _Miss(f"user {quote(user)} (groups {clip(', '.join(groups))}) may not use {path}")
    if nearest.path != path and nearest.leaf:
        return _Miss(f"queue {path} cannot be created under the leaf {nearest.path}", final=True)
    return path


@dataclass(frozen=True, slots=True)
class NamespaceQuota:
    """What a namespace's annotations ask for. None means that they do not say."""

    max: Resources | None = None
    guaranteed: Resources | None = None
    max_applications: int | None = None
    parent_queue: str | None = None
    problems: tuple[str, ...] = ()


def parse_namespace_quota(annotations: Mapping[str, str] | None) -> NamespaceQuota:
    """Return the quota in a namespace's annotations.

    A bad value is left out and reported, and the good ones beside it still apply.
    """
    ours = {
        key: text.strip()
        for key, text in (annotations or {}).items()
        if key.startswith(keys.YUNIKORN_PREFIX) and text.strip()
    }
    problems: list[str] = []

    def amounts(key: str, quantities: Mapping[str, Any]) -> dict[str, int]:
        result = {}
        for name, quantity in quantities.items():
            try:
                if isinstance(quantity, list | dict):
                    raise ValueError('it must be a quantity such as "8"')
                result[resource_name(name)] = quota_amount(name, str(quantity))
            except ValueError as error:
                problems.append(f"{key}: {clip(name)} is ignored: {error}")
        return result

    def json_amounts(key: str) -> dict[str, int]:
        try:
            decoded = orjson.loads(ours.get(key, "{}"))
        except orjson.JSONDecodeError:
            decoded = None
        if isinstance(decoded, dict):
            return amounts(key, decoded)
        problems.append(
            f"{key} is ignored: {quote(ours[key])} is not a JSON object such as "
            '{"cpu": "8", "memory": "32Gi"}'
        )
        return {}

    maximum = json_amounts(keys.NAMESPACE_QUOTA)
    if keys.NAMESPACE_QUOTA not in ours:
        for name, key in (("cpu", keys.NAMESPACE_MAX_CPU), ("memory", keys.NAMESPACE_MAX_MEMORY)):
            if key in ours:
                maximum |= amounts(key, {name: ours[key]})
    guaranteed = {name: n for name, n in json_amounts(keys.NAMESPACE_GUARANTEED).items() if n}
    max_applications = 0
    try:
        max_applications = integer(0, INT64_MAX)(ours.get(keys.NAMESPACE_MAX_APPS, "0"))
    except ValueError as error:
        problems.append(f"{keys.NAMESPACE_MAX_APPS} is ignored: {error}")
    return NamespaceQuota(
        max=maximum or None,
        guaranteed=guaranteed or None,
        max_applications=max_applications or None,
        parent_queue=ours.get(keys.PARENT_QUEUE),
        problems=tuple(problems),
    )


def queue_spec(
    partition: Partition, path: str, namespace_quota: NamespaceQuota | None = None
) -> QueueSpec:
    """Return the configured queue at this path, or the dynamic leaf that would be made there."""
    if path in partition.queues:
        return partition.queues[path]
    if path == RECOVERY_QUEUE:
        return QueueSpec(path, ROOT, leaf=True, dynamic=True)
    template = _template_above(partition, path) or ChildTemplate()
    quota = namespace_quota or NamespaceQuota()
    amounts = quota if quota.max or quota.guaranteed else template
    return QueueSpec(
        path,
        path.rpartition(".")[0],
        leaf=True,
        dynamic=True,
        max=amounts.max or {},
        guaranteed=amounts.guaranteed or {},
        max_applications=quota.max_applications or template.max_applications,
        properties=_dynamic_properties(partition, path, template),
        raw_properties=template.raw_properties,
    )


def dynamic_parent(partition: Partition, path: str) -> QueueSpec:
    """Return the configured queue at this path, or a parent that only hands the template down."""
    return partition.queues.get(path) or QueueSpec(
        path,
        path.rpartition(".")[0],
        leaf=False,
        dynamic=True,
        template=_template_above(partition, path),
    )


def _dynamic_properties(partition: Partition, path: str, template: ChildTemplate) -> Properties:
    """Return the template's properties, with the state and the terms of eviction from above."""
    own, written = template.properties, template.raw_properties
    queue = next(filter(None, map(partition.queues.get, lineage(path))), None)
    above = queue.properties if queue else own
    return replace(
        own,
        held_by=above.held_by or own.held_by,
        closed_by=above.closed_by or own.closed_by,
        max_grace=(own if "preemption.max-grace" in written else above).max_grace,
        budget_patience=(own if "preemption.budget-patience" in written else above).budget_patience,
    )


def _template_above(partition: Partition, path: str) -> ChildTemplate | None:
    # A running application can keep a queue whose parent has since become a leaf.
    above = (partition.queues.get(each) for each in lineage(path))
    return next((queue.template for queue in above if queue and not queue.leaf), None)


def charged_group(leaf_to_root: Iterable[QueueSpec], groups: Collection[str]) -> str | None:
    """Return the one group, or "*", whose limits an application counts against."""
    for queue in leaf_to_root:
        for group in queue.group_limits:
            if group in groups:
                return group
        if WILDCARD in queue.group_limits:
            return WILDCARD
    return None
