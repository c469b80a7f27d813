"""Admitting pods and the workloads that make them.

`mutate` is repeatable: given its own result, it changes nothing. So `verify`, which sees the object
after every other webhook, only has to ask whether `mutate` would still change a user or a record.
"""

from reconciler.model import keys
from reconciler.model.config.findings import clip, quote
from reconciler.model.declaration import Declaration, read_declaration
from reconciler.model.json import Json
from reconciler.model.ray import ray_job_id
from reconciler.model.trust import CONTROLLER_MANAGER
from reconciler.model.tuning import Tuning
from reconciler.policy.webhooks import own_keys
from reconciler.policy.webhooks.gang_annotations import annotation_faults, misplaced_keys
from reconciler.policy.webhooks.identity import stamp
from reconciler.policy.webhooks.job_annotations import check_job_annotations, lifts_time_limit
from reconciler.policy.webhooks.node_name import send_through_queue
from reconciler.policy.webhooks.review import AdmissionRequest, Admitted, Denied
from reconciler.policy.webhooks.routing import label
from reconciler.policy.webhooks.rules import Rules
from reconciler.policy.webhooks.sizes import check_size
from reconciler.policy.webhooks.templates import DEFAULT_SCHEDULER, TEMPLATE_PATHS, PodTemplate
from reconciler.policy.webhooks.time_limits import check_time_limit, idle_annotations
from reconciler.policy.webhooks.top_objects import RECORDS, admit_top_object

MAX_ANNOTATION_CHARACTERS = 256 * 1024
"""Characters in the annotations of a pod or template. This is the API server's limit, which it
applies only after the webhook."""

# These copy a template that we have seen. One whose copy we changed would make another, and so on.
_COPIERS = {
    "ReplicaSet": (CONTROLLER_MANAGER, "system:serviceaccount:kube-system:deployment-controller"),
    "Job": (CONTROLLER_MANAGER, "system:serviceaccount:kube-system:cronjob-controller"),
}


def mutate(request: AdmissionRequest, rules: Rules) -> Admitted:
    if request.object is None or request.caller.username in _COPIERS.get(request.kind.kind, ()):
        return Admitted()
    template, top = _template_of(request), PodTemplate.within(request.object, ())
    warnings = _admit(request, template, rules) if template else []
    warnings += admit_top_object(request, top, template, rules)
    return Admitted([*top.edits(), *(template.edits() if template else ())], warnings)


def verify(request: AdmissionRequest, rules: Rules) -> Admitted:
    if request.object is None or request.caller.username in _COPIERS.get(request.kind.kind, ()):
        return Admitted()
    given, wanted = _template_of(request), _template_of(request)
    warnings, changed = [], []
    if given and wanted:
        if not given.path and given.scheduler not in rules.tuning.scheduler_names:
            return Admitted()  # it missed its routing, and is another scheduler's for good
        warnings, changed = _admit(request, wanted, rules), own_keys.changed_keys(wanted, given)
        if given.node != wanted.node:
            changed.append("affinity in place of spec.nodeName")
    given_top, top = (PodTemplate.within(request.object, ()) for _ in range(2))
    warnings += admit_top_object(request, top, wanted, rules)
    # A Job is charged to its template's user, so it may do without a creator.
    records = (key for key in RECORDS if wanted is None or key in given_top.annotations)
    changed += [
        key for key in records if top.annotations.get(key) != given_top.annotations.get(key)
    ]
    if changed:
        raise Denied(
            f"the scheduler's mutating webhook did not get to set {_listed(changed)}. Try again; "
            "if this persists, another webhook undoes its work or it is not registered"
        )
    return Admitted([], warnings)


def _template_of(request: AdmissionRequest) -> PodTemplate | None:
    """Return the pod, or the template of a built-in workload."""
    path = TEMPLATE_PATHS.get((request.kind.group, request.kind.kind))
    return None if path is None else PodTemplate.within(request.object or {}, path)


def _admit(request: AdmissionRequest, template: PodTemplate, rules: Rules) -> list[str]:
    """Edit the template, and return warnings."""
    size = sum(map(len, (*template.annotations, *template.annotations.values())))
    if size > MAX_ANNOTATION_CHARACTERS and rules.schedules(template):
        raise Denied(
            f"the annotations have {size} characters; the most is {MAX_ANNOTATION_CHARACTERS}"
        )
    before = PodTemplate.within(request.old_object, template.path) if request.old_object else None
    if rules.schedules(template):
        check_size(template, before)
        name = ((request.object or {}).get("metadata") or {}).get("name") or ""
        check_job_annotations(template, before, request.kind.kind, name)
    if template.path:
        warnings = _admit_workload(request, template, before, rules)
    elif before is None:
        warnings = _admit_new_pod(request, template, rules)
    else:
        warnings = _admit_pod_update(request, template, before, rules)
    # By now a pod names the scheduler that it will have, and the user that decides its queue.
    if template.scheduler in rules.tuning.scheduler_names or (
        template.path and rules.schedules(template)
    ):
        check_time_limit(template, before, rules.queues)
        warnings += idle_annotations(template)
        if before is None and rules.queues and not template.has_controller:
            warnings += rules.queues.warnings(template)
        if template.path and request.object is not None:
            warnings += misplaced_keys(PodTemplate.within(request.object, ()), template)
    return warnings


