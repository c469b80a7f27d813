"""Each kind of commitment binds the requests behind it, and shows in their reasons and times."""

import pytest

from reconciler.engine.engine import FAULT_RETRY_SECONDS
from reconciler.sandbox.nodes import HOSTNAME
from reconciler.scheduler.queue import UnschedulableClasses
from reconciler.state.commitments import Commitment, Holder, Purpose
from tests.pure.reservations.helpers import HOUR, limited, on_a_port, reported
from tests.support.manifests import GPU, gang, gang_job, node, pod, pods, task_group
from tests.support.queues import queue, queues_yaml
from tests.support.victims import evicted


def keep_all(world, node, *, start, end, **fields):
    """Keep a node's GPUs from all work between two times, in seconds from now."""
    board, start, end = world.board, world.now + start, world.now + end
    holder = Holder(object(), {GPU: 8})
    capacities = {node: holder.requests}
    kept = Commitment(holder, Purpose.NOMINATION, capacities, start=start, end=end, **fields)
    board.commitments.put(holder.owner, kept)
    world.clock.at(end, lambda: board.commitments.put(holder.owner, None))


def nominated(world, made, node):
    made["spec"]["schedulerName"] = "default-scheduler"
    world.add(made)
    world.patch(made, {"status": {"nominatedNodeName": node}})


def shunning(labels):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": labels}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (on_a_port(pod("theirs")), on_a_port(pod("ours"))),
        (pod("theirs", affinity=shunning({"x": "1"})), pod("ours", labels={"x": "1"})),
        (pod("theirs", labels={"x": "1"}), pod("ours", affinity=shunning({"x": "1"}))),
    ],
    ids=["port", "their rule", "our rule"],
)
def test_a_nomination_keeps_out_what_would_stop_its_pod(world, theirs, ours):
    world.add_nodes(1, cpu=8)
    nominated(world, theirs, "node-0")
    world.add(ours, pod("harmless"))
    world.advance(5)
    assert world.node_of("harmless")
    assert not world.node_of("ours")

    world.delete("theirs")
    world.advance(1)
    assert world.node_of("ours")


@pytest.mark.parametrize("shunned", ["small", "another"])
def test_a_gang_is_not_shuffled_into_the_way_of_a_commitment(world, shunned):
    on_drivers = {"nodeSelector": {"role": "driver"}}
    sizes = {"small": 4, "big": 8}
    groups = (task_group(name, 1, cpu=cpu, labels={"x": name}) for name, cpu in sizes.items())
    marks = gang(task_group("driver", 1, **on_drivers), *groups)
    world.add(node("drivers", cpu=1, labels={"role": "driver"}), node("a", cpu=8), node("b", cpu=8))
    world.add(pod("driver", app="spark", annotations=marks, **on_drivers))
    world.advance(5)
    world.add(node("spare", cpu=5))
    nominated(world, pod("theirs", affinity=shunning({"x": shunned})), "spare")
    (lost,) = (each.node for each in world.board.allocations if each.group == "big")
    world.delete(world.node(lost), *(p for p in world.placeholders() if world.node_of(p) == lost))
    world.advance(5)

    taken = {each.node for each in world.board.allocations}
    assert ("spare" in taken) == (shunned == "another")


def test_a_pod_that_a_nomination_holds_up_is_told_so(world):
    world.add_nodes(1, cpu=2)
    nominated(world, pod("theirs", cpu=2), "node-0")
    world.fail_over()
    world.add(pod("ours"))
    world.advance(5)
    words = "kept for a pod that another scheduler is placing"
    assert world.condition("ours")["message"].startswith(f"No node fits ({words})")
    assert reported(world, "ours")["nodes"]["excluded"] == [{"rule": words, "nodes": 1}]


