"""Order by past usage."""

import re
from collections import Counter
from itertools import count
from pathlib import Path

import pytest

from reconciler.model.meta import parse_time
from reconciler.sandbox.objects import uid_of
from reconciler.scheduler.explain import explain
from reconciler.scheduler.fair_share import describe_children
from reconciler.simulation.jobs import Job
from reconciler.simulation.nodes import GPU_SERVER, equal_nodes
from reconciler.simulation.replay import replay
from tests.support.manifests import GPU, pod, pods
from tests.support.queues import queue, queues_yaml, submitted_by

HOUR = 3600
REMEMBERS = {"properties": {"fairshare.half-life": "1h"}}
_ids = count()


def teams(half_life="1h", **weights):
    children = (queue(name, properties={"fairshare.weight": w}) for name, w in weights.items())
    return queues_yaml(*children, root={"properties": {"fairshare.half-life": half_life}})


def jobs(team, number, *, at=0, run=600, gpus=8, **fields):
    return [
        Job(f"{next(_ids)}", at, run, requests={GPU: gpus}, queue=f"root.{team}", **fields)
        for _ in range(number)
    ]


def parts_used(replayed, start, end):
    used = Counter()
    for each in replayed.results:
        seconds = max(min(each.end, end) - max(each.start, start), 0)
        used[each.queue.removeprefix("root.")] += (
            seconds * each.job.members * each.job.requests[GPU]
        )
    assert not replayed.faults
    return {team: amount / used.total() for team, amount in used.items()}


def why(world, name):
    return explain(world.board, world.cache.pods[uid_of(world.pod(name))], world.now)


@pytest.mark.parametrize(
    ("large", "small"),
    [
        ({}, {}),
        ({"run": 450, "gpus": 4, "limit": 500}, {"run": 700, "members": 2, "limit": 800}),
        ({"run": 700, "members": 2}, {"run": 450, "gpus": 4}),
    ],
    ids=["alike", "the light team has gangs", "the heavy team has gangs"],
)
def test_two_busy_teams_get_the_split_of_their_weights(large, small):
    """The light team's jobs are all older, so age alone would give it everything."""
    work = jobs("b", 50, **small) + jobs("a", 140, at=1, **large)
    replayed = replay(work, equal_nodes(4, GPU_SERVER), teams("6h", a=3, b=1))
    until = min(max(r.start for r in replayed.results if r.queue[-1] == t) for t in "ab")
    assert until > 2 * HOUR
    assert parts_used(replayed, 0, until)["a"] == pytest.approx(0.75, rel=0.05)


@pytest.mark.parametrize("limit", [None, 400])
def test_an_idle_team_goes_first_until_it_has_caught_up(limit):
    """After one half-life alone a has 1/2. It is level when 1/2 * k = 1 - k, after 35 minutes."""
    work = jobs("a", 80, run=300, limit=limit) + jobs("b", 50, at=HOUR - 1, run=300, limit=limit)
    replayed = replay(work, equal_nodes(2, GPU_SERVER), teams(a=1, b=1))
    # The start that a was promised while it was alone is kept.
    assert parts_used(replayed, HOUR + 300 * bool(limit), HOUR + 1800)["b"] == 1
    assert parts_used(replayed, HOUR + 2400, 3 * HOUR)["b"] == pytest.approx(0.5, abs=0.03)
    assert all(r.start <= r.starts_by for r in replayed.results if r.starts_by)


def test_a_light_teams_large_job_reserves_ahead_of_a_heavy_teams_older_small_ones():
    work = [each for n in range(120) for each in jobs("a", 1, run=500 + 7 * n, gpus=2)]
    replayed = replay(
        work + jobs("b", 1, at=1000, members=2), equal_nodes(2, GPU_SERVER), teams(a=1, b=1)
    )
    assert replayed.results[-1].wait < 700


def test_new_leaders_do_not_keep_a_heavy_teams_large_job_waiting(world):
    world.configure(teams(a=10, b=1))
    world.add_nodes(2, gpus=8)
    world.add(*pods("light", 80, gpus=6, queue="a", run_seconds=97))
    world.advance(5)
    for n in range(150):
        world.add(pod(f"small-{n}", gpus=2, queue="b", run_seconds=19))
        if n == 30:
            world.add(pod("large", gpus=8, queue="b"))
        if n % 25 == 0:  # more often than a tenth of the half-life
            world.fail_over()
        if world.advance(10, unless=lambda: world.exists("large") and world.node_of("large")):
            break
    assert 30 + 36 < n < 100


@pytest.mark.parametrize("limit", [None, 700])
def test_a_heavy_teams_own_small_jobs_do_not_starve_its_large_one(limit):
    """They fill the gaps that the light team leaves, and so keep their team over its share."""
    light = [each for n in range(90) for each in jobs("a", 1, run=500 + n, gpus=6, limit=limit)]
    small = [
        each
        for n in range(150)
        for each in jobs("b", 1, at=120 * n, run=200 + n, gpus=2, limit=limit)
    ]
    work = light + small + jobs("b", 1, at=1000, members=2, limit=limit)
    replayed = replay(work, equal_nodes(2, GPU_SERVER), teams(a=10, b=1))
    large = next(each for each in replayed.results if each.job.members == 2)
    assert large.wait < HOUR
    assert all(r.start <= r.starts_by for r in replayed.results if r.starts_by)


