"""Which jobs move, and where to."""

import pytest

from reconciler.sandbox.nodes import HOSTNAME
from tests.pure.devices.helpers import equip
from tests.pure.moves.helpers import (
    YES,
    moves,
    nodes_of,
    pinned,
    place,
    scattered,
    starts,
    stays_waiting,
)
from tests.support import devices
from tests.support import job_controllers as c
from tests.support.calendars import calendar, window
from tests.support.clouds import autoscale, bought, group
from tests.support.fabric import MODEL, PREFERRED, REQUIRED, members, racks, racks_of
from tests.support.manifests import GPU, claim, container, pod, storage_class, volume
from tests.support.queues import queue, queues_yaml

LIMIT = "gang-reconciler/time-limit"


def test_the_fewest_jobs_move_and_of_those_the_smallest(world):
    world.add_nodes(4, gpus=8)
    for node, sizes in enumerate([(1, 1), (3,), (2,)]):
        for number, gpus in enumerate(sizes):
            place(world, f"node-{node}", f"job-{node}-{number}", gpus)
    pinned(world, "node-3")
    world.add(pod("large", gpus=8))
    starts(world)
    assert moves(world) == ["job-2-0"]


@pytest.mark.parametrize(("asked", "moved"), [(1, ["one"]), (4, ["four"]), (5, ["four", "one"])])
def test_no_more_of_a_node_is_cleared_than_is_needed(world, asked, moved):
    world.add_nodes(2, gpus=8)
    for name, gpus in (("one", 1), ("four", 4), ("three", 3)):
        place(world, "node-0", name, gpus)
    world.add(pod("large", gpus=asked, nodeSelector={HOSTNAME: "node-0"}))
    starts(world)
    assert moves(world) == moved


def test_nothing_moves_unless_every_job_has_somewhere_to_go(world):
    world.add_nodes(4, gpus=8)
    for name in "ab":
        place(world, "node-0", name, 2)
    for node, used in (("node-1", 5), ("node-2", 6), ("node-3", 7)):
        pinned(world, node, used)
    pinned(world, "node-2", 1, "ends")
    world.add(pod("large", gpus=8))
    assert stays_waiting(world)
    world.delete("ends")
    starts(world)
    assert moves(world) == ["a", "b"]


def test_a_dearer_node_is_cleared_if_the_cheapest_ones_jobs_cannot_all_go(world):
    world.add_nodes(4, gpus=8)
    place(world, "node-0", "wide", 6)
    for name in "ab":
        place(world, "node-1", name, 3)
    for node in ("node-2", "node-3"):
        pinned(world, node, 5)
    world.add(pod("large", gpus=8))
    starts(world)
    assert moves(world) == ["a", "b"]


def test_a_destination_is_held_against_work_of_any_priority(world):
    world.judge_at_rest()
    world.add_nodes(2, gpus=8)
    pinned(world, "node-1", 6)
    small = place(world, "node-0", "small", 2, kind=c.PyTorchJob, size=1, stop_seconds=20)
    world.add(pod("large", gpus=8))
    world.until(lambda: world.events(reason="Moved"))
    world.add(pod("urgent", gpus=2, priority=1000))
    world.advance(10)
    assert "kept for a job that is being moved" in world.why_pending("urgent")
    world.advance(20)
    assert (world.node_of("large"), nodes_of(world, small)) == ("node-0", ["node-1"])
    assert not world.node_of("urgent")


def test_a_destination_is_given_up_if_the_job_does_not_come_back(world):
    world.add_nodes(2, gpus=8)
    pinned(world, "node-1", 6)
    place(world, "node-0", "small", 2).is_down = True
    world.add(pod("large", gpus=8))
    starts(world)
    world.add(pod("next", gpus=2))
    assert 320 < starts(world, "next", within=400) < 335


def test_later_small_work_does_not_take_the_place_that_a_move_was_waiting_for(world):
    world.add_nodes(2, gpus=8)
    small = place(world, "node-0", "small")
    pinned(world, "node-1", 7, restartPolicy="Always")
    pinned(world, "node-1", 1, "ends", restartPolicy="Always")
    world.add(pod("large", gpus=8))
    world.advance(5)
    world.add(pod("later", gpus=1))
    world.advance(100)
    world.delete("ends")
    assert starts(world) < 1
    world.advance(1)
    assert nodes_of(world, small) == ["node-1"]


