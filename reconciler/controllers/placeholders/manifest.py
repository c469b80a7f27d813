"""A placeholder pod's name and manifest.

A placeholder has no owner and none of its group's labels, so no ReplicaSet adopts it and no Service
or disruption budget counts it. It has no volumes, so a later member whose volume none of its
placeholders can reach is placed afresh.
"""

import re
from collections.abc import Iterator

from reconciler.controllers.placeholders.gang import Gang
from reconciler.controllers.placeholders.peer_rules import among_placeholders, group_label
from reconciler.controllers.placeholders.roster import Slots
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.meta import digest, is_label_value, is_qualified_name
from reconciler.model.pod import Pod
from reconciler.model.records import StandsFor
from reconciler.model.resources import format_resources
from reconciler.model.scale_up import PROTECTION
from reconciler.model.shape import PLACEMENT_FIELDS
from reconciler.model.tuning import Tuning

_NO_SIDECARS = {"sidecar.istio.io/inject": "false"}
_ANNOTATIONS = {
    **_NO_SIDECARS,
    "linkerd.io/inject": "disabled",
    **PROTECTION,
    keys.YUNIKORN_PLACEHOLDER: "true",
}


def placeholder_names(tuning: Tuning, gang: Gang, slots: Slots) -> Iterator[str]:
    """Yield names without end. They follow from the slot, so a repeated create is a conflict."""
    key, group = gang.app.key, slots.group.name
    unique = digest(tuning.scheduler_name, key.namespace, key.id + key.discriminator, group)[:8]
    stem = f"tg-{_slug(key.id, 20)}-{_slug(group, 14)}-{unique}-{gang.attempt.number}"
    yield from (f"{stem}-{slot}" for slot in reversed(range(slots.group.min_members)))
    slot = slots.group.min_members  # when some of those are slow to go
    while True:
        yield f"{stem}-{slot}"
        slot += 1


def placeholder_manifest(
    tuning: Tuning, gang: Gang, slots: Slots, lead: Pod, record: str, *, unallocated: bool
) -> Json:
    """Return a placeholder's manifest, without its name. It passes Pod Security `restricted`.

    Only one with no allocation is read by an autoscaler, so only that needs its rules about other
    pods rewritten.
    """
    like, shape = slots.sample or lead, slots.template.shape
    amounts = format_resources({n: a for n, a in shape.requests.items() if n != "pods"})
    assert gang.declaration is not None
    placement, label = (slots.sample or slots.group).shape.placement, _gang_label(gang)
    peer_rules = (
        among_placeholders(placement, gang.declaration, slots.group.name, label)
        if unallocated
        else {}
    )
    container = {
        "name": "pause",
        "image": tuning.placeholder_image,
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    spec = {
        **{name: placement[name] for name in PLACEMENT_FIELDS if name in placement},
        **peer_rules,
        "schedulerName": tuning.scheduler_name,
        "containers": [container],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "priorityClassName": like.priority_class or None,
        "imagePullSecrets": [{"name": name} for name in like.ours.pull_secrets],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": tuning.placeholder_run_as_user,
            "runAsGroup": tuning.placeholder_run_as_group,
            "fsGroup": tuning.placeholder_fs_group,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    meta = {
        "labels": _labels(tuning, gang, slots, lead),
        "annotations": _annotations(
            gang, slots, lead, {name: placement[name] for name in peer_rules}, record
        ),
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def _labels(tuning: Tuning, gang: Gang, slots: Slots, lead: Pod) -> dict[str, str]:
    """Return a placeholder's labels.

    They never include the group's own, or a ReplicaSet would adopt the placeholder and delete a
    real pod.
    """
    key, group = gang.app.key, slots.group.name
    naming = {keys.APP_ID: key.id, keys.QUEUE: lead.ours.queue or ""}
    return {
        **_NO_SIDECARS,
        **{name: value for name, value in naming.items() if value and is_label_value(value)},
        keys.PLACEHOLDER: "true",
        keys.INSTANCE: tuning.scheduler_name,
        keys.GANG: _gang_label(gang),
        keys.ATTEMPT_NUMBER: str(gang.attempt.number),
        keys.GROUP: group_label(group),
    }


def _annotations(gang: Gang, slots: Slots, lead: Pod, rules: Json, record: str) -> dict[str, str]:
    assert gang.declaration is not None
    stands_for = StandsFor(
        size=slots.size,
        labels=dict(slots.template.labels),
        host_ports=list(slots.template.shape.host_ports),
        rules=rules,
    )
    reserved = (keys.PREFIX, keys.YUNIKORN_PREFIX)
    annotations = {
        **{
            name: value
            for name, value in slots.group.annotations.items()
            if is_qualified_name(name) and not name.startswith(reserved)
        },
        **_ANNOTATIONS,
        keys.APP_ID: gang.app.key.id,
        keys.QUEUE: lead.ours.queue or "",
        keys.RECORDED_USER: gang.app.user_info,  # YuniKorn's webhook would refuse `user.info`
        keys.TASK_GROUP_NAME: slots.group.name,
        keys.TASK_GROUPS: gang.declaration.groups_text,
        keys.POLICY_PARAMETERS: gang.declaration.parameters_text,
        keys.STANDS_FOR: stands_for.text,
        keys.ATTEMPT: record,
    }
    return {name: value for name, value in annotations.items() if value}


def _gang_label(gang: Gang) -> str:
    return digest(gang.app.key.namespace, gang.app.key.id)


def _slug(text: str, length: int) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower())[:length].strip("-") or "x"
