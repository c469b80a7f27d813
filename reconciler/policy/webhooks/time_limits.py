"""Admitting the annotations that say how long a pod runs."""

from reconciler.model import keys
from reconciler.model.config.findings import quote
from reconciler.model.time_limit import format_duration, read_time_limit
from reconciler.policy.webhooks.queues import Queues
from reconciler.policy.webhooks.review import Denied
from reconciler.policy.webhooks.templates import PodTemplate


def check_time_limit(
    template: PodTemplate,
    before: PodTemplate | None,
    queues: Queues | None,
    pods: PodTemplate | None = None,
) -> None:
    """Raise Denied if the request sets a time limit that is invalid or too long.

    `pods` is a workload's template.
    """
    text = template.annotations.get(keys.TIME_LIMIT)
    if before and before.annotations.get(keys.TIME_LIMIT) == text:
        return
    limit, fault = read_time_limit(text)
    if fault:
        raise Denied(fault)
    # A controller's pod belongs to work that was accepted. It waits, and says why.
    if limit is None or queues is None or template.has_controller:
        return
    queue = queues.of(pods or template)
    most = queue.properties.max_time_limit if queue else None
    if queue and most and min(limit, (pods or template).deadline or limit) > most:
        raise Denied(
            f"{keys.TIME_LIMIT} is {format_duration(limit)}, and queue {queue.path} allows at "
            f"most {format_duration(most)} (time-limit.max)"
        )


def idle_annotations(template: PodTemplate) -> list[str]:
    """Return warnings about labels and annotations that would have no effect."""
    warnings = [
        f"{key} is an annotation, and does nothing as a label"
        for key in (keys.TIME_LIMIT, keys.OPPORTUNISTIC, keys.MOVABLE, keys.RECOVERY_TIMEOUT)
        if key in template.labels and key not in template.annotations
    ]
    value = template.annotations.get(keys.OPPORTUNISTIC, "false")
    if value not in ("true", "false"):
        warnings.append(f'{keys.OPPORTUNISTIC} is {quote(value)}, and only "true" turns it on')
    return warnings
