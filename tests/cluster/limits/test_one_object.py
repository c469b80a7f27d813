"""One object, or one bug of ours, holds up nobody else."""

import orjson
import pytest

from reconciler.kube import kinds
from reconciler.kube.errors import Refused
from reconciler.lifecycle.preflight import survey
from reconciler.settings import Settings
from tests.pure.limits.test_cel import COSTLY
from tests.pure.limits.test_set_aside import shunning
from tests.support.chart import start_with_webhooks
from tests.support.devices import (
    claim_template,
    device_class,
    from_claims,
    from_templates,
    gpus,
    opaque,
    request,
    resource_claim,
    resource_slice,
)
from tests.support.manifests import container, gang, job, pod, task_group

HUGE = [container(cpu=6, args=["a"] * 110_000)]
BREAK_A_HANDLER_AND_THE_CACHE = """
from reconciler.controllers.status import ConditionController
from reconciler.engine import engine
from reconciler.state.ledger import Ledger

def pod_changed(self, old, new, original=ConditionController._pod_changed):
    if old is None and new.name == "healthy":
        raise KeyError("a bug in a handler")
    original(self, old, new)

def count(self, entry, sign, original=Ledger.count):
    if getattr(entry.occupant, "name", None) == "poison":
        raise KeyError("a bug in the cache")
    original(self, entry, sign)

ConditionController._pod_changed, Ledger.count = pod_changed, count
engine.FAULT_RETRY_SECONDS = 1
"""


async def test_claims_that_cannot_be_read_stop_neither_the_watch_nor_a_list(cluster, needs_devices):
    await cluster.add_nodes(1)
    await cluster.create(device_class(), resource_slice("node-0", gpus(2)))
    first = await cluster.start_scheduler()
    odd = {"half": b'{"a":"\\ud800"}', "deep": b'{"a":%s%s}' % (b"[" * 1100, b"]" * 1100)}
    for name, raw in odd.items():
        await cluster.create(resource_claim(name, config=[opaque(orjson.Fragment(raw))]))
        await cluster.create(pod(name, resourceClaims=from_claims(name)))
    await cluster.create(claim_template("t", request(where=COSTLY["joined lists"][0])))
    await cluster.create(pod("cel", resourceClaims=from_templates("t")))
    await cluster.create(resource_claim("later"), pod("later", resourceClaims=from_claims("later")))
    await cluster.until_running("later")
    await cluster.until(lambda: all("cannot be read" in cluster.why_pending(each) for each in odd))
    await cluster.until(lambda: "10 MB for one device" in cluster.why_pending("cel"))
    events = await cluster.until(lambda: cluster.events("deep", reason="SetAside"))
    assert events[0]["regarding"]["kind"] == "ResourceClaim"

    await cluster.create(job("huge", 0, completions=1, containers=HUGE))
    said = {each.subject: each.message for each in await survey(cluster.api, Settings())}
    assert "cannot be read" in said[f"Pod {cluster.namespace}/deep"]
    assert "over 100,000 JSON values" in said[f"Job {cluster.namespace}/huge"]

    await first.terminate()
    await cluster.start_scheduler()
    await cluster.create(resource_claim("last"), pod("last", resourceClaims=from_claims("last")))
    await cluster.until_running("last")


async def test_the_webhooks_name_the_limit_and_let_a_stored_pod_end(cluster):
    await cluster.add_nodes(1, cpu=8)
    stored = pod("stored", node="node-0", containers=HUGE)
    stored["metadata"]["finalizers"] = ["example.com/keep"]
    await cluster.create(stored)
    await start_with_webhooks(cluster)
    groups = gang(task_group("d", 1), task_group("w", 19_999, cpu="1m", **shunning(500)))
    for refused, limit in [
        (pod("p", annotations=groups), r"500 terms about other pods \(the limit is 64\)"),
        (job("j", 1, **shunning(65)), "the pod template has 65 terms"),
        (pod("p", containers=HUGE), "over 100,000 JSON values"),
    ]:
        with pytest.raises(Refused, match=limit):
            await cluster.create(refused)

    await cluster.create(pod("rival", cpu=3))
    await cluster.until(lambda: "Insufficient cpu" in cluster.why_pending("rival"))
    await cluster.api.delete(kinds.PODS.path(cluster.namespace, "stored"), grace_seconds=0)
    await cluster.patch("stored", {"metadata": {"finalizers": None}})
    await cluster.until_running("rival")


async def test_no_node_is_filled_twice_after_a_bug(cluster, start_patched):
    cluster.expects_traceback = True
    await cluster.add_nodes(1, cpu=8)
    replica = await start_patched(BREAK_A_HANDLER_AND_THE_CACHE)
    await cluster.create(pod("healthy", cpu=3))
    await cluster.until(lambda: replica.log().count('"leading"') == 2)
    await cluster.until_running("healthy")
    assert "listing again" not in replica.log()

    await cluster.create(pod("poison", cpu=3, node="node-0"))
    await cluster.until(lambda: cluster.events("poison", reason="SetAside"))
    await cluster.create(pod("rival", cpu=3))
    await cluster.until(lambda: "Insufficient cpu" in cluster.why_pending("rival"))
    await cluster.finish("poison")
    await cluster.until_running("rival")
