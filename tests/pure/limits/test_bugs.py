"""No bug of ours makes a bound pod's room look free."""

import pytest

from reconciler.controllers.deadlines import DeadlineController
from reconciler.engine import reading
from reconciler.engine.engine import CacheFault
from reconciler.model import keys
from reconciler.state import cache
from reconciler.state.ledger import Ledger
from tests.support.manifests import pod
from tests.support.queues import queue, queues_yaml


@pytest.fixture
def world(world):
    world.expects_faults = True
    world.add_nodes(1, cpu=8)
    world.settle()
    return world


def break_for(monkeypatch, owner, name, is_poison):
    original = getattr(owner, name)

    def faulty(*arguments, **options):
        result = original(*arguments, **options)
        if is_poison(*arguments):
            raise KeyError("a bug")
        return result

    monkeypatch.setattr(owner, name, faulty)


def assert_counted_until_it_ends(world, name):
    world.add(pod("rival", cpu=5))
    world.advance(100)
    assert "Insufficient cpu" in world.why_pending("rival")
    world.finish(name)
    world.until(lambda: world.node_of("rival"), within=1)


@pytest.mark.parametrize("signal", ["pod", "ledger", "app"])
def test_a_bug_in_a_handler_blames_no_object_and_renews_the_controllers(world, signal):
    first_term = world.board
    getattr(world.cache.changes, signal)._handlers.insert(0, lambda *_: 1 / 0)
    world.add(pod("healthy", cpu=5))
    world.settle()
    assert world.node_of("healthy")
    assert world.board is first_term
    assert world.board.tally["faults"]
    assert_counted_until_it_ends(world, "healthy")
    assert world.board is not first_term
    assert not world.events(reason="SetAside")


def test_a_pod_with_which_no_controller_can_be_made_is_set_aside(world, monkeypatch):
    def is_poison(controller, state):
        return any(each.name == "poison" for each in state.cache.pods.values())

    break_for(monkeypatch, DeadlineController, "__init__", is_poison)
    world.cache.changes.pod.subscribe(lambda *_: 1 / 0)
    world.add(pod("poison", cpu=5, node="node-0"))
    with pytest.raises(CacheFault, match="poison"):
        world.advance(60)
    world.restart()
    assert_counted_until_it_ends(world, "poison")


@pytest.mark.parametrize("size_is_known", [True, False])
def test_a_pod_that_left_the_cache_half_changed_keeps_its_room(world, monkeypatch, size_is_known):
    break_for(monkeypatch, Ledger, "count", lambda _, entry, sign: entry.occupant.name == "poison")
    break_for(monkeypatch, reading, "effective_requests", lambda *_: not size_is_known)
    world.add(pod("poison", cpu=5, node="node-0"))
    with pytest.raises(CacheFault, match="poison"):
        world.settle()
    world.restart()
    world.add(pod("small"))
    world.advance(1)
    assert bool(world.node_of("small")) == size_is_known
    assert "a bug in the scheduler" in world.events("poison", reason="SetAside")[0]["note"]
    world.finish("poison")
    world.add(pod("next", cpu=7))
    world.until(lambda: len(world.running()) == 2, within=1)


def test_a_pod_whose_annotations_cannot_be_parsed_is_still_charged(world, monkeypatch):
    world.configure(queues_yaml(queue("a", max={"vcore": 5})))
    odd = {keys.TIME_LIMIT: "1h"}
    break_for(monkeypatch, cache, "parse_pod", lambda obj, *_: keys.TIME_LIMIT in str(obj))
    world.add(pod("bound", cpu=5, node="node-0", queue="root.a", annotations=odd))
    world.add(pod("waits", queue="root.a", annotations=odd), pod("rival", queue="root.a"))
    world.advance(1)
    assert "a bug in the scheduler" in world.why_pending("waits")
    assert "root.a" in world.why_pending("rival")


def test_a_pod_that_cannot_be_parsed_once_it_is_bound_keeps_its_room(world, monkeypatch):
    break_for(
        monkeypatch,
        cache,
        "parse_pod",
        lambda obj, *_: "'cpu': '6'" in str(obj["spec"]) and "nodeName" in obj["spec"],
    )
    world.add(pod("poison", cpu=6))
    world.advance(1)
    assert_counted_until_it_ends(world, "poison")
