"""Which victims are chosen, and what becomes of their room."""

import pytest

from reconciler.controllers.preemption.evictions import Eviction
from tests.support.manifests import HOSTNAME, gang, gang_job, job, pod, pods, task_group
from tests.support.queues import budget, queue, queues_yaml
from tests.support.victims import evicted
from tests.support.world import BY_A_BUDGET, Fate


@pytest.fixture(autouse=True)
def lender_and_borrower(world):
    safe = queue("safe", properties={"preemption.policy": "disabled"})
    world.configure(queues_yaml(queue("a"), queue("b", guaranteed=32), safe))


def ask(world, *, cpu):
    world.settle()
    world.add(pod("b", cpu=cpu, queue="b"))
    world.advance(90)


def spark(executors, declared):
    groups = task_group("spark-driver", 1), task_group("spark-executor", declared)
    return [
        pod("driver", app="spark", queue="a", annotations=gang(*groups)),
        *pods("exec", executors, app="spark", annotations=gang(member_of="spark-executor")),
    ]


def test_free_room_counts_and_no_needless_victim_is_taken(world):
    world.add_nodes(1)
    world.add(pod("big", cpu=4, queue="a"), *pods("small", 2, queue="a"))
    ask(world, cpu=6)
    assert evicted(world) == ["big"]


def test_the_node_that_needs_the_fewest_victims_is_cleared(world):
    world.add_nodes(2, cpu=4)
    world.add(
        pod("one", cpu=4, queue="a", node="node-0"), *pods("many", 4, queue="a", node="node-1")
    )
    ask(world, cpu=4)
    assert evicted(world) == ["one"]


def test_a_gang_evicts_nobody_unless_all_of_it_would_fit(world):
    for index, name in enumerate(world.add_nodes(3)):
        world.add(pod(f"on-{index}", cpu=8, queue="safe" if index == 2 else "a", node=name))
    world.add(gang_job("three", members=3, cpu=8, queue="b"))
    world.advance(120)
    assert not evicted(world)
    world.add(gang_job("two", members=2, cpu=8, queue="b"))
    world.until(lambda: len(world.bound("two")) == 2)
    assert sorted(evicted(world)) == ["on-0", "on-1"]


@pytest.mark.parametrize(("leaf", "victims"), [("safe", []), ("a", ["rival"])])
def test_anti_affinity_is_part_of_the_plan(world, leaf, victims):
    term = {"labelSelector": {"matchLabels": {"role": "rival"}}, "topologyKey": HOSTNAME}
    shuns = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    world.add_nodes(1, cpu=2)
    world.add(pod("rival", queue=leaf, labels={"role": "rival"}))
    world.add(pod("bystander", queue="a"))
    world.settle()
    world.add(pod("b", queue="b", affinity=shuns))
    world.advance(120)
    assert evicted(world) == victims


def test_plain_pods_and_spare_members_go_before_a_gang(world):
    world.add_nodes(1, cpu=4)
    world.add(job("plain", 1, queue="a"))
    world.add(gang_job("mpi", members=2, parallelism=3, queue="a"))
    ask(world, cpu=2)
    assert sorted(evicted(world)) == ["mpi-2", "plain-0"]


def test_a_rigid_gang_goes_whole_and_only_one_does(world):
    world.add_nodes(2, cpu=4)
    world.add(*(gang_job(name, members=4, queue="a") for name in ("old", "new")))
    ask(world, cpu=1)
    assert sorted(evicted(world)) == [f"new-{index}" for index in range(4)]


@pytest.mark.parametrize(
    ("cpu", "victims"), [(2, {"exec-1", "exec-2"}), (4, {"exec-0", "exec-1", "exec-2", "driver"})]
)
def test_spark_loses_executors_first_and_its_driver_last(world, cpu, victims):
    world.add_nodes(1, cpu=4)
    world.add(*spark(executors=3, declared=3))
    ask(world, cpu=cpu)
    assert set(evicted(world)) == victims
    assert "driver" not in evicted(world)[:-1]


@pytest.mark.parametrize("where", ["annotation", "queue"])
def test_a_gang_can_be_declared_elastic(world, where):
    style = {"gang-reconciler/gang-style": "elastic"} if where == "annotation" else {}
    if where == "queue":
        elastic = queue("a", properties={"preemption.gang-style": "elastic"})
        world.configure(queues_yaml(elastic, queue("b", guaranteed=32)))
    world.add_nodes(1, cpu=4)
    world.add(gang_job("train", members=4, queue="a", annotations=style))
    ask(world, cpu=1)
    assert evicted(world) == ["train-3"]


