"""The time limit that a pod gets in its queue, and the time by which it is then gone."""

import math

from reconciler.model.config.tree import Properties
from reconciler.model.pod import Pod

LAST_GRACE_SECONDS = 1  # with 0 the pod would vanish while its containers still run
_ENDLESS_SECONDS = 10 * 365 * 86400


def limit_in_queue(pod: Pod, properties: Properties, asked: int | None) -> int | None:
    """Return the limit that the pod has asked for, after the queue's default and maximum."""
    if pod.permanent or pod.is_placeholder:
        return asked
    limit, most = asked or properties.default_time_limit, properties.max_time_limit
    return min(limit or most, most) if most else limit


def longest_stay(pod: Pod, properties: Properties | None, limit: int | None) -> float:
    """Return the seconds from its start after which a pod with this limit is deleted at once.

    A pod that was bound before its queue's maximum was lowered keeps its own limit.
    """
    if not (limit and properties and properties.max_time_limit) or pod.permanent:
        return math.inf
    return max(limit, properties.max_time_limit) + properties.max_grace


def grace_after(pod: Pod, properties: Properties | None, limit: int) -> float:
    """Return the seconds for which a pod can outlive its limit. Ten years count as for ever."""
    grace = min(pod.grace, longest_stay(pod, properties, limit) + LAST_GRACE_SECONDS - limit)
    return grace if grace < _ENDLESS_SECONDS else math.inf
