"""Requests for nodes that are not met, that outlive a leader, or whose job has gone."""

from itertools import pairwise

import pytest

from reconciler.commands.explain import as_text
from reconciler.controllers.writes import request_of
from reconciler.kube import kinds
from reconciler.model.scale_up import read_event
from reconciler.sandbox.objects import uid_of
from reconciler.scheduler.explain import explain
from reconciler.simulation.store import refusal
from reconciler.web import scale_up
from tests.support.clouds import IN_ONE_ZONE, autoscale, bought, group, training
from tests.support.manifests import ZONE, gang, pod, pods, task_group
from tests.support.queues import queue, queues_yaml
from tests.support.world import Fate

TIMEOUT, BOOT, IDLE = 1200, 300, 600


def in_zones(world, *zones):
    for zone in zones:
        world.add_nodes(1, cpu="100m", zone=zone)


def too_large(world):
    world.add(training(members=6))
    return group(most=4)


def mistyped(world):
    typo = {"nodeSelector": {"pool": "drvier"}}
    groups = task_group("driver", 1, **typo), task_group("executors", 3, gpus=8)
    marks = gang(*groups, style="Hard", timeout=86_400)
    world.add(pod("train-0", app="train", annotations=marks, **typo))
    return group()


def never_ready(world):
    in_zones(world, "a")
    world.add_nodes(3, gpus=8, zone="a")
    world.add(training(annotations=IN_ONE_ZONE))
    return group(zones=("a",), fails="never ready")


@pytest.mark.parametrize(
    ("scene", "said"),
    [(too_large, "no node group"), (mistyped, "no node group"), (never_ready, "in 20m")],
)
def test_a_gang_that_cannot_be_met_lets_its_nodes_go_and_says_why(world, scene, said):
    cloud = autoscale(world, scene(world))
    world.until(lambda: cloud.cloud.running)
    assert world.until(lambda: not cloud.cloud.running) < BOOT + TIMEOUT + IDLE + 200
    assert said in world.why_pending("train-0")
    assert world.condition("train-0")["reason"] == "WaitingForNodes"
    assert world.events("train-0", action="NodesNotProvided")

    world.advance(3 * 3600)
    orders = sorted({each.ordered for each in cloud.cloud.machines})
    first, second, *_ = (later - earlier for earlier, later in pairwise(orders))
    assert second >= first + TIMEOUT >= 2 * TIMEOUT


@pytest.mark.parametrize("scene", [too_large, mistyped])
def test_with_provisioning_requests_it_buys_none(world, scene):
    cloud = autoscale(world, scene(world), requests="answered")
    world.advance(60)
    assert "no node group" in world.why_pending("train-0")
    world.advance(900)
    assert not bought(cloud)


def test_each_kind_of_member_follows_the_last_within_one_boot(world):
    cloud = autoscale(world, group(), group("cpu", gpus=0, price=0), requests="answered")
    groups = task_group("driver", 1, cpu=8), task_group("executors", 3, gpus=8)
    world.add(pod("driver", app="train", cpu=8, annotations=gang(*groups, timeout=86_400)))
    assert world.until(lambda: world.running("train")) < BOOT + 40
    assert len(bought(cloud)) == 4


def test_equal_gangs_do_not_take_turns_at_keeping_nodes_idle(world):
    cloud = autoscale(world, too_large(world))
    for number in range(5):
        world.advance(240)
        world.add(training(f"later-{number}", 6))
    assert not cloud.cloud.running


@pytest.mark.parametrize("limit", [None, {"nvidia.com/gpu": 16}], ids=["refused", "over quota"])
def test_a_long_line_that_gets_no_nodes_does_not_keep_other_work_from_asking(
    world, monkeypatch, limit
):
    monkeypatch.setattr("reconciler.controllers.scale_up.review.MOST_ASKS", 3)
    world.configure(queues_yaml(queue("line", max=limit), queue("default")))
    autoscale(world, group(boot_seconds=30))
    elsewhere = {"nodeSelector": {"pool": "none"}, "queue": "line"}
    world.add(*(training(f"line-{number}", 2, **elsewhere) for number in range(16)))
    world.advance(1)
    world.add(training())
    assert world.until(lambda: world.running("train")) < 180


def test_a_gang_that_is_refused_takes_no_node_that_is_bought_for_another(world):
    autoscale(world, group(most=4, boot_seconds=30), requests="answered")
    world.add(training("large", 6))
    world.advance(15)
    world.add(training())
    assert world.until(lambda: world.running("train")) < 50


def test_provisioning_requests_that_nothing_answers_give_way_to_pods(world):
    cloud = autoscale(world, group(), requests="ignored")
    world.add(training())
    assert world.until(lambda: world.running("train")) < BOOT + 80
    world.add(training("next"))
    assert world.until(lambda: world.running("next")) < BOOT + 30
    assert len(bought(cloud)) == 8
    assert not world.all(kinds.PROVISIONING_REQUESTS)


