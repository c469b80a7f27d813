"""Reserved room is used meanwhile, and a start time can be told."""

import pytest

from reconciler.sandbox.objects import uid_of
from tests.pure.reservations.helpers import OPPORTUNISTIC, limited, reported, teach
from tests.support.manifests import HOSTNAME, gang_job, pod, pods
from tests.support.queues import queue, queues_yaml, submitted_by
from tests.support.victims import evicted


def hold_up_a_gang(world, scarce="nodes", **blocker):
    """One CPU of eight is in use, and the gang needs them all."""
    world.configure(queues_yaml(queue("default", max=8 if scarce == "quota" else None)))
    world.add_nodes(2 if scarce == "nodes" else 4, cpu=4)
    world.add(pod("blocker", **blocker))
    world.settle()
    world.add(gang_job("large", members=2, cpu=4, run_seconds=100))
    world.advance(10)


@pytest.mark.parametrize("scarce", ["nodes", "quota"])
def test_work_that_is_gone_in_time_uses_reserved_room(world, scarce):
    hold_up_a_gang(world, scarce, **limited(1000))
    world.add(pod("short", **limited(900)), pod("long", **limited(1000)), pod("unlimited"))
    world.add(pod("slow-to-stop", activeDeadlineSeconds=900, terminationGracePeriodSeconds=100))
    world.advance(5)

    assert [each["metadata"]["name"] for each in world.bound()] == ["blocker", "short"]
    assert world.board.tally["pods backfilled"] == 1
    assert world.until(lambda: world.bound("large")) == pytest.approx(986, abs=1)
    assert not world.events(action="ReservationExpired")


def test_the_shortest_is_backfilled_first(world):
    hold_up_a_gang(world, cpu=4, **limited(1000))
    world.add(*(pod(f"for-{seconds}", cpu=4, **limited(seconds)) for seconds in (300, 100, 200)))
    world.advance(150)
    assert [each["metadata"]["name"] for each in world.bound()] == ["blocker", "for-100", "for-200"]


def test_a_reservation_lies_on_the_nodes_that_will_do_soonest_and_leaves_the_rest(world):
    world.add_nodes(4, cpu=4)
    for index, (cpu, seconds) in enumerate([(1, 5000), (4, 100), (4, 100)]):
        world.add(pod(f"on-{index}", cpu=cpu, node=f"node-{index}", **limited(seconds)))
    world.add(gang_job("large", members=2, cpu=4))
    world.advance(5)
    world.add(pod("unlimited", cpu=4))
    world.settle()

    assert world.node_of("unlimited") == "node-3"
    assert world.until(lambda: world.bound("large")) == pytest.approx(96, abs=1)


@pytest.mark.parametrize("change_leader", ["restart", "fail_over"])
def test_a_promise_is_kept_against_other_queues_and_across_leaders(world, change_leader):
    hold_up_a_gang(world, **limited(1000))
    answer = reported(world, "large-0")
    assert (answer["expectedStart"], answer["startsBy"]) == pytest.approx((990, 1000), abs=1)
    assert [each["pod"] for each in answer["waitsFor"]] == ["blocker"]
    world.note_promises()

    world.configure(queues_yaml(queue("default"), queue("idle")))
    getattr(world, change_leader)(after=15)
    world.add(*pods("rival", 9, queue="idle", **limited(400)))
    assert world.until(lambda: world.bound("large")) == pytest.approx(976, abs=1)
    assert [world.phase_of(f"rival-{index}") for index in range(9)] == ["Failed"] * 9


@pytest.mark.parametrize(
    ("blocker", "expected", "cause"),
    [
        ({}, 590, "has a time limit"),
        ({"restartPolicy": "Always"}, None, "would not fit even if"),
        ({"annotations": submitted_by("ana")}, 490, "has a time limit"),
        (
            limited(800, annotations=submitted_by("ana"), labels={"spark-role": "driver"}),
            490,
            "driver",
        ),
    ],
)
def test_what_is_not_known_is_null_with_the_reason(world, blocker, expected, cause):
    (spare,) = world.add_nodes(1)
    teach(world, "ana", 500)
    world.delete(world.node(spare))
    hold_up_a_gang(world, **blocker)

    answer = reported(world, "large-0")
    assert answer["expectedStart"] == (expected and pytest.approx(expected, abs=2))
    assert answer["startsBy"] is None
    assert cause in answer["startUnknown"]


