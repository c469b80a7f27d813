"""Which pods make up a gang's minimum, and how large its missing members are taken to be."""

import pytest

from reconciler.sandbox.objects import name_of
from reconciler.simulation.store import merged
from tests.support import operators as op
from tests.support.manifests import (
    GPU,
    container,
    gang,
    manifest,
    pod,
    pod_template,
    pods,
    task_group,
)
from tests.support.operator_pods import made_for, submit, submitter_of
from tests.support.operators import COSCHEDULING, GANG, VOLCANO
from tests.support.queues import queue, queues_yaml


def names(found):
    return sorted(map(name_of, found))


def test_members_that_come_one_by_one_are_counted_once(world):
    world.configure(queues_yaml(queue("default", max={GPU: 4})))
    world.add_nodes(1, gpus=8)
    tasks = {"minTaskMember": {"master": 1, "worker": 3}, "minResources": {GPU: "4", "cpu": "4"}}
    world.add(op.pod_group(VOLCANO, "g", minMember=4, **tasks))
    for n, task in enumerate(("worker", "worker", "master", "worker")):
        world.add(pod(f"g-{n}", gpus=1, **op.in_volcano("g", task)))
        world.advance(1)
    assert len(world.running()) == 4
    assert not world.placeholders()


def test_a_missing_member_is_not_rejected_for_the_size_of_another(world):
    world.configure(queues_yaml(queue("default", max=5)))
    world.add_nodes(1)
    world.add(pod("large", cpu=4, **op.in_kueue("g", 2)))
    world.advance(10)
    world.add(pod("small", **op.in_kueue("g", 2)))
    world.advance(1)
    assert len(world.running()) == 2


def test_a_task_for_each_of_many_replicas_is_one_gang(world):
    tasks = {f"trainer-{n}": 1 for n in range(257)}
    world.add_nodes(3, cpu=100)
    world.add(op.pod_group(VOLCANO, "g", minMember=257, minTaskMember=tasks))
    first, *others = (pod(task, **op.in_volcano("g", task)) for task in tasks)
    world.add(pod("stray", **op.in_volcano("g")), *others)
    world.advance(10)
    assert not world.bound()
    world.add(first)
    world.advance(10)
    assert len(world.running()) == 258


