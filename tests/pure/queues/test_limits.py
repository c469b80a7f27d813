"""Queue, user and group limits, and what a pod is told about them."""

from tests.support.manifests import GPU, gang_job, manifest, pod, pods
from tests.support.queues import queue, queues_yaml, recorded_queue, submitted_by

TAG_RULE = {"name": "tag", "value": "namespace", "create": True}


def reasons(world):
    return sorted(world.condition(each).get("reason") for each in world.pods(phase="Pending"))


def test_every_max_on_the_path_holds(world):
    world.configure(queues_yaml(queue("team", queue("a", max=3), queue("b"), max=5)))
    world.add_nodes(2)
    world.add(*pods("a", 4, queue="root.team.a", app="a"))
    world.settle()
    world.add(*pods("b", 4, queue="root.team.b", app="b"))
    world.advance(1)
    assert (len(world.bound("a")), len(world.bound("b"))) == (3, 2)
    assert world.why_pending("a-3") == (
        "Not enough cpu quota for queue root.team.a: 1 short (asks 1; 3 of 3 in use)"
    )
    assert "queue root.team:" in world.why_pending("b-3")


def test_a_resource_that_a_max_does_not_list_is_unlimited(world):
    world.configure(queues_yaml(queue("a", max=100)))
    world.add(gang_job("train", members=4, parallelism=1, memory="1Gi", gpus=1, queue="a"))
    world.advance(15)
    assert [world.condition(each)["reason"] for each in world.placeholders()] == [
        "Unschedulable"
    ] * 3
    world.add_nodes(1, gpus=4)
    world.settle()
    assert world.bound("train")


def test_a_zero_max_forbids_the_resource(world):
    world.configure(queues_yaml(queue("a", max={"vcore": 8, GPU: 0})))
    world.add_nodes(1, gpus=1)
    world.add(pod("gpu", gpus=1, queue="a"), pod("cpu", queue="a"))
    world.advance(10)
    assert (world.node_of("gpu"), world.node_of("cpu")) == (None, "node-0")


def test_max_applications_holds_back_whole_applications(world):
    world.configure(queues_yaml(queue("a", maxapplications=1)))
    world.add_nodes(1)
    world.add(pod("one-0", app="one", queue="a"), pod("two-0", app="two", queue="a"))
    world.settle()
    world.add(pod("one-1", app="one"))
    world.settle()
    assert (len(world.bound("one")), len(world.bound("two"))) == (2, 0)
    assert "1 are running, and the limit is 1" in world.why_pending("two-0")
    world.finish("one-0", "one-1")
    world.settle()
    assert world.node_of("two-0")


def test_each_user_has_the_wildcard_limit_and_a_group_shares_its_own(world):
    limits = [
        {"groups": ["ml"], "maxresources": {"vcore": 3}},
        {"users": ["*"], "maxresources": {"vcore": 2}},
    ]
    world.configure(queues_yaml(queue("a", limits=limits)))
    world.add_nodes(2)
    for user, group in (("u1", "ml"), ("u2", "ml"), ("u3", "ops")):
        world.add(*pods(user, 3, app=user, queue="a", annotations=submitted_by(user, group)))
        world.settle()
    assert [len(world.bound(user)) for user in ("u1", "u2", "u3")] == [2, 1, 2]
    assert "user u1 in queue root.a" in world.why_pending("u1-2")
    assert "group ml in queue root.a" in world.why_pending("u2-2")


def test_an_application_stays_with_its_first_user_after_that_pod_has_gone(world):
    limits = [{"users": ["u1"], "maxresources": {"vcore": 2}}]
    world.configure(queues_yaml(queue("a", limits=limits)))
    world.add_nodes(1)
    world.add(pod("driver", app="job", queue="a", annotations=submitted_by("u1")))
    drivers_account = submitted_by("system:serviceaccount:default:default")
    world.add(pod("worker", app="job", annotations=drivers_account))
    world.settle()
    world.delete("driver")
    world.restart()
    world.add(*pods("more", 2, queue="a", app="more", annotations=submitted_by("u1")))
    world.settle()
    assert len(world.bound("more")) == 1


def test_pods_with_no_id_each_go_to_the_queue_that_they_name(world):
    world.configure(queues_yaml(queue("a"), queue("b")))
    world.add_nodes(1)
    world.add(pod("first", queue="a"), pod("second", queue="b"))
    world.settle()
    assert [recorded_queue(each) for each in world.bound()] == ["root.a", "root.b"]


def test_a_pod_that_no_rule_places_is_rejected_with_the_cause(world):
    world.configure(queues_yaml(queue("a", submitacl="u1"), root={"submitacl": ""}))
    world.add_nodes(1)
    world.add(pod("job", queue="a"), pod("service", queue="nope", restartPolicy="Always"))
    world.settle()
    assert world.pod("job")["status"]["reason"] == "ApplicationRejected"
    assert "may not use root.a" in world.pod("job")["status"]["message"]
    assert world.phase_of("service") == "Pending"
    world.configure(queues_yaml(queue("nope")))
    world.settle()
    assert world.node_of("service")


def test_a_dynamic_queue_takes_the_template_unless_its_namespace_says_otherwise(world):
    template = {"childtemplate": {"resources": {"max": {"vcore": 1}}}}
    world.configure(queues_yaml(root=template, placementrules=[TAG_RULE]))
    world.add_nodes(1)
    world.add(*pods("p", 4))
    world.settle()
    assert len(world.bound()) == 1
    quota = {"yunikorn.apache.org/namespace.quota": '{"cpu": "3"}'}
    world.patch(manifest("v1", "Namespace", "default"), {"metadata": {"annotations": quota}})
    world.settle()
    assert len(world.bound()) == 3


def test_a_dynamic_queue_goes_with_its_last_pod(world):
    world.add_nodes(1)
    world.add(pod("p"))
    world.settle()
    assert "root.default" in world.cache.apps.tree.queues
    world.delete("p")
    world.settle()
    assert list(world.cache.apps.tree.queues) == ["root"]


def test_only_the_pods_that_quota_would_let_run_ask_for_nodes(world):
    world.configure(queues_yaml(queue("team", queue("a"), queue("b"), max=4)))
    world.add(*pods("a", 10, queue="root.team.a"), *pods("b", 10, queue="root.team.b"))
    world.advance(5)
    assert reasons(world) == ["OverQuota"] * 16 + ["Unschedulable"] * 4
    world.delete(*(f"a-{index}" for index in range(9)))
    world.advance(5)
    assert reasons(world) == ["OverQuota"] * 7 + ["Unschedulable"] * 4


def test_the_oldest_pods_ask_for_nodes_whatever_their_size(world):
    """So one start changes one more pod's reason, and not those of a whole size."""
    world.configure(queues_yaml(queue("a", max=10)))
    names = [f"p-{index:02}" for index in range(40)]
    world.add(*(pod(name, queue="a", memory=f"{1 + i % 2}Gi") for i, name in enumerate(names)))
    for first in range(3):
        world.advance(5)
        asking = [n for n in names[first:] if world.condition(n)["reason"] == "Unschedulable"]
        assert asking == names[first : first + 10]
        world.delete(names[first])


def test_pausing_binds_nothing_until_it_is_lifted(world):
    world.configure(queues_yaml(queue("a")), **{"reconciler.pauseBinding": "true"})
    world.add_nodes(1)
    world.add(pod("p", queue="a"), gang_job("g", members=2, queue="a"))
    world.advance(5)
    assert reasons(world) == ["BindingPaused"] * 3
    world.configure(queues_yaml(queue("a")))
    world.settle()
    assert len(world.bound()) == 3
