"""Maintenance and bookings keep the cluster busy until they open."""

import pytest

from reconciler.model.config.calendar import Window
from reconciler.scheduler import windows
from reconciler.scheduler.extension import object_to
from reconciler.simulation.jobs import Job
from reconciler.simulation.nodes import PROCESSOR, equal_nodes
from reconciler.simulation.replay import replay
from tests.pure.reservations.helpers import DAY, HOUR, OPPORTUNISTIC, limited, reported
from tests.support import job_controllers as c
from tests.support.calendars import calendar, window
from tests.support.daemons import add_daemon
from tests.support.job_controllers import GANG, job_named, running
from tests.support.manifests import GPU, executors, gang, pod, pods, task_group
from tests.support.queues import queue, queues_yaml
from tests.support.victims import evicted
from tests.support.window_traffic import WindowTraffic

RACK = {"rack": "r7"}


def plan(world, start, duration, **fields):
    """One window, so many seconds from now. Returns its start."""
    start = world.now // 1 + start
    tree = queues_yaml(queue("default"), queue("nlp"))
    world.configure(tree, **calendar(window("w", start, duration, **fields)))
    world.settle()
    return start


def kept_nodes(world):
    ((_, kept),) = windows.openings(world.board)
    return {name: free[GPU] for name, free in kept.capacities.items()}


@pytest.mark.parametrize("change", ["restart", "fail_over"])
def test_short_work_runs_up_to_a_window_and_long_work_is_promised_its_end(world, change):
    world.add_nodes(1, gpus=8)
    start = plan(world, HOUR, HOUR)
    world.add(pod("long", gpus=8, **limited(2 * HOUR)))
    world.advance(60)
    world.add(*pods("short", 7, gpus=8, run_seconds=560, **limited(570)))
    world.advance(60)
    assert "kept for the maintenance window w" in world.why_pending("long")
    assert reported(world, "long")["startsBy"] == pytest.approx(
        start + HOUR + 10 - world.now, abs=2
    )
    world.note_promises()
    getattr(world, change)(after=15)

    world.until(lambda: world.node_of("long"), within=3 * HOUR)
    assert world.now == pytest.approx(start + HOUR, abs=1)
    assert len(world.pods(phase="Succeeded")) == 6


@pytest.mark.parametrize(("ahead", "runs"), [(25 * HOUR, True), (23 * HOUR, False)])
def test_work_with_no_limit_is_kept_off_from_the_lead_time_on(world, ahead, runs):
    world.add_nodes(1)
    plan(world, ahead, HOUR)
    world.add(pod("endless"))
    world.advance(10)
    assert bool(world.node_of("endless")) == runs


@pytest.mark.parametrize("limit", [limited(9 * HOUR), {}], ids=["a limit", "none"])
def test_work_between_a_window_and_a_reservation_is_not_tried_in_vain(world, limit):
    world.add_nodes(1, cpu=4, labels=RACK)
    world.add_nodes(1, cpu=4)
    for name in ("node-0", "node-1"):
        world.add(*pods(f"on-{name}", 2, cpu=2, node=name, **limited(2 * HOUR)))
    plan(world, HOUR, DAY, nodes=RACK)
    world.add(pod("large", cpu=4, **limited(9 * HOUR)))
    world.advance(1)
    world.add(*(pod(f"small-{n}", cpu=f"{1000 + n}m", **limit) for n in range(30)))
    world.advance(20)
    tries = world.board.tally["tries"]

    world.finish("on-node-0-0", "on-node-1-0")
    world.advance(1)
    assert len(world.running()) == 2
    assert world.board.tally["tries"] - tries < 5

    world.add(pod("short", **limited(600)))
    world.until(lambda: world.node_of("short"), within=1)


def test_opportunistic_work_runs_until_the_window_and_is_gone_when_it_opens(world):
    world.add_nodes(1)
    start = plan(world, HOUR, HOUR)
    work = c.Job.of(world, "filler", 1, marks=OPPORTUNISTIC, stop_seconds=29)
    world.until(lambda: running(work))
    world.until(lambda: not world.bound())
    assert start - 5 < world.now <= start

    assert HOUR <= world.until(lambda: running(work), within=2 * HOUR) < HOUR + 5
    assert work.retries_spent == 0


