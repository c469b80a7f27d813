"""Each source's gang starts whole or not at all, and none waits for pods that wait for it."""

import pytest

from reconciler.sandbox.objects import name_of, uid_of
from reconciler.simulation.store import merged
from tests.support import operators as op
from tests.support.manifests import gang_job, job, pod, pods, priority_class
from tests.support.operators import COSCHEDULING, GANG, NATIVE, VOLCANO
from tests.support.queues import queue, queues_yaml

KOORDINATOR, OLDER = "gang.scheduling.koordinator.sh/", "pod-group.scheduling.sigs.k8s.io/"
GANGS_OF_FOUR = {
    "job": [job("g", 4, annotations=GANG)],
    "job by label": [job("g", 4, labels=GANG)],
    "kueue": pods("g", 4, **op.in_kueue("g", 4)),
    "koordinator": pods(
        "g", 4, annotations={KOORDINATOR + "name": "g", KOORDINATOR + "min-available": "4"}
    ),
    "older labels": pods("g", 4, labels={OLDER + "name": "g", OLDER + "min-available": "4"}),
    "coscheduling": [
        *pods("g", 4, **op.in_coscheduling("g")),
        op.pod_group(COSCHEDULING, "g", minMember=4),
    ],
    "volcano": [op.pod_group(VOLCANO, "g", minMember=4), *pods("g", 4, **op.in_volcano("g"))],
    "native": [op.native_group("g", 4), *pods("g", 4, schedulingGroup={"podGroupName": "g"})],
    "jobset": [
        op.jobset("g", op.replicated_job("w", 2, 2)),
        *(op.jobset_pod("g", "w", n) for n in range(4)),
    ],
    "leaderworkerset": [op.lws_pod("g", n, 4) for n in range(4)],
    "mpi": [
        op.mpi_job("g", 3),
        op.mpi_pod("g", "launcher", 0),
        *(op.mpi_pod("g", "worker", n) for n in range(3)),
    ],
    "ray": [op.ray_cluster("g", 3), *op.ray_pods("g", 3)],
}


def status_of(world, obj):
    return world.store.current(obj).get("status", {})


def made_by(world, job_name, *names):
    made = world.store.objects["Job"]["default", job_name]
    owner = {"kind": "Job", "name": job_name, "uid": uid_of(made), "controller": True}
    metas = ({"name": name, "ownerReferences": [owner]} for name in names)
    return [merged(made["spec"]["template"], {"kind": "Pod", "metadata": meta}) for meta in metas]


@pytest.mark.parametrize("objects", GANGS_OF_FOUR.values(), ids=GANGS_OF_FOUR)
def test_a_gang_waits_whole_for_as_long_as_it_takes(world, objects):
    world.add_nodes(3, cpu=1)
    world.add(*objects)
    world.advance(2000)
    world.restart()
    world.advance(2000)
    assert not world.bound()
    assert all("3 of 4 slots" in world.why_pending(each) for each in world.pods())

    world.add_nodes(1, cpu=1)
    world.advance(5)
    assert len(world.running()) == 4
    assert not world.placeholders()


def test_a_queue_makes_gangs_of_its_jobs_unless_they_decline(world):
    world.add_nodes(3, cpu=1)
    world.configure(queues_yaml(queue("default", properties={"gang.infer": "enabled"})))
    world.add(job("whole", 4), job("singly", 4, annotations={"gang-reconciler/gang": "false"}))
    world.advance(10)
    assert (len(world.bound("whole")), len(world.bound("singly"))) == (0, 3)

    world.configure(queues_yaml(queue("default")))
    world.finish(*world.running())
    world.advance(10)
    assert 0 < len(world.bound("whole")) < 4


def test_a_number_is_the_minimum_and_the_rest_start_singly(world):
    world.add_nodes(1, cpu=1)
    world.add(job("g", 4, annotations={"gang-reconciler/gang": "2"}))
    world.advance(10)
    assert not world.bound()
    world.add_nodes(2, cpu=1)
    world.advance(10)
    assert len(world.bound()) == 3


def test_yunikorns_annotations_win(world):
    world.add_nodes(2, cpu=1)
    world.add(gang_job("g", 2, **op.in_kueue("g", 9)))
    world.advance(1)
    assert len(world.bound()) == 2


def test_members_that_do_not_exist_are_waited_for_with_nothing_held(world):
    world.add_nodes(4, cpu=1)
    world.add(*pods("g", 3, **op.in_kueue("g", 4)))
    world.advance(60)
    assert not world.bound()
    assert not world.placeholders()
    assert "3 of 4 members exist" in world.why_pending("g-0")


