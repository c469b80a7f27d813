"""The cluster at a later time lacks its ended pods whole, and a reservation keeps all of that."""

import pytest

from tests.pure.reservations.helpers import HOUR, WHOLE, limited, on_a_port, reported
from tests.support.fabric import REQUIRED, blockers, members, racks
from tests.support.manifests import GPU, gang, gang_job, job, pod, pods, task_group
from tests.support.queues import queue, queues_yaml, submitted_by


def alone_in(label):
    def rule(made):
        term = {"labelSelector": {"matchLabels": {"role": "solo"}}, "topologyKey": label}
        made["metadata"].setdefault("labels", {})["role"] = "solo"
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        made["spec"]["affinity"] = {"podAntiAffinity": required}
        return made

    return rule


RULES = {
    "a host port": on_a_port,
    "alone on a node": alone_in("kubernetes.io/hostname"),
    "alone in a zone": alone_in("topology.kubernetes.io/zone"),
}


@pytest.mark.parametrize("cpu", [1, 8], ids=["only the rule", "and their size"])
@pytest.mark.parametrize("limit", [limited(400), {}], ids=["limits", "no limits"])
@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_gang_starts_when_the_pods_that_its_rules_shun_have_ended(world, rule, limit, cpu):
    for zone in "ab":
        world.add_nodes(1 + (rule is RULES["alone in a zone"]), zone=zone)
    world.add(*(rule(pod(f"early-{s}", cpu=cpu, run_seconds=s, **limit)) for s in (150, 290)))
    world.advance(5)
    marks = gang(task_group("w", 2, cpu=cpu))
    world.add(*(rule(pod(f"g-{i}", app="g", cpu=cpu, annotations=marks)) for i in range(2)))
    world.advance(5)
    assert reported(world, "g-0")["expectedStart"] == pytest.approx(390 if limit else 590, abs=1)

    for beat in range(3):
        world.add(rule(pod(f"later-{beat}", cpu=cpu, run_seconds=300, **limit)))
        world.advance(100)

    assert len(world.bound("g")) == 2


def test_a_pod_that_waits_for_its_own_quota_delays_no_other_queues_estimate(world):
    world.configure(queues_yaml(queue("full", max=1), queue("default")))
    world.add_nodes(1, cpu=1, labels={"for": "others"})
    world.add_nodes(2, cpu=4)
    world.add(pod("long", queue="full", nodeSelector={"for": "others"}, **limited(4 * HOUR)))
    world.settle()
    world.add(*pods("short", 2, cpu=4, **limited(85)))
    world.add(*pods("next", 3, queue="full", **limited(4 * HOUR)))
    world.advance(5)
    world.add(gang_job("large", 2, cpu=4, **limited(HOUR)))
    world.advance(5)

    answer = reported(world, "large-0")
    assert (answer["expectedStart"], answer["startRestsOn"]) == (pytest.approx(75, abs=1), "limits")


def test_a_gang_behind_another_waits_for_the_pods_that_have_the_gpus(world):
    world.configure(queues_yaml(queue("default"), queue("etl")))
    world.add_nodes(2, cpu=64, gpus=8)
    world.add(pod("blocker", gpus=8, **limited(500)), *pods("cpu", 12, queue="etl", **limited(900)))
    world.advance(1)
    world.add(gang_job("first", 2, gpus=8, **limited(1000)))
    world.advance(5)
    world.add(gang_job("second", 2, gpus=8))
    world.advance(5)

    assert [each["pod"] for each in reported(world, "second-0")["waitsFor"]] == ["blocker"]
    world.advance(600)
    assert {each["pod"] for each in reported(world, "second-0")["waitsFor"]} == {
        "first-0",
        "first-1",
    }


def test_members_that_fit_only_one_at_a_time_have_no_expected_start(world):
    world.add_nodes(1, cpu=8)
    marks = gang(task_group("head", 1, cpu=5), task_group("workers", 1, cpu=6))
    world.add(pod("head", app="ray", cpu=5, annotations=marks))
    world.advance(5)

    answer = reported(world, "head")
    assert answer["expectedStart"] is None
    assert "would not fit" in answer["startUnknown"]