def test_an_estimate_counts_the_work_ahead_and_rewrites_no_condition(world):
    world.add_nodes(1, cpu=4)
    world.add(*(pod(f"job-{index}", cpu=4, **limited(100)) for index in range(4)))
    world.advance(10)
    written = world.pod("job-3")["status"]["conditions"]

    starts = [reported(world, f"job-{index}")["expectedStart"] for index in (1, 2, 3)]
    assert starts == pytest.approx([90, 192, 294], abs=2)
    assert world.until(lambda: world.node_of("job-2")) == pytest.approx(192, abs=2)
    assert world.pod("job-3")["status"]["conditions"] == written


@pytest.mark.parametrize("change_leader", ["restart", "fail_over"])
def test_guesses_backfill_where_there_are_no_limits_and_outlive_the_leader(world, change_leader):
    (spare,) = world.add_nodes(1)
    for user, seconds in (("slow", 1000), ("quick", 50)):
        teach(world, user, seconds)
    world.delete(world.node(spare), *world.pods())
    world.advance(60)
    getattr(world, change_leader)()
    hold_up_a_gang(world, annotations=submitted_by("slow"), run_seconds=1000)
    world.add(
        *(
            pod(user, annotations=submitted_by(user), run_seconds=50)
            for user in ("slow", "quick", "new")
        )
    )
    world.advance(5)

    assert [bool(world.node_of(user)) for user in ("slow", "quick", "new")] == [False, True, False]


def test_guesses_that_are_always_wrong_do_not_starve_the_holder(world, monkeypatch):
    monkeypatch.setattr(world.cache.run_times, "expected", lambda app, pod: 16)
    hold_up_a_gang(world, run_seconds=100)

    for beat in range(200):
        world.add(pod(f"liar-{beat}", run_seconds=100))
        if world.advance(15, unless=lambda: world.bound("large")):
            break
    assert world.board.tally["pods backfilled"] > 8
    assert world.bound("large")


@pytest.mark.parametrize("limits", [limited(1000), {}], ids=["by limits", "unknown"])
def test_an_opportunistic_pod_runs_until_the_holder_is_ready(world, limits):
    hold_up_a_gang(world, run_seconds=1000, **limits)
    world.note_promises()
    world.add(pod("filler", annotations=OPPORTUNISTIC, stop_seconds=30))
    world.advance(1)
    world.restart()
    world.advance(200)
    assert world.phase_of("filler") == "Running"

    waited = world.until(lambda: world.bound("large"))
    assert waited == pytest.approx(789 if limits else 819, abs=2)
    assert evicted(world) == ["filler"]


def test_an_opportunistic_pod_on_unreserved_room_is_left_alone(world):
    hold_up_a_gang(world, annotations=OPPORTUNISTIC)
    world.advance(600)
    assert not evicted(world)


@pytest.mark.parametrize(("order", "first"), [("fifo", "heavy"), ("responsive", "light")])
def test_the_responsive_order_puts_small_work_first(world, order, first):
    world.configure(queues_yaml(queue("default", properties={"application.sort.policy": order})))
    world.add_nodes(1, cpu=4)
    world.add(pod("running", cpu=4, **limited(100)))
    world.advance(1)
    world.add(pod("heavy", cpu=4, **limited(7200)))
    world.advance(50)
    world.add(pod("light", cpu=1, **limited(60)))
    world.until(lambda: len(world.bound()) == 2)
    assert world.node_of(first)


def test_a_holder_keeps_its_nodes_while_its_quota_is_backfilled(world):
    world.configure(queues_yaml(queue("default", max=8), queue("other")))
    world.add_nodes(2, cpu=4)
    world.add(pod("blocker", queue="other", **limited(1000)))
    world.add(gang_job("large", members=2, cpu=4))
    world.advance(10)
    world.add(pod("short", **limited(500)))
    world.advance(10)
    world.add(pod("unlimited", queue="other"))

    assert world.until(lambda: world.bound("large")) == pytest.approx(981, abs=1)
    assert world.node_of("short")
    assert not world.node_of("unlimited")


def test_a_least_run_time_does_not_let_an_opportunistic_pod_break_a_promise(world):
    world.configure(queues_yaml(queue("default", properties={"preemption.min-runtime": "1h"})))
    world.add_nodes(1, cpu=4)
    world.add(pod("blocker", cpu=2, **limited(200)), pod("large", cpu=4))
    world.advance(5)
    world.add(pod("filler", annotations=OPPORTUNISTIC))

    assert world.until(lambda: world.node_of("large")) == pytest.approx(196, abs=1)
    assert evicted(world) == ["filler"]