BAD = {
    "does not exist": [pod("bad", **op.in_volcano("g"))],
    "minMember is -1": [op.pod_group(VOLCANO, "g", minMember=-1), pod("bad", **op.in_volcano("g"))],
    "limit is 20000": [
        op.pod_group(VOLCANO, "g", minMember=2**31),
        pod("bad", **op.in_volcano("g")),
    ],
    "wrong type": [op.pod_group(VOLCANO, "g", minTaskMember=[1]), pod("bad", **op.in_volcano("g"))],
    "hard networkTopology": [
        op.pod_group(VOLCANO, "g", networkTopology={"mode": "hard"}),
        pod("bad", **op.in_volcano("g")),
    ],
    "namespace 'other'": [
        op.pod_group(VOLCANO, "g", minMember=1),
        pod("bad", **op.in_volcano("other/g")),
    ],
    "disagree": [pod("bad", **op.in_kueue("g", 2)), pod("worse", **op.in_kueue("g", 1))],
    "total-count is 'many'": [pod("bad", **op.in_kueue("g", "many"))],
    "gang is 'yes'": [pod("bad", annotations={"gang-reconciler/gang": "yes"})],
    "0 workloads": [pod("bad", annotations=GANG)],
}


@pytest.mark.parametrize(("cause", "objects"), BAD.items(), ids=BAD)
def test_a_faulty_gang_says_why_and_holds_up_nothing(world, cause, objects):
    world.add_nodes(1, cpu=4)
    world.add(*objects, pod("good", cpu=4))
    world.advance(30)
    world.finish("good")
    world.advance(30)
    assert list(map(name_of, world.bound())) == ["good"]
    assert cause in world.why_pending("bad")


def test_a_mark_that_makes_no_gang_gets_a_warning(world):
    world.add_nodes(1)
    world.add(
        pod("kai", annotations={"pod-group-name": "g"}), op.lws_pod("g", 0, 4, annotations={})
    )
    world.advance(1)
    assert len(world.running()) == 2
    for each in world.pods():
        assert "makes no gang" in world.events(each, type="Warning")[0]["note"]


def test_a_basic_native_group_is_no_gang_even_if_it_comes_late(world):
    world.add_nodes(1, cpu=1)
    world.add(*pods("g", 2, schedulingGroup={"podGroupName": "g"}))
    world.advance(5)
    assert not world.bound()
    world.add(op.pod_group(NATIVE, "g", schedulingPolicy={"basic": {}}))
    world.advance(5)
    assert len(world.bound()) == 1


STAGED = {  # objects, the pods that come first, and those that need them. Each takes 7 CPUs.
    "spark": (
        [op.pod_group(COSCHEDULING, "g", minMember=1, minResources={"cpu": "7"})],
        [pod("driver", **op.in_coscheduling("g", **{"spark-role": "driver"}))],
        pods("executor", 3, cpu=2, **op.in_coscheduling("g")),
    ),
    "flink": (
        [op.pod_group(COSCHEDULING, "g", minMember=4, minResources={"cpu": "7"})],
        [pod("jobmanager", **op.in_coscheduling("g", component="jobmanager"))],
        pods("taskmanager", 3, cpu=2, **op.in_coscheduling("g")),
    ),
    "mpi launcher": (
        [op.mpi_job("g", 3, worker_cpu=2)],
        [op.mpi_pod("g", "worker", n, cpu=2) for n in range(3)],
        [op.mpi_pod("g", "launcher", 0)],
    ),
    "mpi launcher in a group": (
        [op.pod_group(VOLCANO, "g", minMember=4, minResources={"cpu": "7", "count/pods": "4"})],
        [op.mpi_pod("g", "worker", n, cpu=2, **op.in_volcano("g")) for n in range(3)],
        [op.mpi_pod("g", "launcher", 0, **op.in_volcano("g"))],
    ),
    "leader ready": (
        [op.leader_worker_set("g", 4, worker_cpu=2)],
        [op.lws_pod("g", 0, 4)],
        [op.lws_pod("g", n, 4, cpu=2) for n in (1, 2, 3)],
    ),
    "leader ready in a group": (
        [op.leader_worker_set("g", 4, worker_cpu=2), op.pod_group(VOLCANO, "g", minMember=1)],
        [op.lws_pod("g", 0, 4, **op.in_volcano("g"))],
        [op.lws_pod("g", n, 4, cpu=2, **op.in_volcano("g")) for n in (1, 2, 3)],
    ),
    "jobset in order": (
        [
            op.jobset(
                "g",
                op.replicated_job("a", 1),
                op.replicated_job("b", 3, cpu=2),
                startupPolicy={"startupPolicyOrder": "InOrder"},
            )
        ],
        [op.jobset_pod("g", "a", 0)],
        [op.jobset_pod("g", "b", n, cpu=2) for n in range(3)],
    ),
    "jobset followers": (
        [
            op.jobset(
                "g",
                op.replicated_job("a", 1, 7),
                annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"},
            )
        ],
        [op.jobset_pod("g", "a", 0)],
        [op.jobset_pod("g", "a", n) for n in range(1, 7)],
    ),
    "ray submitter": (
        [op.pod_group(VOLCANO, "g", minMember=3, minResources={"cpu": "7"})],
        [pod(f"ray-{n}", cpu=2, **op.in_volcano("g", "workers")) for n in range(3)],
        [pod("submitter", **op.in_volcano("g", "submittergroup"))],
    ),
}