def test_work_far_back_in_line_has_an_expected_start(world):
    world.add_nodes(1, cpu=4)
    world.add(*pods("job", 604, **limited(98)))
    world.advance(1)

    assert reported(world, "job-603")["expectedStart"] == pytest.approx(150 * 100, rel=0.01)


def test_a_job_under_maxapplications_is_expected_when_an_application_ends(world):
    world.configure(queues_yaml(queue("default", maxapplications=1)))
    world.add_nodes(1)
    world.add(*(pod(f"a-{s}", app="a", **limited(s)) for s in (100, 300)), pod("b", app="b"))
    world.advance(10)

    assert reported(world, "b")["expectedStart"] == pytest.approx(290, abs=1)


def test_cancelled_runs_teach_nothing(world):
    world.add_nodes(1, cpu=1)
    ana = {"annotations": submitted_by("ana")}
    for name in ("typo", "another-typo"):
        world.add(pod(name, **ana))
        world.advance(13)
        world.delete(name)
    world.add(pod("for-real", **limited(72 * HOUR, **ana)))
    world.settle()
    world.add(pod("next"))
    world.advance(5)

    assert reported(world, "next")["expectedStart"] == pytest.approx(72 * HOUR, abs=10)


def test_a_gang_that_lacked_only_a_rack_asks_for_nodes_once_the_cluster_is_full(world):
    world.add(*racks(a=2, b=2), *blockers("a-0", "b-0"))
    world.settle()
    world.add(*members("g", 2, REQUIRED))
    world.advance(30)
    assert world.condition("g-0")["reason"] == "NoDomainFits"

    world.add(*blockers("a-1", "b-1", priority=5))
    world.advance(10)
    assert world.condition("g-0")["reason"] == "Unschedulable"


def test_a_pod_that_is_turned_away_is_told_the_limit_that_would_let_it_run(world):
    world.add_nodes(1, cpu=4)
    world.add(pod("running", **limited(1000)), pod("large", cpu=4))
    world.advance(10)
    world.add(pod("small"))
    world.advance(1)
    seconds = int(reported(world, "small")["backfillBy"])
    assert "It would run now with a time limit that ends by" in world.why_pending("small")

    for name, limit in (("too-long", seconds + 2), ("in-time", seconds)):
        world.add(pod(name, activeDeadlineSeconds=limit))
    world.settle()
    assert [each["metadata"]["name"] for each in world.bound()] == ["in-time", "running"]


def two_teams_with_guarantees(world, blocker):
    teams = (queue(name, guaranteed={GPU: 16}) for name in "ab")
    world.configure(queues_yaml(*teams, preemption={"enabled": False}))
    world.add_nodes(2, gpus=8)
    world.add(pod("running", gpus=8, queue=blocker, **limited(1000)))
    world.advance(5)
    world.add(job("large", 2, gpus=8, queue="a", annotations=WHOLE))
    world.advance(20)


@pytest.mark.parametrize("takeover", [None, "fail_over", "restart"])
@pytest.mark.parametrize("priority", [0, 1000])
def test_work_within_its_guarantee_is_promised_whatever_other_teams_have(world, priority, takeover):
    two_teams_with_guarantees(world, blocker="b")
    assert reported(world, "large-0")["startsBy"] == pytest.approx(985, abs=1)
    world.note_promises()

    world.add(pod("rival", gpus=8, queue="b", priority=priority))
    if takeover:
        getattr(world, takeover)(after=5)
    assert world.until(lambda: world.bound("large")) < 985


def test_work_beyond_its_guarantee_is_promised_nothing_while_another_team_has_one(world):
    two_teams_with_guarantees(world, blocker="a")
    answer = reported(world, "large-0")
    assert answer["startsBy"] is None
    assert "guarantee" in answer["startUnknown"]


@pytest.mark.parametrize("hopeless", [{"nodeSelector": {"no": "such"}}, {"gpus": 9}])
def test_a_pod_of_higher_priority_that_fits_nowhere_voids_no_promise(world, hopeless):
    world.add_nodes(2, gpus=8)
    world.add(pod("running", gpus=8, **limited(1000)), pod("typo", priority=9, **hopeless))
    world.advance(5)
    world.add(gang_job("large", 2, gpus=8))
    world.advance(20)

    assert reported(world, "large-0")["startsBy"] == pytest.approx(985, abs=1)