@pytest.mark.parametrize("requests", [None, "answered"])
def test_the_next_zone_is_tried_when_one_is_refused(world, requests):
    in_zones(world, "a", "b")
    groups = group("a", zones=("a",), fails="no capacity"), group("b", zones=("b",))
    cloud = autoscale(world, *groups, requests=requests)
    world.add(training(annotations=IN_ONE_ZONE))
    assert world.until(lambda: world.running("train")) < BOOT + 180
    assert bought(cloud) == [("b", "b")] * 4


def test_karpenters_warning_of_a_node_that_still_boots_is_no_refusal(world):
    in_zones(world, "a")
    groups = (
        group(zones=("a", "b")),
        group("cpu", gpus=0, labels={"pool": "cpu"}, boot_seconds=10, idle_seconds=150),
    )
    cloud = autoscale(world, *groups, program="karpenter")
    world.add(pod("brief", run_seconds=1, nodeSelector={"pool": "cpu"}))
    world.add(training(annotations=IN_ONE_ZONE))
    world.advance(BOOT - 60)
    assert any("uninitialized" in each.get("message", "") for each in world.all(kinds.CORE_EVENTS))
    world.until(lambda: world.running("train"))
    assert not world.events("train-0", action="NodesNotProvided")
    assert sorted(bought(cloud)) == [("cpu", None)] + [("gpu", "a")] * 4


def test_of_karpenters_causes_the_one_about_the_pods_own_pool_is_quoted_first():
    others = [
        f"incompatible requirements, key pool, pool In [gpu] not in pool In [{n}]" for n in range(9)
    ]
    own = "all available instance types exceed limits for nodepool (NodePool=gpu)"
    event = {
        "involvedObject": {"kind": "Pod", "uid": "1"},
        "lastTimestamp": "2027-01-01T00:00:00Z",
        "reason": "FailedScheduling",
        "message": "Failed to schedule pod, " + "; ".join([others[0], *others, own]),
    }
    _, verdict = read_event(event)
    assert verdict.refused
    assert verdict.text.startswith(f"{own}; {others[0]}; {others[1]}")


def test_a_zone_that_no_node_has_shown_is_found(world):
    in_zones(world, "a")
    cloud = autoscale(world, group(zones=("b",)))
    world.add(training(annotations=IN_ONE_ZONE))
    world.until(lambda: world.running("train"))
    assert bought(cloud) == [("gpu", "b")] * 4


@pytest.mark.parametrize("change", ["fail_over", "restart"])
def test_a_new_leader_keeps_the_request_and_its_clock(world, change):
    in_zones(world, "a")
    autoscale(world, group(zones=("a",), boot_seconds=86_400))
    world.add(training(annotations=IN_ONE_ZONE))
    world.advance(600)
    before = list(map(uid_of, world.placeholders()))
    getattr(world, change)(after=20)
    world.advance(100)
    assert list(map(uid_of, world.placeholders())) == before
    assert world.until(lambda: not world.placeholders()) == pytest.approx(TIMEOUT - 720, abs=3)


@pytest.mark.parametrize("requests", [None, "answered"])
@pytest.mark.parametrize("leader", ["stays", "is away"])
def test_nothing_is_left_of_a_job_that_has_gone(world, requests, leader):
    def left():
        kinds_shown = kinds.PODS, kinds.POD_TEMPLATES, kinds.PROVISIONING_REQUESTS
        return [each for kind in kinds_shown for each in world.all(kind)]

    in_zones(world, "a")
    autoscale(world, group(zones=("a",)), requests=requests)
    world.add(training(annotations=IN_ONE_ZONE))
    world.advance(60)
    world.delete(*world.pods())
    assert left()
    if leader == "is away":
        world.restart(after=5)
    world.advance(5)
    assert not left()
    assert "tries" not in str(world.store.objects["ConfigMap"]["default", "yunikorn-scale-up"])


def test_no_member_is_bound_while_its_placeholders_still_ask(world):
    in_zones(world, "a")
    cloud = autoscale(world, group(zones=("a",)))
    world.fate = lambda write: Fate(2 if request_of(write).verb == "delete" else 0)
    world.add(training(annotations=IN_ONE_ZONE))
    world.until(lambda: world.bound("train"))
    assert not world.placeholders()
    assert len(bought(cloud)) == 4