@pytest.mark.parametrize("spare", [0, 1], ids=["all nodes", "one of two"])
def test_room_that_is_reserved_for_after_a_window_is_lent_and_comes_back_in_time(world, spare):
    world.add_nodes(1, cpu=1, labels=RACK)
    world.add_nodes(spare, cpu=1)
    start = plan(world, HOUR, HOUR, nodes=RACK)
    large = c.Job.of(world, "large", 1 + spare, marks=GANG)
    world.advance(600)
    assert world.board.reservations
    world.add(*pods("filler", 1 + spare, annotations=OPPORTUNISTIC, stop_seconds=29))
    world.advance(5)
    assert len(world.bound()) == 1 + spare

    world.advance(start + HOUR - 60 - world.now)
    assert len(world.bound()) == spare
    world.until(lambda: running(large))
    assert world.now == pytest.approx(start + HOUR, abs=2)


@pytest.mark.parametrize("evict", [True, False])
def test_with_evict_what_is_still_there_runs_again_elsewhere(world, evict):
    world.add_nodes(1, cpu=1, labels=RACK)
    world.add_nodes(1, cpu=1)
    work = c.Job.of(world, "train", 2, marks=GANG)
    world.until(lambda: len(running(work)) == 2)
    world.add_nodes(1, cpu=1)
    start = plan(world, 600, HOUR, nodes=RACK, evict=evict)
    world.advance(590)
    assert not evicted(world)
    world.restart(after=15)
    world.advance(start + 10 - world.now)

    expected = ["node-1", "node-2"] if evict else ["node-0", "node-1"]
    assert (sorted(map(world.node_of, running(work))), work.retries_spent) == (expected, 0)
    assert evict == bool(job_named(world, "train").last_requeue)


def test_a_node_that_joins_is_in_the_window_too_and_a_daemon_is_not(world):
    plan(world, -10, HOUR, nodes=RACK)
    world.add(pod("p"))
    world.settle()
    [node] = world.add_nodes(1, labels=RACK)
    agent = add_daemon(world, pod("agent"), node)
    world.advance(10)
    assert (world.node_of("p"), world.node_of(agent)) == (None, node)


def test_a_slot_that_is_held_for_a_later_member_leaves_a_window_that_opens(world):
    world.add_nodes(1, cpu=1)
    world.add_nodes(1, cpu=1, labels=RACK)
    plan(world, 60, HOUR, nodes=RACK, lead=0)
    later = executors(1, after_seconds=120, app="spark", annotations=gang(member_of="executors"))
    marks = gang(task_group("driver", 1), task_group("executors", 1)) | later
    world.add(
        pod(
            "driver",
            app="spark",
            annotations=marks,
            nodeSelector={"kubernetes.io/hostname": "node-0"},
        )
    )
    world.advance(300)
    assert (world.node_of("driver"), world.node_of("driver-exec-1")) == ("node-0", None)


def test_a_window_that_repeats_takes_only_work_that_fits_between_its_openings(world):
    world.add_nodes(1)
    start = plan(world, -DAY - 60, HOUR, every=4 * HOUR, lead=0)
    world.add(pod("fits", **limited(2 * HOUR)), pod("never", **limited(3.5 * HOUR)))
    world.advance(60)
    assert reported(world, "fits")["expectedStart"] == pytest.approx(
        start + DAY + HOUR - world.now, abs=2
    )
    assert reported(world, "never")["expectedStart"] is None
    world.advance(3 * DAY)
    assert (bool(world.node_of("fits")), world.node_of("never")) == (True, None)


def test_nothing_is_reserved_for_a_start_that_a_window_puts_past_the_horizon(world):
    world.add_nodes(1)
    plan(world, 8 * DAY, HOUR)
    world.add(pod("long", **limited(9 * DAY)))
    world.advance(600)
    assert not world.board.reservations
    assert world.until(lambda: world.board.reservations, within=2 * DAY) > DAY


def test_no_limit_is_extended_into_a_window(world):
    world.add_nodes(1)
    plan(world, HOUR, HOUR)
    world.add(pod("p", annotations={"gang-reconciler/time-limit": "30m"}))
    world.advance(5)
    assert object_to(world.board, job_named(world, "p"), 1200, world.now) is None
    assert "the window w" in object_to(world.board, job_named(world, "p"), 1800, world.now).cause


