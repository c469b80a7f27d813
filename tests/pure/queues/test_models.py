"""Limits and guarantees by model."""

from collections import Counter

import pytest

from reconciler.model.meta import parse_time
from reconciler.scheduler.explain import explain
from tests.support.fabric import MODEL, member, members, rack_of, start
from tests.support.manifests import GPU, gang, node, pod, pods, task_group
from tests.support.queues import queue, queues_yaml, submitted_by
from tests.support.victims import evicted

H100, A100 = f"{GPU}@H100", f"{GPU}@A100"


def fleet(**counts):
    return [
        node(f"{model}-{n}", cpu=32, gpus=8, labels={MODEL: model})
        for model, count in counts.items()
        for n in range(count)
    ]


def on(model):
    return {"nodeSelector": {MODEL: model}}


def models(world, app=None):
    return Counter(rack_of(each) for each in world.running(app))


def test_pods_that_name_no_model_go_where_they_have_quota(world):
    world.configure(queues_yaml(queue("ml", max={H100: 3, A100: 2})))
    start(world, *fleet(H100=1, A100=1), *pods("p", 6, app="p", gpus=1, queue="ml"))

    assert models(world) == {"H100": 3, "A100": 2}
    assert world.why_pending("p-5").startswith(f"Not enough {GPU}@")
    world.finish(next(each for each in world.running() if rack_of(each) == "A100"))
    world.settle()
    assert world.node_of("p-5") == "A100-0"


def test_a_pod_that_names_its_model_waits_for_that_quota_with_numbers(world):
    world.configure(queues_yaml(queue("ml", max={H100: 2})))
    start(world, *fleet(H100=1, A100=1), *pods("p", 2, gpus=2, queue="ml", **on("H100")))
    assert world.why_pending("p-1") == (
        f"Not enough {H100} quota for queue root.ml: 2 short (asks 2; 2 of 2 in use)"
    )


def test_quota_that_comes_free_on_one_node_starts_a_pod_on_another(world):
    world.configure(queues_yaml(queue("ml", max={H100: 8}), queue("other")))
    start(world, *fleet(H100=1, A100=1), pod("small", gpus=1, queue="ml", **on("H100")))
    start(
        world, pod("rest", gpus=7, queue="other", **on("H100")), pod("full", gpus=8, queue="other")
    )
    start(world, fleet(H100=2)[1], pod("large", gpus=8, queue="ml"))
    assert "no model for which it has quota has room" in world.why_pending("large")
    assert world.condition("large")["reason"] == "OverQuota"

    world.finish("small")
    world.settle()
    assert world.node_of("large") == "H100-1"


@pytest.mark.parametrize("who", [{"users": ["ana"]}, {"groups": ["lab"]}], ids=["user", "group"])
def test_users_and_groups_have_limits_by_model(world, who):
    limits = [{"limit": "few", "maxresources": {H100: 1}, **who}]
    world.configure(queues_yaml(queue("ml", limits=limits)))
    mine = pods("ana", 3, app="ana", gpus=1, queue="ml", annotations=submitted_by("ana", "lab"))
    start(world, *fleet(H100=1), *mine, *pods("bo", 3, app="bo", gpus=1, queue="ml"))
    assert (len(world.running("ana")), len(world.running("bo"))) == (1, 3)


def test_a_group_gets_one_model_with_no_config_and_keeps_it(world):
    start(world, *fleet(H100=2, A100=2), *members("g", 3))
    assert world.why_pending("g-0").startswith("No single model has room for the group: the best, ")

    start(world, fleet(A100=3)[2])
    assert models(world) == {"A100": 3}
    world.delete(world.node(world.node_of("g-1")), "g-1")
    world.restart()
    start(world, member("g", 1, 3, suffix="-again"))
    assert world.node_of("g-1-again") is None


