"""What keeps a pod from waiting for room at all."""

from reconciler.model.pod import Pod
from reconciler.policy import claims
from reconciler.state.cache import Cache
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Wait


def halt(cache: Cache) -> Wait | None:
    """Why nothing at all is being scheduled."""
    if cache.config is None:
        detail = "its ConfigMap is invalid (see its events), and 0 good ones are stored"
        return Wait("NoValidConfig", "The scheduler has no valid queue config", detail)
    if cache.config.service.pause_binding:
        detail = "0 pods are bound while reconciler.pauseBinding is true in its ConfigMap"
        return Wait("BindingPaused", "An operator has paused scheduling", detail)
    return None


def obstacle(cache: Cache, pod: Pod, now: float) -> Wait | None:
    """What would stop the pod even if there were room. Such a pod holds nothing."""
    work = pod.ours
    if work.gates:
        detail = f"{len(work.gates)} left ({', '.join(work.gates)})"
        return Wait("SchedulingGated", "Held by scheduling gates", detail, False, exact=True)
    if work.unsupported:
        detail = f"0 nodes were tried, as this scheduler cannot honour {work.unsupported}"
        return Wait("Unsupported", "The pod will not be scheduled", detail)
    return claims.obstacle(cache, pod, now) if pod.claims else None


def refused(state: LeaderState, pod: Pod, now: float) -> Wait | None:
    refusal = state.refusals.get(pod.uid)
    return refusal.wait if refusal is not None and now < refusal.until else None
