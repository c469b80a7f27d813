"""What happens in one tenant's limit or nodes is no cause to decide others' work again."""

import pytest

from reconciler.controllers.reservations import controller
from reconciler.scheduler.decide import decide
from tests.pure.reservations.helpers import HOUR, limited
from tests.support.manifests import HOSTNAME, pod, pods
from tests.support.queues import queue, queues_yaml, submitted_by

TENANTS = [f"t{number}" for number in range(12)]
EACH_USER = [{"limit": "each", "users": ["*"], "maxresources": {"vcore": 2}}]


@pytest.fixture
def decided(monkeypatch):
    """The tenants whose requests the reservation controller has decided."""
    tenants = set()

    def noting(state, ask, now, **steps):
        tenants.add(ask.lead.name.partition("-")[0])
        return decide(state, ask, now, **steps)

    monkeypatch.setattr(controller, "decide", noting)
    return tenants


@pytest.mark.parametrize("fair_share", [{}, {"fairshare.half-life": "1h"}], ids=["age", "usage"])
@pytest.mark.parametrize("tenant_is", ["a queue", "a user"])
def test_an_ending_concerns_only_the_work_under_its_own_limit(
    world, decided, tenant_is, fair_share
):
    if tenant_is == "a queue":
        leaves = [queue(name, max=2) for name in TENANTS]
        marks = {name: {"queue": name} for name in TENANTS}
    else:
        leaves = [queue("default", limits=EACH_USER)]
        marks = {name: {"annotations": submitted_by(name)} for name in TENANTS}
    world.configure(queues_yaml(*leaves, root={"properties": fair_share}))
    world.add_nodes(4, cpu=8)
    for name, own in marks.items():
        world.add(pod(f"{name}-runs", cpu=2, **own))
        world.advance(1)
        world.add(*(pod(f"{name}-{n}", cpu=f"{500 + n}m", **own) for n in range(3)))
        world.add(pod(f"{name}-whole", cpu=2, **own))
    world.advance(10)
    decided.clear()

    world.finish("t0-runs")
    world.advance(10)

    assert all(world.node_of(f"t0-{n}") for n in range(3))
    assert decided == {"t0"}


def test_an_ending_concerns_only_the_work_that_can_use_its_node(world, decided):
    world.add_nodes(len(TENANTS), cpu=2)
    for number, name in enumerate(TENANTS):
        own = {"nodeSelector": {HOSTNAME: f"node-{number}"}, **limited(HOUR)}
        world.add(pod(f"{name}-runs", cpu=2, **own))
        world.advance(1)
        world.add(*(pod(f"{name}-{n}", cpu=f"{1500 + n}m", **own) for n in range(3)))
    world.advance(10)
    decided.clear()

    world.finish("t0-runs")
    world.advance(10)

    assert world.node_of("t0-0")
    assert decided == {"t0"}


def test_an_ended_reservation_in_a_shared_limit_is_no_news_to_those_behind_at_their_own(
    world, decided
):
    world.configure(queues_yaml(queue("default", max=100, limits=EACH_USER)))
    world.add_nodes(len(TENANTS), cpu=2)
    for name in TENANTS:
        own = {"annotations": submitted_by(name)}
        world.add(pod(f"{name}-runs", cpu=2, **own))
        world.advance(1)
        world.add(*(pod(f"{name}-{n}", cpu=f"{500 + n}m", **own) for n in range(3)))
    world.add(pod("other-waits", cpu=2))
    world.advance(10)
    assert any(each.capacities and each.quotas for each in world.board.reservations)
    decided.clear()

    world.delete("other-waits")
    world.advance(10)

    assert not decided


def test_a_holder_that_comes_to_wait_for_quota_passes_its_turn_on_the_nodes_on(world):
    world.configure(queues_yaml(queue("a", max=4), queue("b"), queue("c")))
    world.add_nodes(2, cpu=4)
    on = [{"nodeSelector": {HOSTNAME: f"node-{n}"}} for n in range(2)]
    world.add(*pods("runs", 2, cpu=2, queue="c", **limited(HOUR), **on[0]))
    for name, leaf in (("first", "a"), ("second", "b")):
        world.advance(5)
        world.add(pod(name, cpu=4, queue=leaf, **on[0]))
    world.advance(5)

    def holding_nodes():
        return {each.ask.lead.name for each in world.board.reservations if each.capacities}

    assert holding_nodes() == {"first"}
    world.add(pod("urgent", cpu=4, queue="a", priority=9, **limited(9 * HOUR), **on[1]))
    world.advance(10)

    assert world.node_of("urgent") == "node-1"
    assert holding_nodes() == {"second"}
