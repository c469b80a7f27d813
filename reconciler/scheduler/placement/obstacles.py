"""What keeps a pod from waiting for capacity at all."""

from reconciler.model.pod import Pod
from reconciler.model.time_limit import format_duration
from reconciler.model.topology_requests import read_topology_requests
from reconciler.model.wait_reasons import (
    BINDING_PAUSED,
    INVALID_TIME_LIMIT,
    INVALID_TOPOLOGY,
    NO_VALID_CONFIG,
    SCHEDULING_GATED,
    UNSUPPORTED,
)
from reconciler.scheduler import job_holds
from reconciler.scheduler.placement import claims
from reconciler.state.cache import Cache
from reconciler.state.leader import LeaderState
from reconciler.state.reports import WaitReason


def halt(cache: Cache) -> WaitReason | None:
    """Return why nothing at all is being scheduled, or None."""
    if cache.config is None:
        detail = "its ConfigMap is invalid (see its events), and 0 good ones are stored"
        return WaitReason(NO_VALID_CONFIG, "The scheduler has no valid queue config", detail)
    if cache.config.service.pause_binding:
        detail = "0 pods are bound while reconciler.pauseBinding is true in its ConfigMap"
        return WaitReason(BINDING_PAUSED, "An operator has paused scheduling", detail)
    return None


def obstacle(cache: Cache, pod: Pod, now: float) -> WaitReason | None:
    """Return what would stop the pod even if there were capacity. Nothing is kept for it."""
    work = pod.ours
    if work.gates:
        detail = f"{len(work.gates)} left ({', '.join(work.gates)})"
        return WaitReason(SCHEDULING_GATED, "Held by scheduling gates", detail, False, exact=True)
    if work.unsupported:
        detail = f"0 nodes were tried, as this scheduler cannot honour {work.unsupported}"
        return WaitReason(UNSUPPORTED, "The pod will not be scheduled", detail)
    if work.bad_time_limit:
        return WaitReason(
            INVALID_TIME_LIMIT, "Its time limit cannot be read", work.bad_time_limit, exact=True
        )
    if work.annotations and (fault := read_topology_requests(work.annotations).fault):
        return invalid_topology(fault)
    if wait := job_holds.obstacle(cache, pod, now):
        return wait
    queue = cache.apps.of_pod[pod.uid].account.queue
    most = queue.spec.properties.max_time_limit
    asked = most and cache.timing.asked_limit(pod)
    if most and asked and asked > most:
        allowed = f"time-limit.max of queue {queue.path} is {format_duration(most)}"
        detail = f"it asks for {format_duration(asked)}, and {allowed}"
        return WaitReason(INVALID_TIME_LIMIT, "Its time limit is too long", detail, exact=True)
    return claims.obstacle(cache, pod, now) if pod.claims or pod.shape.devices else None


def invalid_topology(fault: str) -> WaitReason:
    return WaitReason(
        INVALID_TOPOLOGY, "Its topology is invalid, so 0 pods start", fault, exact=True
    )


def refused(state: LeaderState, pod: Pod, now: float) -> WaitReason | None:
    refusal = state.refusals.get(pod.uid)
    return refusal.wait if refusal is not None and now < refusal.until else None


def switched_off(cache: Cache) -> str | None:
    """Return why no pod may be evicted at present, or None."""
    config = cache.config
    if config is None or halt(cache):
        return "scheduling is halted"
    if config.service.pause_preemption:
        return "an operator has paused preemption (reconciler.pausePreemption)"
    return None if config.partition.preemption_enabled else "preemption is off in the queue config"