IN_GROUP = {"marks": op.in_coscheduling("g")}
HALF = {
    "minAvailable": ([], {"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}}),
    "a number": ([], {"marks": {"annotations": {"gang-reconciler/gang": "2"}}}),
    "a pod group": ([op.pod_group(COSCHEDULING, "g", minMember=2)], IN_GROUP),
}


@pytest.mark.parametrize(("groups", "spec"), HALF.values(), ids=HALF)
@pytest.mark.parametrize("gated", [False, True])
def test_a_minimum_includes_the_master_however_late_it_is(world, groups, spec, gated):
    world.add_nodes(1, cpu=2)
    world.add(*groups, job := op.training_job("PyTorchJob", **spec))
    master, *workers = made_for(world.store.current(job))
    gate = {"spec": {"schedulingGates": [{"name": "example.com/wait"}]}}
    world.add(*reversed(workers), *([merged(master, gate)] if gated else []))
    world.advance(20)
    assert not world.bound()

    if gated:
        world.patch(master, {"spec": {"schedulingGates": None}})
    else:
        world.add(master)
    world.advance(5)
    assert names(world.running()) == ["g-master-0", "g-worker-0"]


@pytest.mark.parametrize("sees_the_cluster", [True, False])
def test_a_minimum_includes_the_pods_that_bring_its_gpus(world, sees_the_cluster):
    def workers(name, replicas, **fields):
        template = pod_template(gpus=fields.pop("gpus", 0), **op.in_volcano("g", name))
        return {"groupName": name, "replicas": replicas, "minReplicas": 1, "template": template}

    spec = {
        "enableInTreeAutoscaling": True,
        "headGroupSpec": {"template": pod_template(**op.in_volcano("g", "headgroup"))},
        "workerGroupSpecs": [workers("cpu", 3), workers("gpu", 1, gpus=1) | {"numOfHosts": 2}],
    }
    world.add_nodes(1, cpu=3, gpus=1)
    world.add_nodes(1, cpu=1)
    world.add(op.pod_group(VOLCANO, "g", minMember=4, minResources={"cpu": "4", GPU: "2"}))
    world.add(cluster := manifest("ray.io/v1", "RayCluster", "g", spec=spec))
    members = made_for(world.store.current(cluster))
    if not sees_the_cluster:
        world.delete(cluster)
    world.add(*members)
    world.advance(30)
    assert not world.bound()
    assert not world.placeholders()

    world.patch(world.node("node-1"), {"status": {"allocatable": {GPU: "1"}}})
    world.advance(5)
    assert names(world.running()) == [
        "g-cpu-worker-0",
        "g-gpu-worker-0",
        "g-gpu-worker-1",
        "g-head",
    ]


@pytest.mark.parametrize("memory", ["2688Mi", "1536m", "1536Mi"])
def test_held_slots_stay_whatever_the_spark_operator_says_of_memory(world, memory):
    def member(name, role):
        return pod(name, memory="896Mi", labels={"spark-role": role}, **op.in_volcano("g"))

    world.add_nodes(1, cpu=3)
    world.add(op.pod_group(VOLCANO, "g", minMember=1, minResources={"cpu": "3", "memory": memory}))
    for each in member("driver", "driver"), pod("rival"), *(member(n, "executor") for n in "ab"):
        world.add(each)
        world.advance(5)
    assert names(world.running()) == ["a", "b", "driver"]


PORT = {"ports": [{"containerPort": 80}]}
LATER_WORKERS = {  # two of each, and the leader's CPU, do not fit a node of 4
    "the pod's requests": {"resources": {"requests": {"cpu": "2"}}, "containers": [container()]},
    "the pod's limits": {"resources": {"limits": {"cpu": 2}}, "containers": [container()]},
    "a limit": {"containers": [container() | {"resources": {"limits": {"cpu": 2}}}]},
    "a sidecar": {"initContainers": [container("proxy", cpu=1, restartPolicy="Always")]},
    "overhead": {"overhead": {"cpu": "1"}},
    "a port of the host": {"hostNetwork": True, "containers": [container(cpu=1, **PORT)]},
}


@pytest.mark.parametrize("spec", LATER_WORKERS.values(), ids=LATER_WORKERS)
def test_a_later_member_is_sized_as_it_will_be_stored(world, spec):
    world.add_nodes(1, cpu=4)
    template = {"spec": {"leaderWorkerTemplate": {"workerTemplate": {"spec": spec}}}}
    world.add(merged(op.leader_worker_set("g", 3), template), leader := op.lws_pod("g", 0, 3))
    world.advance(30)
    assert not world.node_of(leader)
    world.add_nodes(1, cpu=2)
    world.advance(5)
    assert world.node_of(leader)


def test_executors_with_undeclared_gpus_start_as_far_as_there_are_any(world):
    world.add_nodes(1)
    world.add_nodes(1, cpu=1, gpus=1)
    groups = gang(task_group("spark-driver", 1), task_group("spark-executor", 3))
    world.add(pod("driver", app="spark", annotations=groups))
    world.advance(5)
    world.add(*pods("exec", 3, app="spark", gpus=1, annotations=gang(member_of="spark-executor")))
    for running in (2, 3, 4):
        world.advance(5)
        assert len(world.running()) == running
        world.add_nodes(1, cpu=1, gpus=1)


def ray_job(submitter):
    spec = {"rayClusterSpec": op.ray_cluster("g", 2)["spec"], "submitterPodTemplate": submitter}
    return manifest("ray.io/v1", "RayJob", "g", spec=spec, status={"rayClusterName": "g-x7k2p"})


@pytest.mark.parametrize("marks", [GANG, {}])
def test_room_is_held_for_a_ray_jobs_submitter(world, marks):
    world.add_nodes(3, cpu=1)
    submit(world, job := ray_job(pod_template(cpu=2, annotations=marks)))
    world.advance(30)
    assert not world.bound()

    world.add_nodes(1, cpu=2)
    world.advance(5)
    assert len(world.running()) == 3
    world.add(pod("rival"))
    world.restart()
    world.advance(5)
    world.add(submitter_of(world.store.current(job)))
    world.advance(5)
    assert world.node_of("g-0")
    assert not world.node_of("rival")
    assert not world.placeholders()


def test_no_room_is_kept_from_a_submitter_that_goes_to_another_scheduler(world):
    world.add_nodes(4, cpu=1)
    submit(world, ray_job(pod_template(schedulerName="default-scheduler")))
    world.advance(5)
    assert len(world.running()) == 3
    assert not world.placeholders()


def test_each_chain_of_a_jobset_goes_on_by_itself(world):
    def after(name):
        return {"dependsOn": [{"name": name, "status": "Complete"}]}

    world.excused = {"I4"}  # the checker takes a JobSet for one gang, with one clock
    world.add_nodes(3, cpu=1)
    jobs = [op.replicated_job(name, 1) for name in "ac"]
    jobs += [op.replicated_job("b", 2, **after("a")), op.replicated_job("d", 2, **after("c"))]
    world.add(op.jobset("g", *jobs), *(op.jobset_pod("g", name, 0) for name in "ac"))
    world.advance(5)
    world.finish("g-a-0-0")
    world.add(*(op.jobset_pod("g", "b", n) for n in (0, 1)))
    world.advance(5)
    assert names(world.running()) == ["g-b-0-0", "g-b-1-0", "g-c-0-0"]
