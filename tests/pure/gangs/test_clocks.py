"""When a gang's time is up, and what follows."""

import pytest

from tests.support.manifests import gang, gang_job, pod, pods, task_group
from tests.support.world import World


def failed(world, app):
    return world.pods(app, phase="Failed")


def driver(**policy):
    groups = task_group("driver", 1), task_group("executors", 2)
    return pod("driver", app="spark", annotations=gang(*groups, **policy))


def test_by_default_a_gang_that_lacks_room_is_scheduled_singly_after_900_seconds(world):
    world.add_nodes(3, cpu=1)
    world.add(gang_job("training", members=4))

    assert world.until(lambda: world.bound("training")) == pytest.approx(900, abs=1)
    assert len(world.bound("training")) == 3
    assert len(world.events(action="GangSchedulingFailed", type="Warning")) == 1


def test_a_hard_gang_fails_whole_at_its_timeout(world):
    world.add_nodes(3, cpu=1)
    world.add(gang_job("training", members=4, style="Hard", timeout=120))

    assert world.until(lambda: failed(world, "training")) == pytest.approx(120, abs=1)
    reasons = [each["status"]["reason"] for each in failed(world, "training")]
    assert reasons == ["ResourceReservationTimeout"] * 4
    assert not world.bound("training")


def test_waiting_in_line_does_not_use_up_the_clock(world):
    world.add_nodes(2, cpu=1)
    world.add(*pods("earlier", 2, run_seconds=5000))
    world.settle()
    world.add(gang_job("training", members=2, style="Hard", timeout=60))

    world.until(lambda: len(world.running("training")) == 2, within=5001)


def test_the_clock_starts_when_one_slot_would_fit(world):
    world.add(gang_job("training", members=2, style="Hard", timeout=60))
    world.advance(5000)
    world.add_nodes(1, cpu=1)

    assert world.until(lambda: failed(world, "training")) == pytest.approx(60, abs=1)


@pytest.mark.parametrize("change_leader", [World.restart, World.fail_over])
def test_no_change_of_leader_extends_the_clock(world, change_leader):
    world.add_nodes(1, cpu=1)
    world.add(gang_job("training", members=2, style="Hard"))
    for _ in range(8):
        world.advance(100)
        change_leader(world, after=5)

    assert world.until(lambda: failed(world, "training")) == pytest.approx(900 - 8 * 105, abs=1)


def test_a_gang_whose_time_ran_out_in_an_outage_still_starts_if_it_now_fits(world):
    world.add_nodes(1, cpu=1)
    world.add(gang_job("training", members=2, style="Hard", timeout=60))
    world.advance(10)
    world.add_nodes(1, cpu=1)
    world.restart(after=100)
    world.settle()

    assert len(world.running("training")) == 2


def test_placeholders_that_no_member_came_for_expire_and_are_never_made_again(world):
    world.add_nodes(3, cpu=1)
    world.add(driver(style="Hard"))
    world.until(lambda: len(world.placeholders(bound=True)) == 2)

    assert world.until(lambda: not world.placeholders()) == pytest.approx(900, abs=1)
    world.restart()
    assert not world.advance(5000, unless=world.placeholders)
    assert world.phase_of("driver") == "Running"


def test_placeholders_linger_for_15_seconds_after_the_last_pod_across_a_restart(world):
    world.add_nodes(3, cpu=1)
    world.add(driver())
    world.until(lambda: world.running("spark"))
    world.finish("driver")
    world.advance(10)
    world.restart()

    assert world.until(lambda: not world.placeholders()) == pytest.approx(5, abs=0.1)


def test_each_failed_attempt_doubles_the_pause_before_the_next(world):
    world.add_nodes(1, cpu=1)
    marks = gang(task_group("workers", 2), style="Hard", timeout=10)
    lives = []
    for attempt in range(4):
        world.add(*pods(f"try-{attempt}", 2, app="training", annotations=marks))
        lives.append(world.until(lambda: not world.pods(phase="Pending")))
        world.restart()

    assert lives == pytest.approx([10, 12, 14, 18], abs=0.1)