def test_a_move_takes_nothing_that_is_reserved_for_earlier_work(world):
    world.judge_at_rest()
    scattered(world, marks=YES | {LIMIT: "9h"})
    world.patch("on-node-1", {"metadata": {"annotations": {LIMIT: "2h"}}})
    world.add(pod("earlier", gpus=8, nodeSelector={HOSTNAME: "node-1"}))
    world.advance(5)
    world.add(pod("large", gpus=8))
    assert stays_waiting(world)


def test_a_promised_start_is_only_brought_forward(world):
    scattered(world, marks=YES | {LIMIT: "9h"})
    world.patch("on-node-1", {"metadata": {"annotations": {LIMIT: "2h"}}})
    world.add(pod("large", gpus=8))
    world.advance(10)
    assert [each.promised for each in world.board.reservations] == [True]
    world.note_promises()
    starts(world)
    assert world.node_of("large") == "node-0"


@pytest.mark.parametrize(("most", "is_moved"), [(11, True), (10, False)])
def test_a_moved_job_keeps_its_quota_and_frees_none(world, most, is_moved):
    world.configure(queues_yaml(queue("default", max={GPU: most})))
    small = scattered(world, stop_seconds=10)
    world.add(pod("large", gpus=8))
    assert stays_waiting(world) != is_moved
    assert nodes_of(world, small) == ["node-1" if is_moved else "node-0"]


def test_a_rack_is_freed_for_a_gang(world):
    world.add(*racks(a1=2, a2=2))
    place(world, "a1-0", "x")
    place(world, "a1-1", "y", 2)
    pinned(world, "a2-0")
    world.add(*members("train", 2, REQUIRED))
    world.until(lambda: len(world.bound("train")) == 2, within=60)
    assert (racks_of(world, "train"), moves(world)) == (["a1", "a1"], ["x", "y"])


@pytest.mark.parametrize("topology", [REQUIRED, PREFERRED])
@pytest.mark.parametrize("kind", [c.Job, c.JobSet, c.PyTorchJob])
def test_a_gang_moves_whole_and_only_to_one_rack(world, kind, topology):
    world.add(*racks(a1=1, a2=2, a3=1))
    gang = place(world, "a1-0", "gang", 3, kind=kind, size=2, marks=YES | c.GANG | topology)
    pinned(world, "a2-0", 5)
    pinned(world, "a2-1", 5)
    pinned(world, "a2-1", 1, "ends")
    pinned(world, "a3-0", 5)
    world.add(pod("large", gpus=8))
    assert stays_waiting(world)
    world.delete("ends")
    starts(world)
    world.advance(5)
    assert (nodes_of(world, gang), gang.retries_spent) == (["a2-0", "a2-1"], 0)


@pytest.mark.parametrize("kind", [*c.BATCH_KINDS, c.Deployment, c.LeaderWorkerSet, c.RayCluster])
def test_each_kind_comes_back_at_its_destination(world, kind):
    world.add_nodes(2, gpus=8)
    pinned(world, "node-1")
    work = place(world, "node-0", "work", kind=kind, size=2, stop_seconds=3)
    world.advance(20)
    count = len(c.running(work))
    world.add(pod("large", gpus=8))
    starts(world)
    world.advance(30)
    assert (nodes_of(world, work), work.retries_spent) == (["node-1"] * count, 0)
    assert not world.board.commitments


def test_a_job_keeps_its_model(world):
    world.add_nodes(1, gpus=8, labels={MODEL: "H100"})
    world.add_nodes(1, gpus=8, labels={MODEL: "T4"})
    small = place(world, "node-0", "small")
    world.add(pod("large", gpus=8, nodeSelector={MODEL: "H100"}))
    assert stays_waiting(world)
    world.add_nodes(1, gpus=2, labels={MODEL: "H100"})
    starts(world)
    world.advance(1)
    assert nodes_of(world, small) == ["node-2"]


def test_a_job_is_moved_off_a_host_port_and_its_own_is_kept_for_it(world):
    world.add_nodes(2, gpus=8)
    serving = {"containers": [container(cpu=1, ports=[{"containerPort": 80, "hostPort": 80}])]}
    small = place(world, "node-0", "small", kind=c.PyTorchJob, stop_seconds=20, **serving)
    world.add(pod("large", nodeSelector={HOSTNAME: "node-0"}, **serving))
    world.until(lambda: world.events(reason="Moved"))
    world.add(pod("rival", **serving))
    world.advance(30)
    assert (world.node_of("large"), nodes_of(world, small)) == ("node-0", ["node-1"])