@pytest.mark.parametrize(
    ("order", "limit", "passes"),
    [("fifo", 5000, False), ("responsive", 5000, True), ("responsive", 7000, False)],
)
def test_a_guess_gets_work_past_a_proven_start_only_if_it_is_gone_by_the_holders_turn(
    world, order, limit, passes
):
    """Smaller work goes before `large` for 6,840 s."""
    world.configure(queues_yaml(queue("default", properties={"application.sort.policy": order})))
    world.add_nodes(1, cpu=4)
    teach(world, "quick", 100)
    world.add(pod("blocker", **limited(1000)))
    world.settle()
    world.add(pod("large", cpu=4, annotations=submitted_by("ana"), **limited(334)))
    world.advance(5)
    world.add(pod("modest", annotations=submitted_by("quick"), **limited(limit)))
    world.advance(5)
    assert bool(world.node_of("modest")) == passes
    assert (reported(world, "large")["startsBy"] is None) == (order == "responsive")
    assert world.until(lambda: world.node_of("large"), within=7000) < 6840


def block_on_an_estimate(world, gpus):
    """The blocker is expected to run for 1000 s, and the user `quick`'s pods for 50."""
    for user, seconds in (("slow", 1000), ("quick", 50)):
        teach(world, user, seconds)
    world.add(pod("blocker", gpus=gpus, annotations=submitted_by("slow"), run_seconds=1000))
    world.settle()


@pytest.mark.parametrize(
    ("fields", "runs"),
    [
        pytest.param({"gpus": gpus, **limit}, bool(limit), id=f"{gpus} GPUs, {bool(limit)}")
        for gpus in (1, 8)
        for limit in ({}, limited(100))
    ],
)
def test_only_a_limit_borrows_the_gpus_of_a_node_that_a_gang_has_gathered(world, fields, runs):
    world.add_nodes(2, gpus=8)
    block_on_an_estimate(world, gpus=8)
    world.add(gang_job("large", members=2, gpus=8))
    world.advance(5)
    world.add(pod("turned-away", gpus=8))
    world.advance(5)
    world.add(pod("short", annotations=submitted_by("quick"), run_seconds=50, **fields))
    world.advance(5)

    assert bool(world.node_of("short")) == runs
    assert world.until(lambda: world.bound("large")) < 1000


@pytest.mark.parametrize(
    ("running", "reserved"),
    [
        pytest.param({"cpu": 6}, 8, id="estimates"),
        pytest.param({"cpu": 1}, 4, id="estimates, with most of each node idle"),
        pytest.param({"cpu": 6, **limited(1000)}, 4, id="limits"),
    ],
)
def test_reservations_on_estimates_count_half_unless_more_is_idle(world, running, reserved):
    nodes = world.add_nodes(16)
    teach(world, "slow", 1000)
    for name in nodes:
        fields = {"nodeSelector": {HOSTNAME: name}, **running}
        world.add(pod(f"on-{name}", annotations=submitted_by("slow"), **fields))
    world.advance(1)
    world.add(*(pod(f"large-{i}", cpu=f"{7990 + i}m") for i in range(10)))
    world.advance(10)
    assert len(world.board.reservations) == reserved


@pytest.mark.parametrize(("gpus", "runs"), [(1, True), (2, False)])
def test_an_estimate_alone_backfills_no_pod_with_several_gpus(world, gpus, runs):
    world.add_nodes(1, gpus=8)
    block_on_an_estimate(world, gpus=4)
    world.add(pod("large", gpus=8))
    world.advance(5)
    world.add(pod("short", gpus=gpus, annotations=submitted_by("quick"), run_seconds=50))
    world.advance(5)

    assert bool(world.node_of("short")) == runs
    assert runs or "It would run now with a time limit" in world.why_pending("short")


@pytest.mark.parametrize(("fields", "expected"), [({}, 40), (limited(5000), 1285)])
def test_one_long_run_swamps_an_estimate_only_under_a_limit(world, fields, expected):
    world.add_nodes(1)
    for index, seconds in enumerate((10, 10, 10, 2560)):
        world.add(pod(f"run-{index}", run_seconds=seconds, **fields))
        world.advance(seconds + 1)
    uid = uid_of(world.pod("run-3"))
    estimate = world.cache.run_times.expected(next(iter(world.cache.apps)), world.cache.pods[uid])
    assert estimate == pytest.approx(expected, rel=0.1)