@pytest.mark.parametrize(("objects", "first", "later"), STAGED.values(), ids=STAGED)
def test_room_is_held_for_members_that_need_the_others_to_run(world, objects, first, later):
    world.add_nodes(1, cpu=7)
    world.add(pod("running"))
    world.advance(1)
    world.add(*objects, *first)
    world.advance(30)
    assert not any(map(world.node_of, first))

    world.finish("running")
    world.advance(30)
    assert all(map(world.node_of, first))
    world.add(pod("rival"))
    world.restart()
    for each in later:
        world.advance(5)
        world.add(each)
    world.advance(5)
    assert all(map(world.node_of, later))
    assert not world.node_of("rival")
    assert not world.placeholders()


def test_jobs_that_wait_for_another_to_complete_are_a_gang_of_their_own(world):
    world.excused = {"I4"}  # the checker takes a JobSet for one gang, with one clock
    world.add_nodes(2, cpu=1)
    after = [{"name": "fetch", "status": "Complete"}]
    world.add(
        op.jobset(
            "g", op.replicated_job("fetch", 1), op.replicated_job("train", 2, dependsOn=after)
        )
    )
    world.add(fetch := op.jobset_pod("g", "fetch", 0))
    world.advance(5)
    world.finish(*world.running())
    world.add(first := op.jobset_pod("g", "train", 0))
    world.advance(5)
    assert world.node_of(fetch)
    assert not world.node_of(first)
    world.add(op.jobset_pod("g", "train", 1))
    world.advance(5)
    assert len(world.running()) == 2


def test_a_restarted_jobset_does_not_join_what_is_left_of_its_last_run(world):
    world.excused = {"I4"}  # the checker takes a JobSet for one gang, with one clock
    world.add_nodes(3, cpu=1)
    world.add(
        op.jobset("g", op.replicated_job("w", 2)), *(op.jobset_pod("g", "w", n) for n in (0, 1))
    )
    world.advance(1)
    world.add(*(again := [op.jobset_pod("g", "w", n, restart=1) for n in (0, 1)]))
    world.advance(10)
    assert not any(map(world.node_of, again))
    world.delete(world.running()[0])
    world.advance(60)
    assert all(map(world.node_of, again))


def test_each_role_gets_its_minimum(world):
    world.add_nodes(2, cpu=1)
    world.add(op.pod_group(VOLCANO, "g", minMember=2, minTaskMember={"ps": 1, "worker": 1}))
    world.add(*pods("worker", 2, **op.in_volcano("g", "worker")))
    world.advance(10)
    assert not world.bound()
    world.add(pod("ps", **op.in_volcano("g", "ps")))
    world.advance(10)
    assert list(map(name_of, world.bound())) == ["ps", "worker-0"]


def test_a_group_gives_its_pods_their_queue_and_priority(world):
    world.configure(queues_yaml(queue("default"), queue("ml")))
    world.add(pod("earlier", queue="root.ml"), pod("member", **op.in_volcano("g")))
    world.add(op.pod_group(VOLCANO, "g", minMember=1, queue="ml", priorityClassName="high"))
    world.add(priority_class("high", 100))
    world.advance(1)
    world.add_nodes(1, cpu=1)
    world.advance(5)
    assert list(map(name_of, world.bound())) == ["member"]
    assert world.pod("member")["metadata"]["annotations"]["gang-reconciler/queue"] == "root.ml"


