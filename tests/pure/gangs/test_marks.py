"""Each mark on a workload, a pod group or a pod is honoured, or named as not."""

import pytest

from reconciler.model.sources.ignored import KEYS as IGNORED
from reconciler.sandbox.objects import annotations_of
from reconciler.simulation.store import merged
from tests.support import operators as op
from tests.support.manifests import gang, job, pod, pod_template, pods, task_group
from tests.support.operator_pods import submit
from tests.support.operators import COSCHEDULING, GANG, KOORDINATOR, NATIVE, VOLCANO
from tests.support.queues import queue, queues_yaml


def without_marks(value):
    if isinstance(value, dict):
        return {key: without_marks(each) for key, each in value.items() if key not in GANG}
    return list(map(without_marks, value)) if isinstance(value, list) else value


def marked_on_top(example, annotations):
    *others, top = without_marks(op.EXAMPLES[example])
    one_group = {"spec": {"replicas": 1}} if top["kind"] == "LeaderWorkerSet" else {}
    return [*others, merged(top, {"metadata": {"annotations": annotations}} | one_group)]


WORKLOADS = ("jobset", "train-job", "leader-worker-set", "pytorch-job", "mpi-job", "ray-cluster")


@pytest.mark.parametrize("example", WORKLOADS)
def test_the_gang_mark_works_on_the_workload_itself(world, example):
    world.add_nodes(3, cpu=1)
    submit(world, *marked_on_top(example, GANG))
    world.advance(30)
    world.restart()
    world.advance(30)
    assert not world.bound()
    world.add_nodes(1, cpu=1)
    world.advance(5)
    assert len(world.running()) == 4


@pytest.mark.parametrize("example", WORKLOADS)
@pytest.mark.parametrize("marks", [GANG, {}])
def test_a_queue_on_the_workload_itself_stands_for_its_pods(world, example, marks):
    world.configure(queues_yaml(queue("default"), queue("ml")))
    world.add_nodes(4, cpu=1)
    *others, top = marked_on_top(example, marks)
    labelled = merged(top, {"metadata": {"labels": {"yunikorn.apache.org/queue": "root.ml"}}})
    submit(world, *others, labelled)
    world.advance(5)
    assert [annotations_of(p)["gang-reconciler/queue"] for p in world.running()] == ["root.ml"] * 4


def test_a_train_jobs_topology_holds_for_its_jobsets_pods(world):
    for rack in "ab":
        world.add_nodes(3, cpu=1, labels={"rack": rack})
    submit(world, *marked_on_top("train-job", {"gang-reconciler/required-topology": "rack"}))
    world.advance(30)
    assert not world.bound()


def test_a_workload_is_held_for_as_long_as_it_has_the_mark(world):
    world.add_nodes(1)
    [jobset] = marked_on_top("jobset", {"gang-reconciler/hold": "true"})
    submit(world, jobset)
    world.advance(30)
    assert not world.bound()
    world.patch(jobset, {"metadata": {"annotations": None}})
    world.advance(5)
    assert len(world.running()) == 4


def test_a_template_can_decline_its_workloads_gang(world):
    world.excused = {"I2"}  # the checker counts every template
    world.add_nodes(2, cpu=1)
    jobs = without_marks([op.replicated_job("a", 2), op.replicated_job("b", 1, cpu=9)])
    declining = pod_template(cpu=9, annotations={"gang-reconciler/gang": "false"})
    jobs[1]["template"]["spec"]["template"] = declining
    submit(world, op.jobset("g", *jobs, annotations=GANG))
    world.advance(5)
    assert len(world.running()) == 2


@pytest.mark.parametrize("marks", [GANG, {}])
def test_a_training_job_runs_in_the_queue_of_its_scheduling_policy(world, marks):
    world.configure(queues_yaml(queue("default"), queue("ml")))
    world.add_nodes(1)
    policy = {"schedulingPolicy": {"queue": "ml"}}
    submit(world, op.training_job("TFJob", marks={"annotations": marks}, runPolicy=policy))
    world.advance(5)
    assert [annotations_of(p)["gang-reconciler/queue"] for p in world.running()] == ["root.ml"] * 4