def _admit_new_pod(request: AdmissionRequest, pod: PodTemplate, rules: Rules) -> list[str]:
    if not rules.schedules(pod):
        return _unheeded_gang(pod, rules)
    if request.caller.is_kubelet and pod.scheduler not in rules.tuning.scheduler_names:
        return []  # a static pod runs already, and evicting its mirror would free nothing
    if request.caller.username == rules.own_user and own_keys.is_placeholder(pod):
        return []
    own_keys.refuse_new_placeholder(pod, None)
    routing = rules.routing
    warnings = _check_gang(pod, None, rules.tuning)
    warnings += stamp(pod, request.caller, routing.service, copied=_is_copy(pod.stored))
    warnings += own_keys.drop_records(pod)
    if pod.scheduler not in rules.tuning.scheduler_names:
        pod.scheduler = rules.tuning.scheduler_name
    if not pod.app_id and (ray_job := ray_job_id(pod.labels, pod.annotations)):
        pod.labels[keys.APP_ID] = ray_job
    if routing.labelled:
        preemptible = rules.preemptible_classes.get(pod.priority_class, True)
        label(
            pod, routing.namespace, unique_id=rules.tuning.unique_app_ids, preemptible=preemptible
        )
    may_name_a_node = routing.trusted or request.caller.is_kubelet
    if pod.node and not may_name_a_node and rules.serves_node(pod.node):
        warnings += send_through_queue(pod, rules.queues)
    return warnings


def _admit_pod_update(
    request: AdmissionRequest, pod: PodTemplate, before: PodTemplate, rules: Rules
) -> list[str]:
    if pod.scheduler not in rules.tuning.scheduler_names:
        return []
    if request.caller.username == rules.own_user and request.sub_resource == "status":
        return []
    if before.node and lifts_time_limit(pod, before):
        raise Denied(
            f"{keys.TIME_LIMIT} cannot be raised or removed on a pod that is bound. "
            "To give its job more time, use `reconciler extend`"
        )
    if changed := own_keys.changed_keys(pod, before):
        recorded_for = pod.annotations.get(keys.RECORDED_FOR)
        uid = (before.stored.get("metadata") or {}).get("uid")
        is_reapplied_copy = recorded_for not in (None, uid)
        if not is_reapplied_copy:
            raise Denied(f"{_listed(changed)} cannot be added, changed or removed on a pod")
        own_keys.restore_keys(pod, before)
        return [f"left as they were: {_listed(changed)}", *_check_gang(pod, before, rules.tuning)]
    return _check_gang(pod, before, rules.tuning)


def _admit_workload(
    request: AdmissionRequest, template: PodTemplate, before: PodTemplate | None, rules: Rules
) -> list[str]:
    """Edit a workload's template, and return warnings.

    Its records need no check, since they are dropped from each of its pods.
    """
    ours = rules.schedules(template)
    if not (ours or rules.routing.could_take(template)):
        return []
    if ours:
        own_keys.refuse_new_placeholder(template, before)
        warnings = _check_gang(template, before, rules.tuning)
    else:
        warnings = _unheeded_gang(template, rules)

    # A named user is checked even if the pods go elsewhere today, since the namespace may opt in.
    user_info = template.annotations.get(keys.USER_INFO)
    if before and (before.scheduler, rules.schedules(before)) == (template.scheduler, ours):
        # The workload stays its creator's. A new stamp would restart its pods, or be refused.
        earlier = before.annotations.get(keys.USER_INFO)
        if ours and earlier and not user_info and not rules.routing.service.bypass_auth:
            template.annotations[keys.USER_INFO] = earlier
        if not user_info or user_info == earlier:
            return warnings
    if ours or user_info:
        assert request.object is not None
        # Under another scheduler, nobody has checked the user that the template kept.
        kept = before is not None and user_info == before.annotations.get(keys.USER_INFO)
        copied = kept or _is_copy(request.object)
        warnings += stamp(template, request.caller, rules.routing.service, copied=copied)
    return warnings


def _is_copy(obj: Json) -> bool:
    """Return whether the object was plainly copied from another, along with its user."""
    annotations = (obj.get("metadata") or {}).get("annotations") or {}
    return (
        keys.RECORDED_FOR in annotations
        or "cronjob.kubernetes.io/instantiate" in annotations  # kubectl create job --from
        or (obj.get("status") or {}).get("phase") in ("Succeeded", "Failed")
    )


def _check_gang(template: PodTemplate, before: PodTemplate | None, tuning: Tuning) -> list[str]:
    """Check the gang annotations that the request adds or changes, and return warnings."""
    new, old = template.annotations, before.annotations if before else {}
    if tuning.disable_gangs:
        return []
    faults, warnings = annotation_faults(template, before), list[str]()
    declared = read_declaration(new)
    earlier = read_declaration(old)
    if declared and _gist(declared) != _gist(earlier):
        faults += filter(None, [declared.fault(tuning.max_gang_members)])
    if declared and not (earlier and earlier.warnings == declared.warnings):
        warnings += declared.warnings
    style = new.get(keys.GANG_STYLE)
    if style and style not in ("elastic", "rigid", old.get(keys.GANG_STYLE)):
        faults.append(f"{keys.GANG_STYLE} is {quote(style)}, and must be elastic or rigid")
    if faults and tuning.invalid_gangs == "reject":
        raise Denied("; ".join(faults))
    return [*faults, *warnings]


def _gist(declared: Declaration | None) -> object:
    return declared and (declared.groups_text, declared.parameters_text, declared.faults)


def _unheeded_gang(template: PodTemplate, rules: Rules) -> list[str]:
    return [
        f"{key} means nothing to {DEFAULT_SCHEDULER}; "
        f"set schedulerName: {rules.tuning.scheduler_name}"
        for key in (keys.TASK_GROUPS, keys.GANG)
        if template.scheduler == DEFAULT_SCHEDULER and key in template.annotations
    ]


def _listed(names: list[str]) -> str:
    return ", ".join(map(clip, names[:10]))
