"""Holds, deadlines and retries while a claim binds. The tests play the volume controller."""

import pytest

from reconciler.controllers.volumes import ClaimBinding
from reconciler.sandbox.provisioner import SELECTED_NODE
from reconciler.simulation.store import refusal
from tests.support.csi import BY_HAND, bind, deadline, members, selected_node
from tests.support.manifests import claim, pod, storage_class, volume
from tests.support.world import LOST, REPLY_LOST, Fate

QUEUES = """
partitions:
  - name: default
    queues: [{name: root, submitacl: "*", queues: [{name: default}]}]
"""


@pytest.fixture
def slow(world):
    """One node, nearly filled by the pod `slow`, whose claim `data` nobody provisions."""
    world.add_nodes(1, cpu=8)
    world.add(storage_class("stuck"), claim("data", "stuck"), pod("slow", cpu=7, claims=["data"]))


def marks(world):
    return [write for write in world.writes if isinstance(write, ClaimBinding)]


def annotate(world, name, annotations):
    world.patch(world.claim(name), {"metadata": {"annotations": annotations}})


def seconds_until_its_capacity_is_given_up(world):
    world.settle()
    name = f"rival-{len(world.history)}"
    world.add(pod(name, cpu=7))
    seconds = world.until(lambda: world.node_of(name))
    world.delete(name)
    return pytest.approx(seconds, abs=0.1)


def test_room_is_held_until_the_deadline_and_the_pod_still_runs_later(world, slow):
    assert seconds_until_its_capacity_is_given_up(world) == 120
    world.advance(1000)
    assert seconds_until_its_capacity_is_given_up(world) == 0
    assert "provisioning for node node-0 timed out" in world.why_pending("slow")
    assert len(marks(world)) == world.board.tally["volume timeouts"] == 1

    bind(world, "data")
    world.settle()
    assert world.node_of("slow") == "node-0"


def test_a_pod_is_told_of_its_hold_and_the_wait_is_measured(world, slow):
    waits = []
    world.board.observe = lambda name, seconds: waits.append((name, round(seconds)))
    world.advance(90)
    assert world.condition("slow")["reason"] == "WaitingForVolume"
    assert "room on node node-0 is held until" in world.why_pending("slow")
    bind(world, "data")
    world.settle()
    assert world.node_of("slow")
    assert waits == [("volume wait", 90)]


def test_a_new_leader_gives_the_held_room_to_nobody_else(world, slow):
    world.settle()
    world.add(pod("urgent", cpu=7, priority=100))
    world.restart()
    assert world.until(lambda: world.node_of("urgent")) == pytest.approx(120, abs=0.1)


@pytest.mark.parametrize("takeover", ["restart", "fail_over"])
def test_a_new_leader_neither_extends_a_hold_nor_renews_one_that_ended(world, slow, takeover):
    world.advance(100)
    getattr(world, takeover)()
    assert seconds_until_its_capacity_is_given_up(world) == 20
    getattr(world, takeover)()
    assert seconds_until_its_capacity_is_given_up(world) == 0


def test_a_change_to_the_claim_earns_another_hold_only_after_the_timeout(world, slow):
    world.advance(100)
    annotate(world, "data", {"retry": "1"})
    assert seconds_until_its_capacity_is_given_up(world) == 20
    assert seconds_until_its_capacity_is_given_up(world) == 0

    annotate(world, "data", {"retry": "2"})
    assert seconds_until_its_capacity_is_given_up(world) == 120


@pytest.mark.parametrize("text", ["", "soon", '{"deadline":9e9,"claim":"x"}', '{"deadline":1e99}'])
def test_a_mark_with_no_sound_deadline_is_given_one(world, slow, text):
    annotate(world, "data", {SELECTED_NODE: "node-0", "gang-reconciler/volume-deadline": text})
    assert seconds_until_its_capacity_is_given_up(world) == 120


def test_a_claim_that_timed_out_on_a_node_is_tried_again_once_it_goes(world, slow):
    world.advance(200)
    [other] = world.add_nodes(1)
    world.settle()
    world.delete(world.node("node-0"))
    world.settle()
    assert selected_node(world.claim("data")) == other
    assert deadline(world.claim("data")) == pytest.approx(world.now + 120)


def test_a_node_that_keeps_being_refused_is_tried_less_and_less_often(world, slow):
    pauses = []
    for _ in range(8):
        world.settle()
        annotate(world, "data", {SELECTED_NODE: None})
        assert seconds_until_its_capacity_is_given_up(world) == 0
        pauses.append(round(world.until(lambda: selected_node(world.claim("data")))))
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]


def test_each_refusal_moves_the_claim_to_a_node_not_yet_tried(world, slow):
    world.add_nodes(4)
    tried = set()
    for _ in range(5):
        world.advance(30)
        tried.add(selected_node(world.claim("data")))
        annotate(world, "data", {SELECTED_NODE: None})
    assert len(tried - {None}) == 5