def test_a_soft_gang_that_no_one_model_can_hold_still_runs_after_its_timeout(world):
    start(world, *fleet(H100=2, A100=2), *members("g", 3))
    assert world.until(lambda: len(world.bound()) == 3) == pytest.approx(890, abs=5)


def test_a_gang_that_names_several_models_may_mix_them(world):
    term = {"matchExpressions": [{"key": MODEL, "operator": "In", "values": ["H100", "A100"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    rule = {"affinity": {"nodeAffinity": required}}
    marks = gang(task_group("workers", 3, gpus=8, **rule))
    start(world, *fleet(H100=2, A100=2), *pods("p", 3, app="g", gpus=8, annotations=marks, **rule))
    assert len(world.bound()) == 3


@pytest.mark.parametrize(("h100", "wanted"), [(3, 1), (2, 2)])
def test_groups_share_a_model_if_they_can(world, h100, wanted):
    groups = task_group("master", 1, gpus=8), task_group("workers", 2, gpus=8)
    world.add(*fleet(H100=h100, A100=1), pod("master", app="g", gpus=8, annotations=gang(*groups)))
    start(world, *pods("w", 2, app="g", gpus=8, annotations=gang(member_of="workers")))
    assert (models(world).total(), len(models(world))) == (3, wanted)


def test_a_gang_goes_whole_to_the_model_for_which_it_has_quota(world):
    world.configure(queues_yaml(queue("ml", max={H100: 8, A100: 16})))
    start(world, *fleet(H100=4, A100=2), *members("g", 2, queue="ml"))
    assert models(world) == {"A100": 2}


def test_work_takes_its_guaranteed_model_first(world):
    world.configure(queues_yaml(queue("ml", guaranteed={A100: 4, H100: 2})))
    start(world, *fleet(H100=4, A100=1), *pods("p", 6, gpus=1, queue="ml"))
    assert models(world) == {"A100": 4, "H100": 2}


def test_freed_room_goes_to_the_queue_that_is_short_of_that_model(world):
    both = {H100: 8, A100: 16}
    world.configure(
        queues_yaml(*(queue(name, guaranteed=both) for name in "ab"), preemption={"enabled": False})
    )
    world.add(*fleet(H100=2, A100=2), *pods("a", 2, gpus=8, queue="a", **on("H100")))
    start(world, *pods("b", 2, gpus=8, queue="b", **on("A100")))
    world.add(pod("a-more", gpus=8, queue="a", **on("H100")))
    world.advance(1)
    start(world, pod("b-first", gpus=8, queue="b", **on("H100")))
    world.finish("a-0")
    world.settle()
    assert (world.node_of("a-more"), bool(world.node_of("b-first"))) == (None, True)


@pytest.mark.parametrize(
    "lender", [None, {GPU: 64}, {A100: 16}], ids=["none", "any", "other model"]
)
@pytest.mark.parametrize("names_it", [True, False])
def test_a_queue_gets_its_model_back(world, lender, names_it):
    world.configure(
        queues_yaml(queue("owner", guaranteed={H100: 8}), queue("lender", guaranteed=lender))
    )
    start(world, *fleet(H100=2, A100=1), *pods("h", 2, gpus=8, queue="lender", **on("H100")))
    start(world, pod("a", gpus=8, queue="lender"))
    world.add(*pods("own", 2, gpus=8, queue="owner", **(on("H100") if names_it else {})))
    world.advance(300)

    assert evicted(world) == ["h-1"]
    assert (world.node_of("own-0")[:4], world.node_of("own-1")) == ("H100", None)


@pytest.mark.parametrize("owner", [{H100: 16}, {GPU: 64}], ids=["by model", "at large"])
def test_no_queue_loses_its_h100_for_being_over_on_a100s(world, owner):
    lender = {H100: 8, A100: 8}
    world.configure(
        queues_yaml(queue("owner", guaranteed=owner), queue("lender", guaranteed=lender))
    )
    start(world, *fleet(H100=1, A100=3), *pods("p", 4, gpus=8, queue="lender"))
    world.add(pod("own", gpus=8, queue="owner", **on("H100")))
    world.advance(300)
    assert not evicted(world)


def test_a_lowered_max_takes_only_that_model(world):
    def config(most):
        limited = queue("ml", max={H100: most}, properties={"quota.preemption.delay": "1s"})
        return queues_yaml(limited, preemption={"quotapreemptionenabled": True})

    world.configure(config(16))
    start(world, *fleet(H100=2), *pods("h", 2, gpus=8, queue="ml"))
    start(world, *fleet(A100=1), pod("a", gpus=8, queue="ml"))
    world.configure(config(8))
    world.advance(60)
    assert evicted(world) == ["h-1"]


def test_small_pods_do_not_starve_a_gang_of_a_models_quota_and_it_is_told_when(world):
    def small(number):
        limit = {"activeDeadlineSeconds": 41, "terminationGracePeriodSeconds": 0}
        return pod(f"s-{number}", gpus=4, queue="ml", run_seconds=40, **limit, **on("H100"))

    world.configure(queues_yaml(queue("ml", max={H100: 16})))
    world.add(*fleet(H100=4, A100=1))
    for number in range(4):
        start(world, small(number))
    world.add(*members("g", 2, queue="ml"))
    world.advance(3)
    lead = next(each for each in world.cache.pods.values() if each.name == "g-0")
    expected = parse_time(explain(world.board, lead, world.now)["expectedStart"])
    world.add(*map(small, range(4, 12)), pod("elsewhere", gpus=8, queue="ml", **on("A100")))

    world.until(lambda: world.bound("g"))
    assert world.now == pytest.approx(expected, abs=2)
    assert world.node_of("elsewhere")


def test_autoscalers_are_asked_for_no_more_of_a_model_than_its_quota(world):
    world.configure(queues_yaml(queue("ml", max={H100: 16})))
    start(world, *fleet(A100=1), *pods("p", 4, gpus=8, queue="ml", **on("H100")))
    reasons = [world.condition(each)["reason"] for each in world.pods()]
    assert reasons == ["Unschedulable"] * 2 + ["OverQuota"] * 2


def test_usage_follows_a_label_that_comes_after_the_pods(world):
    world.configure(queues_yaml(queue("ml", max={H100: 4})))
    start(world, node("H100-0", gpus=8), pod("early", gpus=4, queue="ml"))
    world.patch(world.node("H100-0"), {"metadata": {"labels": {MODEL: "H100"}}})
    start(world, pod("late", gpus=4, queue="ml"))
    assert world.node_of("late") is None

    world.finish("early")
    world.settle()
    assert world.cache.apps.tree.root.quota.used[H100] == 4


@pytest.mark.tuning(model_label="example.com/kind")
def test_any_resource_can_go_by_a_label_of_ones_own(world):
    world.excused = {"I1"}  # the checker knows only the default label
    world.configure(queues_yaml(queue("ml", max={"vcore@fast": "1500m"})))
    start(world, node("fast-0", labels={"example.com/kind": "fast"}), *pods("p", 2, queue="ml"))
    assert "500m short (asks 1; 1 of 1500m in use)" in world.why_pending("p-1")


@pytest.mark.parametrize("groups", [2, 4])
def test_a_gang_of_several_groups_finds_the_one_model_of_many_that_it_has_quota_for(world, groups):
    most = {f"{GPU}@{model}": 0 for model in "ABCDE"} | {f"{GPU}@F": 8}
    world.configure(queues_yaml(queue("ml", max=most)))
    names = [f"g{number}" for number in range(groups)]
    marks = gang(*(task_group(name, 1, gpus=1) for name in names))
    start(
        world,
        *fleet(**dict.fromkeys("ABCDEF", 1)),
        *(
            pod(name, app="j", queue="ml", gpus=1, annotations=marks | gang(member_of=name))
            for name in names
        ),
    )
    assert models(world) == {"F": groups}