def test_placeholders_of_a_gang_that_has_not_started_go_first(world):
    world.excused.add("I4")  # the history does not show why these placeholders went
    world.add_nodes(1, cpu=4)
    world.add(pod("plain", queue="a"))
    waiting = gang(task_group("workers", 3), member_of="none")
    world.add(pod("launcher", cpu=9, app="mpi", queue="a", annotations=waiting))
    world.until(lambda: len(world.placeholders(bound=True)) == 3)
    ask(world, cpu=1)
    assert world.node_of("b")
    assert not evicted(world)
    assert not world.placeholders(bound=True)


def test_a_budget_is_summed_over_the_whole_plan(world):
    world.add_nodes(1, cpu=4)
    world.add(*pods("free", 2, queue="a"), *pods("guarded", 2, queue="a", labels={"db": "yes"}))
    world.add(budget("db", {"db": "yes"}) | {"status": {"disruptionsAllowed": 1}})
    ask(world, cpu=3)
    assert sorted(evicted(world)) == ["free-0", "free-1", "guarded-1"]


def test_a_refused_eviction_leads_to_a_new_plan(world):
    world.fate = lambda w: (
        BY_A_BUDGET if isinstance(w, Eviction) and w.pod.name == "a-1" else Fate()
    )
    world.add_nodes(1, cpu=2)
    world.add(*pods("a", 2, queue="a"))
    ask(world, cpu=1)
    assert evicted(world) == ["a-0"]
    assert world.events("b", action="EvictionRefused")


def test_no_member_of_a_gang_is_evicted_if_one_cannot_be(world):
    world.fate = lambda w: (
        BY_A_BUDGET if isinstance(w, Eviction) and w.pod.name == "mpi-2" else Fate()
    )
    world.add_nodes(1, cpu=3)
    world.add(gang_job("mpi", members=3, queue="a"))
    ask(world, cpu=1)
    assert not evicted(world)


@pytest.mark.parametrize("change_leader", [None, "restart", "fail_over"])
def test_slowly_freed_room_goes_to_the_preemptor_with_no_second_round(world, change_leader):
    world.add_nodes(1, cpu=4)
    world.add(*(pod(f"a-{i}", queue="a", stop_seconds=10 + 10 * i) for i in range(4)))
    world.settle()
    world.add(*pods("rival", 3, queue="a", priority=0), pod("b", cpu=3, queue="b"))
    world.until(lambda: len(evicted(world)) == 3)
    world.advance(25)
    world.add(pod("urgent", queue="a", priority=1000))
    if change_leader:
        getattr(world, change_leader)()
    world.until(lambda: world.node_of("b"), within=20)
    assert len(evicted(world)) == 3


@pytest.mark.parametrize("outage", [0, 15], ids=["preemptor waits", "preemptor fits at once"])
def test_a_successor_finishes_a_gang_that_is_half_evicted(world, outage):
    world.add_nodes(1, cpu=4)
    world.add(gang_job("mpi", members=4, queue="a", stop_seconds=5))
    world.settle()
    world.add(pod("b", queue="b"))
    world.advance(29)
    while not evicted(world):
        assert world.step() or world.tick(world.now + 5)
    world.restart(after=outage)
    world.advance(10)
    assert len(evicted(world)) == 4
    assert world.node_of("b")


def test_a_forged_list_of_victims_evicts_nobody(world):
    world.add_nodes(1, cpu=1)
    world.add(pod("target", queue="b"))
    world.settle()
    world.add(pod("forger", queue="a"))
    target, forger = (world.pod(name)["metadata"]["uid"] for name in ("target", "forger"))
    forged = {
        "gang-reconciler/recorded-for": forger,
        "gang-reconciler/preemption": f'{{"victims": [["gone", "{target}"]], "until": 2e9}}',
    }
    world.patch("forger", {"metadata": {"annotations": forged}})
    world.restart()
    world.advance(120)
    assert not evicted(world)


def test_a_victim_that_never_stops_is_given_up_on(world):
    world.add_nodes(1, cpu=2)
    world.add(pod("prompt", queue="a"), pod("stuck", queue="a", stop_seconds=9999))
    world.settle()
    world.add(pod("b", queue="b"))
    world.until(lambda: world.node_of("b"), within=120)
    assert evicted(world) == ["stuck", "prompt"]


def test_a_large_gang_with_one_small_member_to_a_node_takes_one_victim_for_each(world):
    term = {"labelSelector": {"matchLabels": {"role": "rank"}}, "topologyKey": HOSTNAME}
    shuns = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    for name in world.add_nodes(135, cpu=1):
        world.add(pod(f"on-{name}", queue="a", node=name))
    world.add(gang_job("wide", 132, cpu="100m", queue="b", labels={"role": "rank"}, affinity=shuns))
    world.advance(40)
    assert len(world.bound("wide")) == len(evicted(world)) == 132
