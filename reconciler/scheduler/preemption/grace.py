"""How long a victim gets to stop, and which terminating pods a plan can count on."""

from reconciler.model.config.tree import Properties
from reconciler.model.pod import Pod
from reconciler.state.cache import Cache

OVERDUE_SECONDS = 30.0  # past its grace period, a pod is no longer counted on
_SKEW_SECONDS = 5.0  # between the API server's clock and ours
_DEFAULTS = Properties()


def max_grace(cache: Cache, pod: Pod) -> int:
    app = cache.apps.of_pod.get(pod.uid)
    return (app.account.queue.spec.properties if app else _DEFAULTS).max_grace


def grace_of(cache: Cache, pod: Pod) -> int:
    """Return the grace period that its eviction carries. A deletion may have had any."""
    return max_grace(cache, pod) if pod.deleting else min(pod.grace, max_grace(cache, pod))


def lingers(cache: Cache, pod: Pod, now: float) -> bool:
    """Return whether it has been deleted, and has more grace left than a victim would get."""
    if pod.gone_by is None or pod.terminal:
        return False
    return pod.gone_by > now + max_grace(cache, pod) + _SKEW_SECONDS


def leaving_pods(cache: Cache, now: float) -> list[Pod]:
    """Return the terminating pods that will be gone as soon as a victim would."""
    terminating = (cache.pods[uid] for uid in cache.ledger.terminating if isinstance(uid, str))
    return [pod for pod in terminating if is_leaving(cache, pod, now)]


def is_leaving(cache: Cache, pod: Pod, now: float) -> bool:
    return now < (pod.gone_by or 0) + OVERDUE_SECONDS and not lingers(cache, pod, now)
