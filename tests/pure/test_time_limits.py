"""Where a pod's limit comes from, and what a gang's clock does in line."""

import pytest

from reconciler.state.run_times import MAX_KINDS
from tests.support.daemons import add_daemon
from tests.support.manifests import gang, gang_job, pod, task_group
from tests.support.queues import queue, queues_yaml, submitted_by

LIMIT = "gang-reconciler/time-limit"


def with_queue(world, **properties):
    properties = {
        name.replace("_", ".").replace("time.", "time-"): v for name, v in properties.items()
    }
    world.configure(queues_yaml(queue("default", properties=properties)))
    world.add_nodes(1)


def deadline_of(world, name):
    return world.pod(name)["spec"].get("activeDeadlineSeconds")


@pytest.mark.parametrize(
    ("fields", "properties", "limit"),
    [
        ({}, {}, None),
        ({"annotations": {LIMIT: "1h30m"}}, {}, 5400),
        ({"annotations": {LIMIT: "90m"}, "activeDeadlineSeconds": 60}, {}, 60),
        ({"annotations": {LIMIT: "45s"}, "activeDeadlineSeconds": 60}, {}, 45),
        ({}, {"time_limit_default": "10m", "time_limit_max": "1h"}, 600),
        ({"annotations": {LIMIT: "20m"}}, {"time_limit_default": "10m"}, 1200),
        ({}, {"time_limit_max": "1h"}, 3600),
    ],
)
def test_the_tightest_limit_is_given_to_the_kubelet_once_it_is_reached(
    world, fields, properties, limit
):
    with_queue(world, **properties)
    world.add(pod("p", **fields))
    agent = add_daemon(world, pod("agent"), "node-0")
    world.advance(6000)
    assert (deadline_of(world, "p"), deadline_of(world, agent)) == (limit, None)
    assert world.pod("p")["status"].get("reason") == (limit and "DeadlineExceeded")


def test_a_limit_can_be_added_to_a_running_pod_but_a_queues_new_default_spares_it(world):
    with_queue(world)
    world.add(pod("old"), pod("told"))
    world.settle()
    world.configure(queues_yaml(queue("default", properties={"time-limit.default": "1s"})))
    world.patch("told", {"metadata": {"annotations": {LIMIT: "1h"}}})
    world.restart()
    world.advance(3602)
    assert (deadline_of(world, "old"), deadline_of(world, "told")) == (None, 3600)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("4 hours", "such as 4h, 90m"),
        ("0s", "1s or more"),
        ("3h", "time-limit.max of queue root.default is 2h"),
    ],
)
def test_a_pod_with_a_bad_limit_waits_until_it_is_corrected(world, text, said):
    with_queue(world, time_limit_max="2h")
    world.add(pod("p", annotations={LIMIT: text}))
    world.settle()
    assert world.condition("p")["reason"] == "InvalidTimeLimit"
    assert said in world.why_pending("p")

    world.patch("p", {"metadata": {"annotations": {LIMIT: "2h"}}})
    world.advance(7202)
    assert deadline_of(world, "p") == 7200


def test_run_times_are_kept_for_a_bounded_number_of_users(world):
    world.add_nodes(1)
    world.add(pod("p", annotations=submitted_by("first"), run_seconds=5))
    world.advance(6)
    run_times, (app,), (ran,) = world.cache.run_times, world.cache.apps, world.cache.pods.values()
    assert run_times.expected(app, ran) == 5

    for index in range(MAX_KINDS):
        app.key = app.key._replace(namespace=f"team-{index}")
        run_times.note(app, ran, 1)
    app.key = app.key._replace(namespace="default")
    assert len(run_times.history.runs) == MAX_KINDS
    assert run_times.expected(app, ran) is None


@pytest.mark.parametrize(
    ("blocker", "declared", "properties", "split"),
    [
        ({}, {}, {}, False),
        ({"restartPolicy": "Always"}, {}, {}, True),
        ({}, {"style": "Soft"}, {}, True),
        ({"restartPolicy": "Always"}, {"style": "Wait", "timeout": 30}, {}, False),
        ({"restartPolicy": "Always"}, {}, {"gang_style": "Wait"}, False),
        ({}, {"labels": {"spark-role": "executor"}}, {}, True),
    ],
    ids=["in line", "behind a service", "asked for", "Wait", "Wait by default", "elastic"],
)
def test_only_a_gang_that_has_asked_for_it_or_waits_in_vain_is_split(
    world, blocker, declared, properties, split
):
    with_queue(world, **properties)
    world.add(pod("blocker", cpu=2, **blocker))
    world.settle()
    world.add(gang_job("train", members=4, cpu=2, **declared))
    world.advance(5000)
    assert len(world.bound("train")) == (3 if split else 0)

    world.delete("blocker")
    world.advance(1)
    assert len(world.bound("train")) == 4


def test_a_gang_in_line_has_its_clock_started_when_a_service_takes_its_room(world):
    with_queue(world)
    world.add(pod("blocker", cpu=2))
    world.settle()
    world.add(gang_job("train", members=4, cpu=2))
    world.advance(2000)
    world.add(pod("web", priority=10, restartPolicy="Always"))
    assert world.until(lambda: world.bound("train")) == pytest.approx(930, abs=2)


def test_the_timeout_of_a_waiting_style_frees_slots_that_no_member_came_for(world):
    with_queue(world)
    world.add(
        pod("first", app="mpi", annotations=gang(task_group("all", 3), style="Wait", timeout=60))
    )
    world.advance(5)
    assert len(world.placeholders(bound=True)) == 2
    assert world.until(lambda: not world.placeholders()) == pytest.approx(56, abs=1)
    assert world.phase_of("first") == "Running"