def test_a_lowered_minimum_starts_a_gang_and_a_raised_or_deleted_one_harms_none(world):
    world.add_nodes(3, cpu=1)
    world.add(
        group := op.native_group("g", 4), *pods("g", 4, schedulingGroup={"podGroupName": "g"})
    )
    world.advance(10)
    assert status_of(world, group)["conditions"][0]["reason"] == "Unschedulable"
    for count in (3, 4):
        world.patch(group, {"spec": op.native_group("g", count)["spec"]})
        world.advance(10)
        assert len(world.running()) == 3
    assert status_of(world, group)["conditions"][0]["status"] == "True"
    assert not world.events(action="GangIncomplete")
    world.delete(group)
    world.restart()
    world.advance(1000)
    assert len(world.running()) == 3


def test_a_job_that_is_scaled_or_resumed_starts_whole_at_its_present_size(world):
    world.add_nodes(3, cpu=1)
    world.add(training := job("g", 4, annotations=GANG))
    world.advance(10)
    world.patch(training, {"spec": {"parallelism": 3}})
    world.delete("g-3")
    world.advance(10)
    assert len(world.running()) == 3

    world.patch(training, {"spec": {"suspend": True}})
    world.delete(*world.pods())
    world.advance(10)
    world.patch(training, {"spec": {"suspend": False, "parallelism": 4}})
    world.add(*made_by(world, "g", "a", "b", "c", "d"))
    world.advance(60)
    assert not world.bound()


@pytest.mark.tuning(other_scheduler_names="volcano, other")
def test_a_volcano_groups_status_follows_its_pods(world):
    world.add(group := op.pod_group(VOLCANO, "g", minMember=2))
    world.advance(1)
    assert status_of(world, group)["phase"] == "Inqueue"
    world.add(*pods("g", 2, schedulerName="volcano", **op.in_volcano("g")))
    world.advance(5)
    assert status_of(world, group)["conditions"][0]["reason"] == "NotEnoughResources"
    world.add_nodes(1)
    world.advance(5)
    assert (status_of(world, group)["phase"], status_of(world, group)["running"]) == ("Running", 2)
    world.finish("g-0", "g-1")
    world.advance(5)
    assert status_of(world, group)["phase"] == "Completed"


def test_another_schedulers_group_is_left_alone(world):
    world.add(group := op.pod_group(VOLCANO, "g", minMember=1))
    world.add(pod("theirs", schedulerName="volcano", **op.in_volcano("g")))
    world.advance(5)
    assert status_of(world, group) == {}


def lose_a_member(world, **marks):
    world.add_nodes(3, cpu=1)
    world.add(job("g", 3, annotations=GANG | marks))
    world.advance(1)
    world.delete(world.node(world.node_of("g-2")), "g-2")
    world.add(*made_by(world, "g", "replacement"))


def test_a_gang_below_its_minimum_says_so_and_by_default_keeps_its_room(world):
    lose_a_member(world)
    world.advance(10_000)
    assert len(world.events(action="GangBelowMinimum")) == 1
    assert [gang.below_minimum for gang in world.board.gangs] == [True]
    assert len(world.running()) == 2

    world.add_nodes(1, cpu=1)
    world.advance(1)
    assert [gang.below_minimum for gang in world.board.gangs] == [False]


@pytest.mark.parametrize("by_queue", [False, True])
def test_at_the_recovery_timeout_the_rest_is_evicted_and_starts_again_whole(world, by_queue):
    if by_queue:
        world.configure(queues_yaml(queue("default", properties={"gang.recovery-timeout": "2m"})))
    lose_a_member(world, **{} if by_queue else {"gang-reconciler/recovery-timeout": "2m"})
    assert 120 <= world.until(lambda: not world.running()) < 125
    assert world.events(action="GangRecoveryTimeout")
    world.add(*made_by(world, "g", "a", "b"))
    world.advance(600)
    assert not world.bound()
    world.add_nodes(1, cpu=1)
    world.advance(600)
    assert len(world.running()) == 3


@pytest.mark.parametrize("change", ["restart", "fail_over"])
def test_the_recovery_timeout_runs_on_under_a_new_leader(world, change):
    lose_a_member(world, **{"gang-reconciler/recovery-timeout": "2m"})
    world.advance(60)
    getattr(world, change)(after=15)
    assert 44 <= world.until(lambda: not world.running()) < 50


