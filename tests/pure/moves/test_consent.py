"""Which jobs may be moved, and when."""

import pytest

from reconciler.controllers.preemption.moves import MoveController
from reconciler.sandbox.nodes import HOSTNAME
from tests.pure.moves.helpers import (
    MOVABLE,
    YES,
    explained,
    moves,
    nodes_of,
    pinned,
    place,
    scattered,
    starts,
    stays_waiting,
)
from tests.support import job_controllers as c
from tests.support.manifests import pod
from tests.support.queues import budget, queue, queues_yaml

LIMIT = "gang-reconciler/time-limit"


def configure(world, other_keys=None, **properties):
    world.configure(queues_yaml(queue("default", properties=properties)), **(other_keys or {}))


def test_a_small_job_moves_and_spends_no_retry(world):
    world.judge_at_rest()
    small = scattered(world, run_seconds=900, stop_seconds=5)
    world.add(pod("large", gpus=8))

    assert 30 < starts(world) < 37
    assert (world.node_of("large"), nodes_of(world, small)) == ("node-0", ["node-1"])
    (event,) = world.events(reason="Moved")
    assert event["note"].endswith("It is requeued, and node node-1 is held for it")
    assert world.board.tally["moves root.default"] == 1
    assert not world.board.tally["victims root.default"]

    world.until(lambda: small.outcome)
    assert (small.outcome, small.retries_spent) == ("Complete", 0)
    requeue = c.job_named(world, "small").last_requeue
    assert (requeue.reason, requeue.by, requeue.move) == ("Moved", f"{world.namespace}/large", None)
    assert not world.board.commitments


@pytest.mark.parametrize(
    ("said", "of_queue", "is_moved"),
    [
        (None, "disabled", False),
        (None, "enabled", True),
        (" True", "disabled", True),
        ("false", "enabled", False),
        ("yes", "enabled", False),
        ("", "enabled", False),
    ],
)
def test_consent_is_the_pods_or_else_its_queues(world, said, of_queue, is_moved):
    configure(world, moves=of_queue)
    scattered(world, marks={} if said is None else {MOVABLE: said})
    world.add(pod("large", gpus=8))
    assert stays_waiting(world) != is_moved
    warnings = [each["note"] for each in world.events(type="Warning") if MOVABLE in each["note"]]
    assert bool(warnings) == (said in ("yes", ""))
    assert all(f'"{said}"' in each.replace("'", '"') for each in warnings)


def test_consent_that_comes_later_counts(world):
    small = scattered(world, marks={})
    world.add(pod("large", gpus=8))
    assert stays_waiting(world)
    world.patch(c.running(small)[0], {"metadata": {"annotations": YES}})
    assert starts(world) < 2


def test_a_lone_pod_is_never_moved(world):
    configure(world, moves="enabled")
    for node in world.add_nodes(2, gpus=8):
        pinned(world, node)
    world.add(pod("free", gpus=1, annotations=YES), pod("large", gpus=8))
    assert stays_waiting(world)


def test_one_member_cannot_consent_for_its_gang(world):
    world.add_nodes(2, gpus=8)
    pinned(world, "node-1")
    gang = place(world, "node-0", "gang", size=2, marks=c.GANG)
    world.patch(c.running(gang)[0], {"metadata": {"annotations": YES}})
    world.add(pod("large", gpus=8))
    assert stays_waiting(world)


def test_a_pod_cannot_consent_for_a_job_by_naming_it_as_its_owner(world):
    world.add_nodes(2, gpus=8)
    pinned(world, "node-1", 1)
    train = place(world, "node-0", "train", kind=c.PyTorchJob, size=2, marks={})
    train.is_down = True
    forged = pod("forged", gpus=1, annotations=YES, labels=train.labels("Master", 0))
    forged["metadata"] |= train.as_owner
    world.add(forged)
    world.advance(1)
    assert nodes_of(world, train) == ["node-0"] * 3
    world.add(pod("large", gpus=6, nodeSelector={HOSTNAME: "node-0"}))
    assert stays_waiting(world)