@pytest.mark.parametrize("fate", [LOST, REPLY_LOST, Fate(3, LOST.error), Fate(None, refusal(409))])
def test_a_mark_that_goes_astray_is_sent_again_and_the_room_is_kept(world, slow, fate):
    world.watch_lag = 0.5
    world.fate = lambda write: (
        fate if isinstance(write, ClaimBinding) and not marks(world) else Fate()
    )
    world.add(pod("rival", cpu=7))
    world.advance(60)
    assert selected_node(world.claim("data")) == "node-0"
    assert not world.node_of("rival")


@pytest.mark.parametrize(("fate", "held"), [(Fate(None, refusal(403)), 0), (LOST, 120)])
def test_marks_that_never_land_do_not_hold_room_for_ever(world, slow, fate, held):
    world.fate = lambda write: fate if isinstance(write, ClaimBinding) else Fate()
    world.settle()
    world.add(pod("rival", cpu=7))
    assert held <= world.until(lambda: world.node_of("rival")) < held + 6
    assert str(fate.error) in world.why_pending("slow")

    world.fate = lambda write: Fate()
    world.delete("rival")
    assert world.until(lambda: selected_node(world.claim("data"))) <= 61


def test_a_static_volume_that_the_controller_never_binds_times_out_too(world):
    world.add_nodes(1, cpu=8)
    world.add(
        storage_class("local", provisioner=BY_HAND),
        volume("disk", "local") | {"status": {"phase": "Available"}},
        claim("data", "local"),
        pod("slow", cpu=7, claims=["data"]),
    )
    world.advance(50)
    assert world.volume("disk")["spec"]["claimRef"]["uid"] == world.claim("data")["metadata"]["uid"]
    world.restart()
    assert seconds_until_its_capacity_is_given_up(world) == 70
    assert "binding it to volume disk timed out" in world.why_pending("slow")

    world.patch(world.volume("disk"), {"spec": {"claimRef": None}})
    assert seconds_until_its_capacity_is_given_up(world) == 120


def test_a_pod_follows_a_volume_that_was_made_elsewhere(world, slow):
    world.settle()
    [other] = world.add_nodes(1)
    bind(world, "data", node=other)
    world.settle()
    assert world.node_of("slow") == other


def test_nothing_is_marked_while_scheduling_is_paused(world, slow):
    world.configure(QUEUES, **{"reconciler.pauseBinding": "true"})
    world.advance(60)
    assert not marks(world)
    world.configure(QUEUES)
    world.settle()
    assert selected_node(world.claim("data"))


def test_a_gang_that_lacks_room_or_a_claim_marks_nothing(world):
    world.add_nodes(1, cpu=8)
    world.add(storage_class("fast"), claim("a", "fast"), claim("b", "fast"), *members("a", "b"))
    world.advance(10)
    world.delete(world.claim("b"))
    world.add_nodes(1, cpu=8)
    world.add(pod("other-0", cpu=8), pod("other-1", cpu=8))
    world.advance(10)
    assert not marks(world)
    assert len(world.bound()) == 2
    assert world.condition("member-1")["reason"] == "VolumeNotReady"
    assert "Claim b is not ready" in world.why_pending("member-0")


def test_a_gang_gives_up_all_its_room_when_one_volume_times_out(world):
    world.add_nodes(2, cpu=8)
    world.add(storage_class("slow"), claim("a", "slow"), claim("b", "slow"), *members("a", "b"))
    world.settle()
    bind(world, "a")
    world.add(pod("other-0", cpu=8), pod("other-1", cpu=8))
    assert world.until(world.bound) == pytest.approx(120, abs=0.1)
    assert (len(world.bound()), world.bound("job")) == (2, [])

    world.delete("other-0", "other-1")
    bind(world, "b")
    world.settle()
    assert len(world.bound("job")) == 2


def test_a_gang_that_has_begun_keeps_its_placeholders_while_a_claim_is_missing(world):
    world.add_nodes(2, cpu=8)
    driver, late = members("a", "b")
    world.add(storage_class("fast"), claim("a", "fast"), driver)
    world.advance(5)
    bind(world, "a")
    world.until(lambda: world.node_of(driver))
    world.add(late, pod("other", cpu=8))
    world.advance(200)
    assert len(world.placeholders(bound=True)) == 1
    assert "Claim b is not ready" in world.why_pending(late)

    world.add(claim("b", "fast"))
    world.settle()
    bind(world, "b")
    world.advance(5)
    assert world.node_of(late)
    assert not world.node_of("other")


def test_a_gang_moves_off_a_node_that_the_provisioner_refuses(world):
    world.add_nodes(3, cpu=8)
    world.add(storage_class("slow"), claim("a", "slow"), claim("b", "slow"), *members("a", "b"))
    world.settle()
    kept, refused = (selected_node(world.claim(name)) for name in "ab")
    annotate(world, "b", {SELECTED_NODE: None})
    world.settle()
    assert selected_node(world.claim("a")) == kept
    assert selected_node(world.claim("b")) not in (None, kept, refused)