def test_work_is_expected_to_start_when_a_lost_members_quota_is_given_up(world):
    world.configure(queues_yaml(queue("default", max=2)))
    world.add_nodes(1)
    world.add(gang_job("mpi", 2))
    world.until(lambda: len(world.bound("mpi")) == 2)
    world.add(pod("rival"))
    world.finish("mpi-1", phase="Failed")
    world.advance(5)
    answer = reported(world, "rival")
    assert [(each["used"], each["kept"]) for each in answer["limits"]] == [(1000, 1000)]
    assert answer["expectedStart"] == pytest.approx(25, abs=1.1)
    assert world.until(lambda: world.node_of("rival")) == pytest.approx(25, abs=1)


def test_short_work_runs_before_a_commitment_and_long_work_is_promised_its_end(world):
    [node] = world.add_nodes(1, gpus=8)
    world.settle()
    keep_all(world, node, start=HOUR, end=2 * HOUR)
    world.add(pod("long", gpus=8, **limited(2 * HOUR)))
    world.advance(10)
    world.add(pod("short", gpus=8, **limited(600)))
    world.advance(10)
    assert world.node_of("short")
    assert reported(world, "long")["startsBy"] == pytest.approx(2 * HOUR - 10, abs=2)
    world.note_promises()
    waited = world.until(lambda: world.node_of("long"), within=3 * HOUR)
    assert waited == pytest.approx(2 * HOUR - 20, abs=2)


@pytest.mark.parametrize(("limit", "start"), [(HOUR, 2), (3 * HOUR, 5)])
def test_work_is_expected_in_the_first_gap_that_is_long_enough(world, limit, start):
    [node] = world.add_nodes(1, gpus=8)
    world.settle()
    keep_all(world, node, start=60, end=2 * HOUR)
    keep_all(world, node, start=4 * HOUR, end=5 * HOUR)
    world.add(*pods("job", 2, gpus=8, **limited(limit)))
    world.advance(10)
    assert reported(world, "job-0")["expectedStart"] == pytest.approx(start * HOUR - 10, abs=2)
    assert reported(world, "job-1")["expectedStart"] >= 5 * HOUR - 10


@pytest.mark.parametrize(("start", "runs"), [(2 * HOUR, True), (HOUR / 2, False)])
def test_work_with_no_limit_is_kept_off_only_from_the_lead_time_on(world, start, runs):
    [node] = world.add_nodes(1, gpus=8)
    world.settle()
    keep_all(world, node, start=start, end=3 * HOUR, lead=HOUR)
    world.add(pod("open-ended", gpus=8))
    world.advance(10)
    assert bool(world.node_of("open-ended")) == runs


@pytest.mark.parametrize("change_leader", [None, "restart", "fail_over"])
def test_a_preemptor_leaves_alone_what_its_own_leafs_earlier_work_has_gathered(
    world, change_leader
):
    world.configure(queues_yaml(queue("a", guaranteed={GPU: 8}), queue("b")))
    world.add_nodes(3, gpus=8)
    world.add(pod("ending", gpus=8, queue="b", run_seconds=200, node="node-1"))
    endless = {"restartPolicy": "Always", "stop_seconds": 20}
    world.add(pod("service", gpus=8, queue="b", node="node-2", **endless))
    world.add(gang_job("large", 2, gpus=8, queue="a"))
    world.advance(10)
    world.add(pod("small", gpus=8, queue="a"))
    world.until(lambda: evicted(world), within=90)
    if change_leader:
        world.advance(2)
        getattr(world, change_leader)()
    world.until(lambda: world.node_of("small"), within=90)
    assert (evicted(world), world.node_of("small")) == (["service"], "node-2")
    assert world.until(lambda: world.bound("large")) < 200


def test_what_a_bug_in_the_sieve_has_missed_is_tried_again(world, monkeypatch):
    world.expects_faults, world.excused = True, {"I8"}
    world.add_nodes(1, gpus=8)
    world.add(*pods("job", 2, gpus=8))
    world.advance(10)
    monkeypatch.setattr(UnschedulableClasses, "may_fit", lambda *_: 1 / 0)
    world.delete("job-0")
    world.settle()
    assert world.board.tally["faults"]
    assert not world.node_of("job-1")
    assert world.until(lambda: world.node_of("job-1")) <= FAULT_RETRY_SECONDS + 1
