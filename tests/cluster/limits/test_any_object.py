"""Whatever the API server stores, the leader goes on, and no step takes much time or memory.

No step may take 250 ms of CPU, and memory may not rise by 50 MiB. The cluster is small, so this
does not show costs that grow with it. `--odd-rounds 10` tries more objects than the suite does.
"""

import itertools
import re
from contextlib import suppress

import pytest

from reconciler.kube import kinds
from reconciler.kube.errors import ApiError, Refused
from reconciler.sandbox.objects import name_of
from tests.support import operator_crds
from tests.support.costs import STEP_MIB, STEP_SECONDS, peak_mib, reset_peak
from tests.support.devices import claim_template, device_class, from_templates, gpus, resource_slice
from tests.support.manifests import pod, taint
from tests.support.odd_objects import POOL, SCENES, odd_scene

TIME_EACH_STEP = """
import asyncio.events, sys, time, anyio

def timed(handle, run=asyncio.events.Handle._run):
    began = time.thread_time()
    run(handle)
    if (spent := time.thread_time() - began) > 0.02:
        print(f"a step took {spent:.3f} s", file=sys.stderr)

asyncio.events.Handle._run = timed
anyio.run = lambda *given, run=anyio.run, **options: run(*given)  # uvloop's steps cannot be timed
"""
_TRIES = 30  # to make an odd object that the API server will store


async def store(cluster, obj, **options):
    """Not through `cluster.create`, which waits for the test's own watches to decode it."""
    kind, namespace = await cluster._resolve(obj)
    path = kind.path(cluster.scheduler_namespace if kind == kinds.CONFIG_MAPS else namespace)
    await cluster.api.create(path, obj, **options)
    return f"{path}/{name_of(obj)}"


async def store_scene(cluster, name, seed):
    """Return the paths of its objects, and what is odd about them."""
    for attempt in range(_TRIES):
        (subject, *others), changes = odd_scene(name, f"{seed}.{attempt}")
        (sample, *_), _ = odd_scene(name, f"{seed}.{attempt}", most_copies=3)
        if name == "Namespace":  # one takes long to go
            sample["metadata"]["name"] = subject["metadata"]["name"] = f"odd-{seed}"
        try:
            # The API server takes minutes to list thousands of errors, so it sees a few first.
            await store(cluster, sample, dry_run=True)
        except ApiError:  # some make its handler panic, and it then hangs up
            continue
        try:
            paths = [await store(cluster, subject)]
        except ApiError as error:
            if isinstance(error, Refused) or re.search("too large|larger than", str(error)):
                continue
            raise
        return paths + [await store(cluster, each) for each in others], changes
    pytest.fail(f"The API server has stored no odd {name}")


async def remove(cluster, paths):
    for path in reversed(paths):
        with suppress(Refused):  # it has gone
            await cluster.api.delete(path, grace_seconds=0)
            await cluster.api.send("merge", path, {"metadata": {"finalizers": None}})
    await cluster.api.delete(kinds.PODS.path(cluster.namespace), grace_seconds=0)


@pytest.mark.timeout(0)
async def test_odd_objects_of_every_kind(install, cluster, needs_devices, start_patched, request):
    await install(*operator_crds.ALL)
    cluster.violations = list  # the checker's arithmetic is for objects of ordinary size
    cluster.expects_kubelet_rejection = True
    await cluster.add_nodes(4, labels=POOL)
    await cluster.add_nodes(1, taints=[taint("plain")])
    await cluster.create(device_class(), resource_slice("node-0", gpus(8)), claim_template("one"))
    leader = await start_patched(TIME_EACH_STEP, max_unbound_placeholders=5)
    await cluster.create(pod("loads-cel", resourceClaims=from_templates("one")))
    await cluster.until_running("loads-cel")

    def have_an_outcome():
        waiting = (name_of(each) for each in cluster.pods() if not cluster.node_of(each))
        return all(cluster.why_pending(name) for name in waiting if name.startswith("odd"))

    first, rounds = request.config.getoption("fault_seed"), request.config.getoption("odd_rounds")
    served = await cluster.api.get("/apis/resource.k8s.io")
    names = [*SCENES]
    if not any(each["version"] == "v1alpha3" for each in served["versions"]):
        names.remove("DeviceTaintRule")
    excesses = []
    for seed, name in itertools.product(range(first, first + rounds), names):
        before, logged = reset_peak(leader.pid), len(leader.log())
        paths, changes = await store_scene(cluster, name, seed)
        print(seed, name, changes)
        await cluster.create(pod("plain", tolerations=[{"key": "plain", "operator": "Exists"}]))
        await cluster.until(lambda: cluster.node_of("plain"))
        await cluster.until(have_an_outcome)
        await remove(cluster, paths)
        steps = re.findall(r"a step took (\S+) s", leader.log()[logged:])
        seconds, mib = max(map(float, steps), default=0), peak_mib(leader.pid) - before
        print(f"  {seconds} s, {mib:.0f} MiB")
        if seconds > STEP_SECONDS or mib > STEP_MIB:
            excesses.append(f"{seconds} s and {mib:.0f} MiB for {name}, seed {seed}: {changes}")

    assert not excesses
    assert leader.log().count('"leading"') == 1
    assert await leader.is_leader()