@pytest.mark.parametrize("submitted", [-600, 0, 600])
@pytest.mark.parametrize("amount", [{}, {"resources": {GPU: 16}}], ids=["nodes", "amount"])
def test_a_booked_gang_starts_at_once_though_its_room_was_lent(world, amount, submitted):
    world.add_nodes(2, gpus=8)
    start = plan(world, HOUR, DAY, queues=["root.nlp"], **amount)
    rival = c.Job.of(world, "rival", 2, marks=GANG, gpus=8)
    fillers = c.Job.of(world, "fill", 4, marks=OPPORTUNISTIC, gpus=4)
    world.advance(start + submitted - world.now)
    assert len(running(fillers)) == 4

    booked = c.Job.of(world, "paper", 2, marks=GANG, gpus=8, queue="nlp", run_seconds=HOUR)
    world.until(lambda: len(running(booked)) == 2)
    assert world.now < start + max(submitted, 0) + 5
    world.until(lambda: len(running(fillers)) == 4, within=2 * HOUR)
    assert (running(rival), fillers.retries_spent) == ([], 0)
    assert "kept for the booking w" in world.why_pending(c.pods_of(rival)[0])
    assert reported(world, c.pods_of(rival)[0])["startsBy"] is None


def test_only_the_borrowers_that_booked_work_needs_gone_are_requeued(world):
    world.add_nodes(2, gpus=8)
    plan(world, -1, DAY, queues=["root.nlp"])
    world.add(*pods("fill", 4, gpus=4, annotations=OPPORTUNISTIC))
    world.advance(10)
    world.add(pod("booked", gpus=4, queue="nlp"), pod("too-large", gpus=9, queue="nlp"))
    world.advance(600)
    assert (bool(world.node_of("booked")), len(evicted(world))) == (True, 1)


def test_an_amount_takes_whole_nodes_that_will_be_clear_and_then_a_part_of_one(world):
    world.add_nodes(3, gpus=8)
    world.add(pod("endless", gpus=1, node="node-0"))
    plan(world, HOUR, DAY, queues=["root.nlp"], resources={GPU: 12})
    for change in (world.settle, world.restart):
        change()
        world.settle()
        assert kept_nodes(world) == {"node-1": 8, "node-2": 4}
    world.add(*pods("other", 24, gpus=1, cpu="100m"))
    world.advance(2 * HOUR)
    assert len(world.bound()) == 12


def test_what_its_queues_use_counts_towards_an_open_booking(world):
    world.add_nodes(2, gpus=8)
    plan(world, -1, DAY, queues=["root.nlp"], resources={GPU: 8})
    world.add(pod("booked", gpus=6, queue="nlp"))
    world.advance(5)
    world.add(*pods("other", 16, gpus=1, cpu="100m"))
    world.advance(60)
    assert len(world.bound()) == 1 + 8

    world.finish("booked")
    world.advance(60)
    assert len(world.running()) == 8


def test_room_that_comes_free_makes_up_for_what_others_still_have_of_an_open_booking(world):
    world.add_nodes(2, gpus=8)
    world.add(*pods("old", 16, gpus=1, cpu="100m"))
    world.advance(5)
    plan(world, -1, DAY, queues=["root.nlp"], resources={GPU: 8})
    world.add(*pods("other", 16, gpus=1, cpu="100m"))
    for number in range(10):
        world.finish(f"old-{number * 3 % 16}")
        world.advance(5)
        assert len(world.running()) == max(15 - number, 8)


def test_a_replay_keeps_to_a_calendar_on_the_traces_clock():
    jobs = [Job("long", 0, 900, limit=1000), Job("short", 1, 100, limit=200)]
    three_days = Window("w", start=600, duration=3 * DAY)
    replayed = replay(jobs, equal_nodes(1, PROCESSOR), calendar=(three_days,))
    assert [round(each.start) for each in replayed.results] == [600 + 3 * DAY, 1]


def test_the_checker_notices_work_that_is_bound_into_a_window(world):
    world.add_nodes(1)
    world.stalled.add("calendar")
    plan(world, HOUR, HOUR)
    world.advance(10)
    world.add(pod("short", **limited(60)), pod("long", **limited(2 * HOUR)), pod("endless"))
    world.advance(10)
    assert [line.split()[1] for line in world.violations()] == ["default/long", "default/endless"]
    world.excused.add("I16")


@pytest.mark.timeout(0)
@pytest.mark.parametrize("batch", range(2))
def test_large_work_starts_among_windows_and_all_other_traffic(request, batch):
    count = request.config.getoption("seeds")
    for seed in range(batch, count if count > 60 else count // 6, 2):
        traffic = WindowTraffic(seed)
        traffic.movable_jobs = 4 * (seed % 3 == 1)
        try:
            traffic.run()
            assert not traffic.violations()
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
