"""Admitting the annotations that ask for a gang and set its recovery timeout."""

from reconciler.model import keys
from reconciler.model.recovery import read_recovery_timeout
from reconciler.model.sources.catalog import read_gang_annotation
from reconciler.policy.webhooks.templates import PodTemplate


def annotation_faults(template: PodTemplate, before: PodTemplate | None) -> list[str]:
    """Return the faults of the gang annotations that the request adds or changes."""
    faults = []
    for part, key, read in (
        ("annotations", keys.GANG, read_gang_annotation),
        ("labels", keys.GANG, read_gang_annotation),
        ("annotations", keys.RECOVERY_TIMEOUT, read_recovery_timeout),
    ):
        text = getattr(template, part).get(key)
        if text is not None and not (before and getattr(before, part).get(key) == text):
            faults.append(read(text.strip())[1])
    return [fault for fault in faults if fault]


def misplaced_keys(workload: PodTemplate, template: PodTemplate) -> list[str]:
    queue = () if template.queue else (keys.QUEUE,)
    return [
        f"{key} does nothing on the workload itself; put it in its pod template's annotations"
        for key in (*queue, keys.GANG, keys.RECOVERY_TIMEOUT, keys.MOVABLE)
        if key in workload.annotations | workload.labels
        and key not in template.annotations | template.labels
    ]
