"""Keeping capacity for the pods that other schedulers are about to bind."""

from functools import partial

from reconciler.model.pod import Pod
from reconciler.state.commitments import Commitment, Holder, Purpose
from reconciler.state.leader import LeaderState


def follow_nominations(state: LeaderState) -> None:
    """Have a commitment for each nomination, for as long as the cache believes it."""
    state.cache.changes.nominated.subscribe(partial(_commit, state))
    for pod in state.cache.nominated.values():
        _commit(state, pod)


def _commit(state: LeaderState, changed: Pod) -> None:
    cache, kept = state.cache, None
    if (pod := cache.nominated.get(changed.uid)) and pod.nominated:
        requests, untrusted = pod.shape.requests, not cache.tuning.trusts(pod.namespace)
        holder = Holder(
            pod.uid, requests, priority=pod.priority, yields_to_guarantees=untrusted, examples=[pod]
        )
        kept = Commitment(holder, Purpose.NOMINATION, {pod.nominated: requests})
    state.commitments.put(changed.uid, kept)