def test_a_gang_is_told_if_its_placeholders_are_refused(world):
    def fate(write):
        request = request_of(write)
        return Fate(None, refusal(403)) if request.verb == "create" else Fate()

    in_zones(world, "a")
    autoscale(world, group(zones=("a",)))
    world.fate = fate
    world.add(training(annotations=IN_ONE_ZONE))
    world.advance(60)
    assert "placeholders cannot be made" in world.why_pending("train-0")
    world.fate = lambda write: Fate()
    world.until(lambda: world.running("train"))


def test_placeholders_that_are_refused_for_one_gang_do_not_stop_another(world):
    def fate(write):
        request = request_of(write)
        is_large = request.verb == "create" and "'cpu': '7'" in str(request.body)
        return Fate(None, refusal(403)) if is_large else Fate()

    in_zones(world, "a")
    autoscale(world, group(zones=("a",)))
    world.fate = fate
    world.add(training("large", cpu=7, annotations=IN_ONE_ZONE), training(annotations=IN_ONE_ZONE))
    world.advance(30)
    assert len(world.placeholders()) == 4
    assert "placeholders cannot be made" in world.why_pending("large-0")


def test_explain_and_the_metrics_say_what_was_asked_for(world):
    def metrics():
        families = (*scale_up.counters(world.board.tally), *scale_up.gauges(world.board))
        samples = (each for family in families for each in family.samples)
        return {(each.name, *each.labels.values()): each.value for each in samples}

    world.add_nodes(1, gpus=8, zone="a")
    autoscale(world, group(zones=("a",)))
    world.add(training(annotations=IN_ONE_ZONE))
    world.advance(60)
    answer = explain(world.board, world.cache.pods[uid_of(world.pod("train-0"))], world.now)
    assert answer["reason"] == "WaitingForNodes"
    assert answer["scaleUp"]["labels"] == [{ZONE: "a"}]
    text = as_text(answer, world.now)
    assert f"Nodes with {ZONE}=a have been asked for since" in text
    assert 'the autoscaler says "bought gpu-' in text
    assert "for 4 pod(s); 3 still lack room" in text
    assert metrics()["reconciler_scale_up_lacking_pods",] == 3
    assert metrics()["reconciler_scale_up_idle_nodes",] == 1

    world.until(lambda: world.running("train"))
    assert metrics()["reconciler_scale_up_nodes_used_total",] == 3
    assert metrics()["reconciler_scale_ups_total", "met"] == 1


@pytest.mark.parametrize("fault", ["past the timeout", "for no work"])
def test_the_checker_notices_a_request_that_is_not_withdrawn(world, fault):
    in_zones(world, "a")
    autoscale(world, group(zones=("a",), boot_seconds=86_400))
    world.add(training(annotations=IN_ONE_ZONE))
    world.advance(60)
    world.stalled.add("scale-up")
    if fault == "for no work":
        world.delete(*world.pods())
    world.advance(TIMEOUT)
    assert any(line.startswith("I18") and fault in line for line in world.violations())
    world.excused.add("I18")


def test_the_checker_notices_placeholders_with_no_zone(world, monkeypatch):
    monkeypatch.setattr(
        "reconciler.scheduler.scale_up.pins.PinChooser.choose", lambda *_: {"x": "y"}
    )
    in_zones(world, "a")
    autoscale(world)
    world.add(training(annotations=IN_ONE_ZONE))
    world.advance(5)
    assert any("has not chosen" in line for line in world.violations())
    world.excused.add("I18")


def test_the_checker_notices_a_request_past_a_quota(world):
    world.configure(queues_yaml(queue("ml", max={"nvidia.com/gpu": 32})))
    world.judge_at_rest()
    world.add_nodes(1, gpus=4, zone="a")
    world.add(training(queue="ml", annotations=IN_ONE_ZONE))
    autoscale(world)
    world.advance(5)
    assert not world.violations()
    world.stalled.add("scale-up")
    world.add(pod("takes-quota", gpus=4, queue="ml"))
    world.advance(300)
    assert any(line.startswith("I18") and "at its limit" in line for line in world.violations())
    world.excused.add("I18")


def test_the_checker_notices_a_replacement_that_is_asked_for_in_another_zone(world, monkeypatch):
    monkeypatch.setattr(
        "reconciler.scheduler.scale_up.pins.PinChooser.choose", lambda *_: {ZONE: "b"}
    )
    own = world.add_nodes(2, gpus=8, zone="a")
    autoscale(world)
    marks = IN_ONE_ZONE | gang(task_group("workers", 2, gpus=8))
    world.add(*pods("train", 2, app="train", gpus=8, annotations=marks))
    world.advance(5)
    [lost] = [each for each in world.pods() if world.node_of(each) == own[0]]
    world.delete(world.node(own[0]), lost)
    world.add(pod("train-2", app="train", gpus=8, annotations=marks))
    world.advance(30)
    assert any(line.startswith("I18") and "outside the" in line for line in world.violations())
    world.excused.add("I18")