@pytest.mark.parametrize("policy", ["fifo", "fair", "responsive"])
def test_one_job_is_not_behind_another_users_thirty(world, policy):
    properties = {"fairshare.half-life": "1h", "application.sort.policy": policy}
    world.configure(queues_yaml(queue("lab", properties=properties)))
    world.add_nodes(1, cpu=1)
    fields = {"queue": "lab", "activeDeadlineSeconds": 100}
    world.add(*pods("ana", 30, annotations=submitted_by("ana"), **fields))
    world.advance(50)
    world.add(*pods("raj", 2, annotations=submitted_by("raj"), **fields))
    world.advance(10)
    began = parse_time(world.pod("ana-0")["status"]["startTime"])

    reported = {name: why(world, name) for name in ("raj-0", "ana-1", "raj-1", "ana-2")}
    world.note_promises()
    world.advance(400)
    ran = sorted(world.pods(), key=lambda each: each["status"].get("startTime", "never"))
    order = [each["metadata"]["name"] for each in ran[1:5]]

    assert order[0] == "raj-0"
    assert [reported[name]["line"]["position"] for name in order] == [1, 2, 3, 4]
    starts = [parse_time(reported[name]["expectedStart"]) - began for name in order]
    assert starts == sorted(starts)


def test_a_guarantee_goes_before_past_usage(world):
    world.configure(queues_yaml(queue("a", guaranteed=1), queue("b"), root=REMEMBERS))
    world.add_nodes(1, cpu=2)
    world.add(pod("earlier", cpu=2, queue="a", run_seconds=600))
    world.advance(590)
    world.add(*pods("a", 2, queue="a"), *pods("b", 2, queue="b"))
    world.advance(20)
    assert [each["metadata"]["name"] for each in world.running()] == ["a-0", "b-0"]


@pytest.mark.parametrize("change", ["fail_over", "restart", "reload"])
def test_past_usage_outlives_the_leader_the_config_and_its_pods(world, change):
    world.configure(teams(a=1, b=1))
    world.add_nodes(1, cpu=2)
    world.add(pod("earlier", cpu=2, queue="a"))
    world.advance(HOUR)
    world.delete("earlier")
    world.add(pod("foreign", cpu=2, node="node-0", schedulerName="other"))
    world.advance(10)
    if change == "reload":
        world.configure(teams(a=1, b=1, c=1))
    else:
        getattr(world, change)(after=20)
    world.add(pod("older", cpu=2, queue="a"), pod("newer", cpu=2, queue="b"))
    world.advance(5)
    world.delete("foreign")
    world.settle()

    standing = describe_children(world.cache, world.cache.apps.tree.root)["a"]
    assert standing["usage"] == pytest.approx(0.5, abs=0.005)
    assert [each["metadata"]["name"] for each in world.bound()] == ["newer"]


@pytest.mark.parametrize("takeover", [None, "fail_over", "restart"])
def test_a_promised_start_is_kept_against_a_team_that_has_used_less(world, takeover):
    world.configure(teams(a=1, b=1))
    world.add_nodes(1, cpu=2)
    world.add(
        pod("running", cpu=2, queue="a", activeDeadlineSeconds=300), pod("next", cpu=2, queue="a")
    )
    world.advance(60)
    assert why(world, "next")["startsBy"]
    world.note_promises()
    world.add(pod("late", cpu=2, queue="b"))
    if takeover:
        getattr(world, takeover)(after=5)
    world.advance(400)
    assert (world.phase_of("next"), world.node_of("late")) == ("Running", None)


def test_no_start_is_promised_while_a_lighter_user_may_yet_go_first(world):
    world.configure(queues_yaml(queue("lab", **REMEMBERS)))
    world.add_nodes(1, cpu=2)
    fields = {"queue": "lab", "cpu": 2, "activeDeadlineSeconds": 300}
    world.add(*pods("ana", 2, annotations=submitted_by("ana"), **fields))
    world.advance(60)
    assert why(world, "ana-1")["startsBy"] is None
    world.add(pod("raj", annotations=submitted_by("raj"), **fields))
    world.advance(300)
    assert (world.phase_of("raj"), world.node_of("ana-1")) == ("Running", None)


def test_the_manuals_three_teams_get_what_it_says():
    page = (Path(__file__).parents[3] / "docs/concepts/order.md").read_text()
    config = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    arrivals = {"vision": (0, 70), "speech": (6, 25), "serving": (16, 10)}
    work = [
        each
        for team, (hour, number) in arrivals.items()
        for each in jobs(team, number, at=max(hour * HOUR - 1, 0), run=HOUR)
    ]
    replayed = replay(work, equal_nodes(4, GPU_SERVER), config)
    rows = re.findall(r"^\| (\d+) to (\d+) \| (\d+) \| (\d+) \| (\d+) \|", page, re.MULTILINE)
    assert len(rows) == 4
    for start, end, *gpus in (map(int, row) for row in rows):
        parts = parts_used(replayed, start * HOUR, end * HOUR)
        assert [round(32 * parts[team]) for team in arrivals] == gpus
