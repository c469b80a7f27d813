"""On random devices and claims, we run just the pods that the real kube-scheduler would.

In each round every case gets one more pod. kube-scheduler says on which nodes it would put a twin
of that pod, and allocates nothing. Then we get the pod, so later rounds meet our own allocations.
The checker judges each of those (I12). `--device-cases 400` tries more than the suite does.

On 400 cases the two agreed on 1,180 of 1,200 pods. The rest are where kube-scheduler 1.34.3 is no
guide, so only our allocation is validated. It misjudges `distinctAttribute`. It refuses some pods
that fit, after passing over a partition or drawing counters for admin access. And it gives a pod up
when one node's devices break a constraint of an `All` request.
"""

from collections import Counter, defaultdict
from itertools import filterfalse

import anyio
import pytest

from reconciler.sandbox.objects import name_of
from reconciler.simulation.store import merged
from tests.support.devices import ADMIN_ACCESS
from tests.support.oracle.devices import FEATURES, GIVEN_UP, Case, has_shares
from tests.support.oracle.extender import noting_extender

ROUNDS = 3
CASES_IN_A_CLUSTER = 100


def pytest_generate_tests(metafunc):
    seeds = range(metafunc.config.getoption("device_cases"))
    batches = [
        alike[first:][:CASES_IN_A_CLUSTER]
        for alike in (list(filter(has_shares, seeds)), list(filterfalse(has_shares, seeds)))
        for first in range(0, len(alike), CASES_IN_A_CLUSTER)
    ]
    metafunc.parametrize("seeds", batches, ids=lambda each: f"from seed {each[0]}")


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("needs_devices")
async def test_we_run_the_pods_that_kube_scheduler_would(cluster, seeds):
    cases, feasible, probes = list(map(Case, seeds)), defaultdict(set), []
    gate = "" if has_shares(seeds[0]) else "DRAConsumableCapacity"
    await build(cluster, cases)
    async with (
        noting_extender(feasible) as extender,
        cluster.plane.kube_scheduler(qps=500, without_gate=gate, extenders=[extender]) as reference,
    ):
        # No pod is to hold back room from a later one, as it would not under kube-scheduler.
        await cluster.start_scheduler(reservation_delay_seconds=3600)
        for number in range(ROUNDS):
            probes += await play(
                cluster, reference, [case.probe(number) for case in cases], feasible
            )

    disagreements, beyond = [], []
    for each in probes:
        node, allowed = cluster.node_of(each.pod), feasible[twin_of(each)]
        if node not in (allowed or {None}):
            excused = each.may_be_judged_wrongly or (node and each.may_be_refused_wrongly)
            (beyond if excused else disagreements).append(
                f"{name_of(each.pod)}: we chose {node}, and kube-scheduler allows "
                f"{sorted(allowed)}. {cluster.why_pending(each.pod)}"
            )
    print("Different, where kube-scheduler is known to err:", *beyond, sep="\n")
    assert not disagreements, "\n".join(disagreements)

    ran = Counter(bool(feasible[twin_of(each)]) for each in probes)
    seen = Counter(
        (name, bool(feasible[twin_of(each)])) for each in probes for name in each.features
    )
    print(f"{ran[True]} pods ran and {ran[False]} waited. By feature:")
    print({name: (seen[name, True], seen[name, False]) for name in FEATURES})
    assert min(ran[True], ran[False]) >= len(probes) / 10


def twin_of(probe):
    return f"{name_of(probe.pod)}-twin"


async def for_all(act, objects):
    async with anyio.create_task_group() as tasks:
        for each in objects:
            tasks.start_soon(act, each)


async def build(cluster, cases):
    async def take(taken):
        claim, status = taken
        await cluster.patch(await cluster.create(claim), {"status": status}, subresource="status")

    home = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": cluster.namespace}}
    await cluster.patch(home, {"metadata": {"labels": ADMIN_ACCESS}})
    await for_all(cluster.create, [each for case in cases for each in case.objects])
    await for_all(take, [each for case in cases for each in case.taken])


async def play(cluster, reference, probes, feasible):
    """Pods that we leave waiting stay, so that a bind which comes late is noticed too."""
    theirs = {"spec": {"schedulerName": "default-scheduler"}}
    twins = [merged(each.pod, theirs | {"metadata": {"name": twin_of(each)}}) for each in probes]
    await for_all(cluster.create, [need for each in probes for need in each.needs])
    await for_all(cluster.create, twins)
    await cluster.until(
        lambda: reference.exit_code or all(map(cluster.why_pending, twins)), timeout=60
    )
    assert reference.exit_code is None, reference.log_tail()
    for each in probes:
        # Where all devices are asked for and one node's break a constraint, it tries no other node.
        if "a claim constraint would not be satisfied" in cluster.why_pending(twin_of(each)):
            each.features.add(GIVEN_UP)
    await for_all(cluster.delete, twins)

    def is_settled(probe):
        may_wait = probe.may_be_judged_wrongly or not feasible[twin_of(probe)]
        waits = may_wait and cluster.why_pending(probe.pod)
        return waits or cluster.node_of(probe.pod)

    await for_all(cluster.create, [each.pod for each in probes])
    with anyio.move_on_after(30):  # a pod that we do not bind is a disagreement
        await cluster.until(lambda: all(map(is_settled, probes)), timeout=60)
    return probes
