"""What a tenant writes wins no turn that the operator or the scheduler has not given."""

import pytest

from reconciler.kube.errors import Unreachable
from reconciler.simulation.store import merged
from tests.support import operators as op
from tests.support.manifests import pod, priority_class, resource_quota
from tests.support.operators import VOLCANO
from tests.support.world import Fate

LIMIT = "gang-reconciler/time-limit"


@pytest.mark.parametrize(
    ("scope", "first"), [("Terminating", "member"), ("PriorityClass", "earlier")]
)
def test_a_pod_group_gives_no_priority_that_a_quota_rations(world, scope, first):
    scoped = {"scopeSelector": {"matchExpressions": [{"scopeName": scope, "operator": "Exists"}]}}
    world.add(
        priority_class("high", 100), merged(resource_quota("q", {"pods": 0}), {"spec": scoped})
    )
    world.add(op.pod_group(VOLCANO, "g", minMember=1, priorityClassName="high"))
    world.add(pod("earlier"), pod("member", **op.in_volcano("g")))
    world.advance(1)
    world.add_nodes(1, cpu=1)
    world.advance(5)
    assert [each["metadata"]["name"] for each in world.bound()] == [first]


@pytest.mark.parametrize(("limit", "bound"), [("30s", True), ("100h", False)])
def test_reserved_room_is_lost_if_the_limit_is_raised_before_the_binding(world, limit, bound):
    world.add_nodes(1, cpu=8)
    world.add(pod("running", cpu=4, activeDeadlineSeconds=3600), pod("large", cpu=8))
    world.advance(60)
    world.fate = lambda write: Fate(None, Unreachable("no connection"))
    world.add(pod("short", annotations={LIMIT: "1m"}))
    world.advance(1)
    world.patch("short", {"metadata": {"annotations": {LIMIT: limit}}})
    world.fate = lambda write: Fate()
    world.advance(30)
    assert bool(world.node_of("short")) == bound
