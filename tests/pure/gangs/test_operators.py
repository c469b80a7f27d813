"""Workloads as users write them, with the Jobs and pods that their operators make of them."""

import pytest

from reconciler.sandbox.objects import name_of
from reconciler.simulation.store import merged
from tests.support import operators as op
from tests.support.manifests import ZONE, manifest, pod, pod_template, pods
from tests.support.operator_pods import made_for, submit
from tests.support.operators import COSCHEDULING, GANG, VOLCANO


def assert_starts_only_with_capacity_for(world, members):
    world.add_nodes(members - 1, cpu=1)
    world.advance(60)
    world.restart()
    world.advance(60)
    assert not world.bound()
    assert all(f"of {members} slots" in world.why_pending(each) for each in world.pods())

    world.add_nodes(1, cpu=1)
    world.advance(5)
    assert len(world.running()) == members


@pytest.mark.parametrize("name", op.EXAMPLES)
def test_each_example_is_a_gang_of_four(world, name):
    submit(world, *op.EXAMPLES[name])
    assert_starts_only_with_capacity_for(world, 4)


@pytest.mark.parametrize("kind", op.TRAINING_JOBS)
def test_a_training_job_starts_whole(world, kind):
    submit(world, op.training_job(kind))
    assert_starts_only_with_capacity_for(world, 4)


@pytest.mark.parametrize(
    ("spec", "members"),
    [
        ({"elasticPolicy": {"minReplicas": 2, "maxReplicas": 3}}, 3),
        ({"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}}, 2),
    ],
)
def test_a_pytorch_job_starts_at_its_minimum_with_its_master(world, spec, members):
    submit(world, op.training_job("PyTorchJob", **spec))
    assert_starts_only_with_capacity_for(world, members)
    assert world.node_of("g-master-0")


@pytest.mark.parametrize(
    ("api", "marks", "spec"),
    [
        (VOLCANO, op.in_volcano("g", "worker"), {"queue": "default"}),
        (COSCHEDULING, op.in_coscheduling("g"), {}),
    ],
)
def test_a_training_job_starts_whole_in_the_group_that_its_operator_makes(world, api, marks, spec):
    group = op.pod_group(api, "g", minMember=4, minResources={"cpu": "4"}, **spec)
    submit(world, group, op.training_job("JAXJob", marks=marks))
    assert_starts_only_with_capacity_for(world, 4)


def test_an_mpi_launcher_that_belongs_to_a_job_is_in_its_workers_gang(world):
    template = pod_template(annotations=GANG)
    replicas = {"Launcher": {"template": template}, "Worker": {"replicas": 3, "template": template}}
    submit(
        world, manifest("kubeflow.org/v2beta1", "MPIJob", "g", spec={"mpiReplicaSpecs": replicas})
    )
    assert_starts_only_with_capacity_for(world, 4)


def test_a_ray_worker_of_several_hosts_counts_once_for_each(world):
    cluster = op.ray_cluster("g", 2)
    cluster["spec"]["workerGroupSpecs"][0]["numOfHosts"] = 2
    submit(world, cluster)
    assert_starts_only_with_capacity_for(world, 5)


def test_a_train_jobs_group_counts_its_initializer_which_runs_first_and_alone(world):
    world.excused = {"I4"}  # the checker takes a JobSet for one gang, with one clock
    after = [{"name": "fetch", "status": "Complete"}]
    jobs = op.replicated_job("fetch", 1), op.replicated_job("node", 1, 2, dependsOn=after)
    for each in jobs:
        each["template"]["spec"]["template"] = pod_template(**op.in_coscheduling("g"))
    world.add(op.pod_group(COSCHEDULING, "g", minMember=3, minResources={"cpu": "3"}))
    world.add(jobset := op.jobset("g", *jobs))
    fetch, train = made_for(world.store.current(jobset))
    world.add_nodes(1, cpu=1)
    world.add(fetch)
    world.advance(10)
    assert list(map(name_of, world.running())) == ["g-fetch-0-0"]

    world.finish("g-fetch-0-0")
    world.add(train)
    world.advance(10)
    assert not world.running()
    world.add_nodes(1, cpu=1)
    world.advance(10)
    assert len(world.running()) == 2


def test_no_room_is_held_for_followers_that_jobset_does_not_hold_back(world):
    prefix = "alpha.jobset.sigs.k8s.io/"
    marks = {prefix + "exclusive-topology": "rack", prefix + "node-selector": "true"}
    world.add_nodes(2, cpu=1)
    world.add(op.jobset("g", op.replicated_job("w", 1, 2), annotations=marks))
    world.add(op.jobset_pod("g", "w", 0))
    world.advance(60)
    assert not world.bound()
    assert not world.placeholders()
    world.add(op.jobset_pod("g", "w", 1))
    world.advance(5)
    assert len(world.running()) == 2


def test_a_stateful_set_under_kueue_makes_each_pod_once_the_last_runs(world):
    marks = op.in_kueue("g", 3)
    marks["annotations"]["kueue.x-k8s.io/pod-group-fast-admission"] = "true"
    first, *later = pods("g", 3, **marks)
    world.add_nodes(2, cpu=1)
    world.add(first)
    world.advance(30)
    assert not world.node_of(first)

    world.add_nodes(1, cpu=1)
    world.advance(30)
    assert world.node_of(first)
    world.add(pod("rival"))
    world.restart()
    for each in later:
        world.advance(5)
        world.add(each)
        world.advance(5)
        assert world.node_of(each)
    assert not world.node_of("rival")
    assert not world.placeholders()


def test_room_for_exclusive_workers_is_held_where_their_leader_goes(world):
    key, prefix = "leaderworkerset.sigs.k8s.io/group-key", "leaderworkerset.sigs.k8s.io/"

    def term(*expressions):
        selector = {"matchExpressions": [{"key": key, **each} for each in expressions]}
        required = [{"labelSelector": selector, "topologyKey": ZONE}]
        return {"requiredDuringSchedulingIgnoredDuringExecution": required}

    affinity = {
        "podAffinity": term({"operator": "In", "values": ["key-0"]}),
        "podAntiAffinity": term({"operator": "Exists"}, {"operator": "NotIn", "values": ["key-0"]}),
    }
    world.add(lws := op.leader_worker_set("g", 3))
    leader, *workers = made_for(world.store.current(lws))
    marks = {"metadata": {"annotations": {prefix + "exclusive-topology": ZONE}}}
    world.add_nodes(2, cpu=1, zone="a")
    world.add_nodes(2, cpu=1, zone="b")
    world.add(merged(leader, marks | {"spec": {"affinity": affinity}}))
    world.advance(30)
    assert not world.bound()

    world.add_nodes(1, cpu=1, zone="b")
    world.advance(30)
    assert world.node(world.node_of(leader))["metadata"]["labels"][ZONE] == "b"
    world.add(*pods("rival", 3))
    world.restart()
    world.advance(5)
    world.add(*(merged(each, marks | {"spec": {"nodeSelector": {ZONE: "b"}}}) for each in workers))
    world.advance(5)
    assert all(map(world.node_of, workers))
    assert not world.placeholders()