def test_the_recovery_timeout_runs_on_while_a_new_leader_cannot_see_the_group(world):
    marks = op.in_coscheduling("g") | {"annotations": {"gang-reconciler/recovery-timeout": "2m"}}
    world.add_nodes(3, cpu=1)
    world.add(group := op.pod_group(COSCHEDULING, "g", minMember=3), *pods("g", 3, **marks))
    world.advance(1)
    world.delete("g-2")
    world.advance(60)
    world.delete(group)
    world.restart()
    world.advance(15)
    world.add(group)
    assert 44 <= world.until(lambda: not world.running()) < 50


@pytest.mark.parametrize("lost", [["g-0"], ["g-0", "g-1"], ["g-1", "replacement"]])
def test_a_gang_that_recovered_has_the_whole_timeout_for_its_next_loss(world, lost):
    lose_a_member(world, **{"gang-reconciler/recovery-timeout": "2m"})
    world.advance(60)
    world.add_nodes(1, cpu=1)
    world.advance(600)
    assert len(world.running()) == 3
    world.delete(*lost)
    world.restart()
    assert 119 <= world.until(lambda: not world.running()) < 125


def test_an_elastic_gang_is_not_evicted_for_a_lost_member(world):
    marks = {"gang-reconciler/recovery-timeout": "1m", "gang-reconciler/gang-style": "elastic"}
    lose_a_member(world, **marks)
    world.advance(600)
    assert len(world.running()) == 2


@pytest.mark.parametrize("objects", GANGS_OF_FOUR.values(), ids=GANGS_OF_FOUR)
def test_a_new_leader_finishes_a_gang_that_was_half_bound_before_other_work(world, objects):
    world.add_nodes(4, cpu=1)
    world.add(*objects)
    while len(world.bound()) < 2:
        assert world.step()
    world.add(priority_class("high", 100), pod("rival", priorityClassName="high"))
    world.restart()
    world.advance(5)
    assert len(world.running()) == 4
    assert not world.node_of("rival")


@pytest.mark.parametrize("source", [each for each in GANGS_OF_FOUR if each != "ray"])  # elastic
def test_a_new_leader_knows_that_a_gang_has_lost_a_member(world, source):
    world.add_nodes(4, cpu=1)
    world.add(*GANGS_OF_FOUR[source])
    world.advance(5)
    world.delete(world.running()[-1])
    world.restart()
    world.advance(10)
    assert [gang.below_minimum for gang in world.board.gangs] == [True]
    assert not world.placeholders()


def test_a_member_that_has_succeeded_does_not_hide_one_that_is_lost(world):
    world.add_nodes(3, cpu=1)
    world.add(job("g", 3, annotations=GANG))
    world.advance(1)
    world.finish("g-0")
    world.advance(10)
    assert not world.events(action="GangBelowMinimum")
    world.delete("g-1")
    world.advance(10)
    assert world.events(action="GangBelowMinimum")


@pytest.mark.parametrize("mark", ["true", "3"])
def test_a_jobs_last_wave_is_a_gang_of_what_is_left(world, mark):
    world.add_nodes(3, cpu=1)
    world.add(job("g", 3, completions=5, annotations={"gang-reconciler/gang": mark}))
    world.advance(1)
    world.finish(*world.running())
    world.add(pod("other"), pod("another"))
    world.advance(1)
    world.add(*made_by(world, "g", "a", "b"))
    world.advance(10)
    assert not world.running("g")
    world.finish("other")
    world.advance(1)
    assert len(world.running("g")) == 2


def test_a_job_in_a_pod_group_retries_its_last_pod(world):
    world.add_nodes(2, cpu=1)
    world.add(op.pod_group(COSCHEDULING, "g", minMember=2), job("g", 2, **op.in_coscheduling("g")))
    world.advance(1)
    world.finish("g-0")
    world.finish("g-1", phase="Failed")
    world.add(*made_by(world, "g", "again"))
    world.advance(20)
    assert world.node_of("again")


def test_a_failed_pod_of_a_group_whose_others_have_succeeded_can_be_replaced(world):
    world.add_nodes(2, cpu=1)
    world.add(*pods("g", 2, **op.in_kueue("g", 2)))
    world.advance(1)
    world.finish("g-0")
    world.finish("g-1", phase="Failed")
    world.add(pod("again", **op.in_kueue("g", 2)))
    world.advance(20)
    assert world.node_of("again")


def test_a_group_that_ran_to_its_end_starts_whole_when_it_is_used_again(world):
    world.add_nodes(2, cpu=1)
    world.add(*pods("g", 2, **op.in_kueue("g", 2)))
    world.advance(1)
    world.finish("g-0", "g-1")
    world.add(pod("next", **op.in_kueue("g", 2)))
    world.advance(20)
    assert not world.node_of("next")
