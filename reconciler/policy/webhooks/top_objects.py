"""Admitting a workload's own metadata: who created it, our records on it, and its job annotations.

An operator's pod templates are not judged here, but when the operator creates the pods. So its
workload is checked against `time-limit.max` only if it names its queue.
"""

from dataclasses import replace
from itertools import islice

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.workloads.base import Adapter
from reconciler.model.workloads.catalog import ADAPTERS, parts_of, schedulers_in
from reconciler.policy.webhooks.identity import stamp_creator
from reconciler.policy.webhooks.job_annotations import check_job_annotations, lifts_time_limit
from reconciler.policy.webhooks.review import AdmissionRequest
from reconciler.policy.webhooks.rules import Rules
from reconciler.policy.webhooks.templates import DEFAULT_SCHEDULER, PodTemplate
from reconciler.policy.webhooks.time_limits import check_time_limit

RECORDS = (keys.CREATOR, keys.SUSPENSION, keys.TIMED_OUT)
_MOST_PARTS = 4096


def adapter_of(request: AdmissionRequest) -> Adapter | None:
    group, kind = request.kind.group, request.kind.kind
    return ADAPTERS.get(kind if group == "batch" else f"{kind}.{group}")


def admit_top_object(
    request: AdmissionRequest, top: PodTemplate, template: PodTemplate | None, rules: Rules
) -> list[str]:
    """Edit the workload's annotations, and return warnings. `template` is a built-in kind's."""
    adapter = adapter_of(request)
    if adapter is None or request.caller.username == rules.own_user:
        return []
    before = PodTemplate.within(request.old_object, ()) if request.old_object else None
    parts = list(islice(parts_of(top.stored.get("spec")), _MOST_PARTS))
    is_ours = rules.schedules(template) if template else _may_be_ours(adapter, top, parts, rules)
    if template and not is_ours:
        return []
    warnings = _keep_records(top, before)
    is_stamped = not (adapter.is_service and adapter.is_built_in)
    # A named creator is checked even if the pods go elsewhere today, since that can change.
    if before is None and is_stamped and (is_ours or keys.CREATOR in top.annotations):
        stamp_creator(top, request.caller, rules.routing.service)
    if not is_ours:
        return warnings
    name = (top.stored.get("metadata") or {}).get("name") or ""
    check_job_annotations(top, before, adapter.title, name)
    placed_like = template or _naming_a_queue(top, parts)
    check_time_limit(top, before, rules.queues if placed_like else None, placed_like)
    if before is None and template is None and placed_like and rules.queues:
        warnings += rules.queues.warnings(placed_like)
    if lifts_time_limit(top, before):
        warnings.append(
            f"a longer {keys.TIME_LIMIT} applies from the job's next start. "
            "To give it more time now, use `reconciler extend`"
        )
    return warnings


def _may_be_ours(adapter: Adapter, top: PodTemplate, parts: list[Json], rules: Rules) -> bool:
    """Return whether the workload's pods may come to this scheduler.

    An operator can also name us itself, by a flag. Then only our labels and annotations show that.
    """
    named = schedulers_in(parts) - {"", DEFAULT_SCHEDULER}
    if not named.isdisjoint(rules.tuning.scheduler_names) or not adapter.has_templates:
        return True
    if rules.routing.takes(replace(top, scheduler=min(named, default=DEFAULT_SCHEDULER))):
        return True
    found = (top.labels.keys() | top.annotations.keys()).difference(RECORDS)
    return not named and any(key.startswith((keys.PREFIX, keys.YUNIKORN_PREFIX)) for key in found)


def _keep_records(top: PodTemplate, before: PodTemplate | None) -> list[str]:
    """Undo changes to our records, so that a copied or re-applied manifest still passes.

    An owner may remove our other records, and so take a suspension over, but never the creator.
    """
    old, new, undone = before.annotations if before else {}, top.annotations, []
    for key in RECORDS if before else RECORDS[1:]:
        if new.get(key) != old.get(key) and (key in new or key == keys.CREATOR):
            undone += [key] if new.pop(key, None) is not None else []
            new.update({key: old[key]} if key in old else {})
    return [f"only the scheduler writes {', '.join(undone)}; left unchanged"] if undone else []


def _naming_a_queue(top: PodTemplate, parts: list[Json]) -> PodTemplate | None:
    """Return a stand-in for its pods, if it plainly says which queue they ask for."""
    metadata = (part.get("metadata") for part in parts)
    templates = (PodTemplate.within({"metadata": each}, ()) for each in metadata if _is_plain(each))
    found = next((each for each in (*templates, top) if each.queue), None)
    user = {keys.USER_INFO: top.annotations.get(keys.CREATOR, "")}
    return found and replace(found, annotations=user | found.annotations)


def _is_plain(metadata: object) -> bool:
    """Return whether the labels and annotations are maps of text.

    A CRD's schema may check nothing.
    """
    if not isinstance(metadata, dict):
        return False
    maps = (metadata.get(part) or {} for part in ("labels", "annotations"))
    return all(isinstance(m, dict) and all(isinstance(v, str) for v in m.values()) for m in maps)
