"""The real kube-scheduler and our policy agree, for every pod and node, on whether it may go there.

Nothing is ever bound and no controller runs, so every pod is judged against the same cluster.
ORACLE_SEEDS="3 4 5" tries other clusters.
"""

import os
from collections import Counter

import anyio
import pytest

from reconciler.engine.kind_groups import STORAGE_KINDS
from reconciler.kube import kinds
from reconciler.kube.connection import connect
from reconciler.kube.kinds import Kind
from reconciler.model.tuning import Tuning
from reconciler.sandbox.control_plane import control_plane
from reconciler.sandbox.objects import name_of, uid_of
from reconciler.scheduler.placement import fit, obstacles
from reconciler.state.cache import Cache
from tests.support.oracle.extender import noting_extender
from tests.support.oracle.scenario import RULES, Scenario

SEEDS = [int(seed) for seed in os.environ.get("ORACLE_SEEDS", "1").split()]
LEAST_OF_EACH_VERDICT = 25

_ACCOUNTS = Kind("v1", "ServiceAccount", "serviceaccounts")
_KINDS = {
    kind.name: kind
    for kind in (kinds.NAMESPACES, _ACCOUNTS, kinds.NODES, kinds.PODS, *STORAGE_KINDS)
}


@pytest.mark.parametrize("seed", SEEDS)
async def test_kube_scheduler_allows_each_pod_the_same_nodes(seed, tmp_path):
    scenario = Scenario(seed)
    async with (
        control_plane(tmp_path, controllers=False) as plane,
        connect(plane.kubeconfig) as connection,
        connection.client(connections=6) as api,
    ):
        await _build(api, scenario)
        stored = {kind: (await api.get(kind.path()))["items"] for kind in _KINDS.values()}
        theirs = await _their_verdicts(plane, api, scenario)
    ours = _our_verdicts(stored)

    # Before 1.34, kube-scheduler overlooks the host ports of sidecars.
    unsure = () if plane.has_devices else ("host ports", "several at once")
    disagreements = [
        f"{name} ({rule}): only we allow {sorted(ours[name] - theirs[name])}, "
        f"only kube-scheduler allows {sorted(theirs[name] - ours[name])}\n{scenario.specs[name]}"
        for name, rule in scenario.probes.items()
        if ours[name] != theirs[name] and rule not in unsure
    ]
    assert not disagreements, "\n".join(disagreements)

    nodes, allowed, refused = len(stored[kinds.NODES]), Counter(), Counter()
    for name, rule in scenario.probes.items():
        allowed[rule] += len(theirs[name])
        refused[rule] += nodes - len(theirs[name])
    verdicts = {rule: (allowed[rule], refused[rule]) for rule in RULES}
    print(verdicts)
    assert allowed.total() + refused.total() >= 2000
    assert not {r: both for r, both in verdicts.items() if min(both) < LEAST_OF_EACH_VERDICT}


async def _build(api, scenario):
    uids = {}

    def path(obj, *parts):
        return _KINDS[obj["kind"]].path(obj["metadata"].get("namespace"), *parts)

    async def create(obj):
        for owner in obj["metadata"].get("ownerReferences", ()):
            owner["uid"] = uids[owner["name"]]
        uids[name_of(obj)] = uid_of(await api.create(path(obj), obj))
        if "status" in obj and obj["kind"] != "Node":
            await api.patch(path(obj, name_of(obj), "status"), {"status": obj["status"]})
        if name_of(obj) in scenario.terminating:
            await api.delete(path(obj, name_of(obj)))  # no kubelet or controller finishes it

    for kind in _KINDS:
        async with anyio.create_task_group() as tasks:
            for obj in scenario.objects:
                if obj["kind"] == kind:
                    tasks.start_soon(create, obj)


async def _their_verdicts(plane, api, scenario):
    feasible = {name: set() for name in scenario.probes}
    async with (
        noting_extender(feasible) as extender,
        plane.kube_scheduler(qps=500, extenders=[extender]),
    ):
        with anyio.fail_after(150):
            while not await _all_are_judged(api):  # noqa: ASYNC110
                await anyio.sleep(0.5)
    return feasible


async def _all_are_judged(api):
    unbound = (await api.get(kinds.PODS.path(), {"fieldSelector": "spec.nodeName="}))["items"]
    conditions = [pod["status"].get("conditions") for pod in unbound]
    errors = [each for each in conditions if each and each[0]["reason"] != "Unschedulable"]
    assert not errors
    return all(conditions)


def _our_verdicts(stored):
    # By default we are stricter than kube-scheduler about a node with no CSINode entry.
    cache = Cache(Tuning(scheduler_name="default-scheduler", require_csi_node=False))
    for namespace in stored[kinds.NAMESPACES]:
        cache.put_namespace(namespace)
    for node in stored[kinds.NODES]:
        cache.put_node(node, 0)
    for pod in stored[kinds.PODS]:
        cache.put_pod(pod, 0)
    for kind in STORAGE_KINDS:
        for obj in stored[kind]:
            cache.storage.put(kind.name, obj)
    return {
        pod.name: set()
        if obstacles.obstacle(cache, pod, 0)
        else {node.name for node in cache.nodes if fit.fits_on(cache, pod, node.name)}
        for pod in cache.pods.values()
        if pod.pending
    }