@pytest.mark.parametrize("is_local", [False, True])
def test_a_job_goes_only_where_its_volume_can(world, is_local):
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    world.add(storage_class("disk"), claim("data", "disk", volumeName="disk", annotations=bound))
    world.add(volume("disk", "disk", node="node-0" if is_local else None))
    scattered(world, claims=["data"])
    world.add(pod("large", gpus=8))
    assert stays_waiting(world) == is_local


@pytest.mark.parametrize("is_named", [False, True])
def test_devices_are_freed_unless_their_claim_is_named(world, is_named):
    equip(world, 2, 2)
    world.add(devices.claim_template("two", devices.request(count=2)))
    world.add(devices.resource_claim("own"))
    one = devices.from_templates("one")
    pinned(world, "node-1", 0, resourceClaims=one)
    claims = devices.from_claims("own") if is_named else one
    small = place(world, "node-0", "small", 0, resourceClaims=claims)
    world.add(pod("large", resourceClaims=devices.from_templates("two")))
    assert stays_waiting(world) == is_named
    assert nodes_of(world, small) == ["node-0" if is_named else "node-1"]


@pytest.mark.parametrize("fields", [{}, {"evict": True}, {"queues": ["root.team"]}])
def test_a_job_is_moved_shortly_before_a_window(world, fields):
    world.add_nodes(2, gpus=8)
    small, stays = place(world, "node-0", "small"), place(world, "node-0", "stays", marks={})
    opening = window("w", world.now + 7200, 600, nodes={HOSTNAME: "node-0"}, lead=0, **fields)
    world.configure(queues_yaml(queue("default"), queue("team")), **calendar(opening))
    assert 6560 < world.until(lambda: nodes_of(world, small) == ["node-1"], within=7200) < 6580
    assert "for the window w" in world.events(reason="Moved")[0]["note"]
    assert nodes_of(world, stays) == ["node-0"]


@pytest.mark.parametrize(("limit", "is_moved"), [("1h", True), ("3h", False)])
def test_a_job_is_not_moved_into_a_window(world, limit, is_moved):
    scattered(world, marks=YES | {LIMIT: limit})
    opening = window("w", world.now + 7200, 600, nodes={HOSTNAME: "node-1"})
    world.configure(queues_yaml(queue("default")), **calendar(opening))
    world.add(pod("large", gpus=8))
    assert stays_waiting(world) != is_moved


@pytest.mark.parametrize("marks", [YES, {}])
def test_work_that_jobs_move_for_buys_no_node(world, marks):
    scattered(world, marks=marks, stop_seconds=20)
    cloud = autoscale(world, group())
    world.add(pod("large", gpus=8))
    starts(world, within=400)
    world.advance(400)
    assert len(bought(cloud)) == (0 if marks else 1)


def test_preemption_prefers_a_victim_that_has_somewhere_to_go(world):
    soon = {"properties": {"preemption.delay": "1s"}}
    world.configure(queues_yaml(queue("default"), queue("owner", guaranteed={GPU: 8}), root=soon))
    world.add_nodes(3, gpus=8)
    small = place(world, "node-0", "small", marks=YES | {LIMIT: "5m"})
    newer = place(world, "node-1", "newer", marks={})
    pinned(world, "node-2")
    world.add(pod("large", gpus=8, queue="owner"))
    starts(world)
    world.advance(1)
    assert world.events(reason="Preempted")
    assert world.node_of("large") == "node-0"
    assert (len(c.running(small)), c.job_named(world, newer.name).last_requeue) == (1, None)


@pytest.mark.parametrize("gpus", [2, 8])
def test_a_move_does_not_delay_a_guarantee(world, gpus):
    world.judge_at_rest()
    owner = queue("owner", guaranteed={GPU: 8}, properties={"preemption.delay": "1s"})
    safe = queue("safe", properties={"preemption.policy": "disabled"})
    world.configure(queues_yaml(queue("default"), owner, safe))
    world.add_nodes(2, gpus=8)
    pinned(world, "node-1", 6, queue="safe")
    slow = {"stop_seconds": 100, "terminationGracePeriodSeconds": 100}
    place(world, "node-0", "small", 2, kind=c.PyTorchJob, **slow)
    world.add(pod("large", gpus=8, **slow))
    world.until(lambda: world.events(reason="Moved"))
    world.add(pod("owed", gpus=gpus, queue="owner"))
    assert starts(world, "owed", within=110) < (3 if gpus == 2 else 101)
    assert not world.events(reason="Preempted")