def test_a_disruption_budget_holds_without_end(world):
    scattered(world, labels={"kept": "yes"})
    spent = {"disruptionsAllowed": 0, "desiredHealthy": 1}
    world.add(budget("all", {"kept": "yes"}, minAvailable=1) | {"status": spent})
    world.add(pod("large", gpus=8))
    assert stays_waiting(world, seconds=4000)
    assert not world.events(reason="PreemptionPending")


@pytest.mark.parametrize("change", ["none", "fail_over", "restart"])
def test_no_job_is_moved_twice_within_the_interval(world, change):
    configure(world, **{"moves.min-interval": "30m"})
    world.add_nodes(2, gpus=8)
    small = place(world, "node-0", "small")
    pinned(world, "node-1", name="first")
    world.add(pod("large", gpus=8))
    starts(world)
    world.advance(5)
    world.delete("large", "first")
    pinned(world, "node-0", name="second")
    world.add(pod("again", gpus=8))
    getattr(world, change, world.settle)()

    world.advance(60)
    assert "moves.min-interval" in explained(world, "again")["jobs"][0]["whyNot"]
    assert 1730 < starts(world, "again", within=1800) < 1740
    world.advance(1)
    assert nodes_of(world, small) == ["node-0"]


def test_nothing_moves_for_work_that_starts_soon_anyway(world):
    scattered(world, marks=YES | {LIMIT: "9m"})
    world.add(pod("large", gpus=8))
    world.advance(60)
    assert "within 10 minutes" in explained(world)["message"]
    assert 480 < starts(world, within=600) < 520
    assert not moves(world)


def test_an_estimate_that_is_outlived_keeps_work_waiting_only_once(world):
    world.add_nodes(2, gpus=8)
    world.add(pod("brief", run_seconds=5))
    world.advance(10)
    pinned(world, "node-1", restartPolicy="Always")
    place(world, "node-0", "small")
    world.add(pod("large", gpus=8))
    assert 590 < starts(world, within=700) < 610


def test_a_moved_job_has_its_whole_limit_again(world):
    small = scattered(world, marks=YES | {LIMIT: "1h"}, run_seconds=3500)
    world.advance(300)
    world.add(pod("large", gpus=8))
    starts(world)
    world.until(lambda: small.outcome)
    assert small.outcome == "Complete"


def test_nothing_moves_while_evictions_are_paused(world):
    configure(world, {"reconciler.pausePreemption": "true"})
    scattered(world)
    world.add(pod("large", gpus=8))
    assert stays_waiting(world)
    configure(world)
    assert starts(world) < 2


def test_nothing_moves_for_a_pod_that_never_preempts(world):
    scattered(world)
    world.add(pod("large", gpus=8, preemptionPolicy="Never"))
    assert stays_waiting(world)


def test_a_job_stays_if_its_queue_would_not_start_it_again(world):
    world.configure(queues_yaml(queue("default"), queue("held")))
    scattered(world, queue="root.held")
    world.configure(queues_yaml(queue("default"), queue("held", properties={"state": "held"})))
    world.add(pod("large", gpus=8, queue="root.default"))
    assert stays_waiting(world)


def test_explain_names_the_jobs_that_have_not_consented(world):
    scattered(world, marks={})
    world.add(pod("large", gpus=8))
    world.advance(60)
    answer = explained(world)
    (job,) = answer["jobs"]
    assert answer["stage"] == "blocked"
    assert (job["name"], job["nodes"], job["to"]) == ("small", ["node-0"], ["node-1"])
    assert MOVABLE in job["whyNot"]


def test_it_costs_nothing_while_no_work_waits(world, monkeypatch):
    scattered(world)
    monkeypatch.delattr(MoveController, "_begin_round")
    world.add(pod("brief", gpus=1, run_seconds=5))
    world.advance(600)
    assert world.phase_of("brief") == "Succeeded"
    world.add(pod("large", gpus=8))
    with pytest.raises(AttributeError, match="_begin_round"):
        world.advance(60)