@pytest.mark.parametrize("api", [KOORDINATOR, COSCHEDULING])
@pytest.mark.parametrize(
    "marks",
    [
        {"annotations": {"gang.scheduling.koordinator.sh/name": "g"}},
        {"labels": {"pod-group.scheduling.sigs.k8s.io": "g"}},
        op.in_coscheduling("g"),
    ],
)
def test_koordinators_group_is_found_in_either_api(world, api, marks):
    world.add_nodes(1, cpu=1)
    world.add(*pods("g", 2, **marks))
    world.advance(5)
    world.add(op.pod_group(api, "g", minMember=2))
    world.advance(5)
    assert not world.bound()
    world.add_nodes(1, cpu=1)
    world.advance(5)
    assert len(world.running()) == 2


def in_native_group(world, count, queue, policy, **spec):
    world.add(*pods("g", count, queue=queue, schedulingGroup={"podGroupName": "g"}))
    world.advance(1)
    world.add(op.pod_group(NATIVE, "g", schedulingPolicy=policy, **spec))


POLICIES = pytest.mark.parametrize("policy", [{"gang": {"minCount": 2}}, {"basic": {}}])


@POLICIES
@pytest.mark.parametrize(("mode", "left"), [({"all": {}}, 0), ("PodGroup", 0), ({"single": {}}, 3)])
def test_a_native_group_is_disrupted_as_it_says(world, policy, mode, left):
    world.configure(queues_yaml(queue("a"), queue("b", guaranteed=4)))
    world.add_nodes(1, cpu=4)
    in_native_group(world, 4, "root.a", policy, disruptionMode=mode)
    world.advance(5)
    world.add(pod("urgent", queue="root.b"))
    world.advance(300)
    assert world.node_of("urgent")
    assert len(world.running()) == left + 1


@POLICIES
@pytest.mark.parametrize(
    ("preemption", "preempts"), [("Never", False), ("PreemptLowerPriority", True)]
)
def test_a_native_group_preempts_as_it_says(world, policy, preemption, preempts):
    world.configure(queues_yaml(queue("a"), queue("b", guaranteed=4)))
    world.add_nodes(1, cpu=4)
    world.add(*pods("old", 4, queue="root.a"))
    world.advance(5)
    in_native_group(world, 2, "root.b", policy, preemptionPolicy=preemption)
    world.advance(300)
    assert bool(world.node_of("g-0")) == preempts


def test_kueue_places_each_replica_of_a_deployment_by_itself(world):
    world.excused = {"I11"}  # the checker ties all the pods of one owner
    marks = {"kueue.x-k8s.io/podset-required-topology": "rack"}
    for n, rack in enumerate("ab"):
        world.add_nodes(1, labels={"rack": rack})
        world.add(*op.replicas("g", "a", [n], annotations=marks, nodeSelector={"rack": rack}))
        world.advance(1)
    assert len(world.running()) == 2


def warnings(world):
    return " ".join(each["note"] for each in world.events(type="Warning"))


@pytest.mark.parametrize("gang_annotations", [{}, GANG, gang(task_group("w", 1))])
def test_a_mark_that_does_nothing_is_named(world, gang_annotations):
    keys = [*IGNORED, "scheduling.volcano.sh/queue-name"]
    world.add_nodes(1)
    world.add(job("g", 1, annotations=dict.fromkeys(keys, "1") | gang_annotations))
    world.advance(5)
    assert world.running()
    assert [key for key in keys if f"{key} is ignored" not in warnings(world)] == []


def test_so_is_one_on_a_volcano_group(world):
    marks = {"metadata": {"annotations": {"sla-waiting-time": "1h"}}}
    world.add_nodes(1)
    world.add(
        merged(op.pod_group(VOLCANO, "g", minMember=1), marks), pod("p", **op.in_volcano("g"))
    )
    world.advance(5)
    assert "sla-waiting-time is ignored" in warnings(world)
