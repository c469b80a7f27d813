import copy
import json

import pytest

from reconciler.policy.webhooks.review import Caller
from reconciler.sandbox.objects import name_of, uid_of
from reconciler.simulation.future import Snapshot
from reconciler.simulation.jobs import BadInput
from reconciler.simulation.what_if import HORIZON_SECONDS, Scenario, what_if
from tests.pure.moves.helpers import scattered
from tests.support import devices
from tests.support import operators as op
from tests.support.calendars import calendar, window
from tests.support.manifests import GPU, HOSTNAME, gang_job, job, manifest, pod, pods


def queues(*children):
    tree = f'{{name: root, submitacl: "*", queues: [{", ".join(children)}]}}'
    return (
        f"partitions: [{{name: default, placementrules: [{{name: provided}}], queues: [{tree}]}}]"
    )


def here(obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": "default"}}


@pytest.fixture
def ask(world):
    def ask(*objects, caller=None, budget=60, topped=(), **change):
        world.settle()
        listed = [obj for each in world.store.objects.values() for obj in each.values()]
        listed = [obj for obj in listed if obj["kind"] != "ConfigMap"]
        # Or else these UIDs would be given out again, by the store that what-if makes.
        listed = json.loads(json.dumps(listed).replace('"uid-', '"listed-'))
        untouched = copy.deepcopy(listed)
        first = {uid_of(obj): world.now for obj in listed if name_of(obj) in topped}
        config, history = dict(world.cache.config.data), world.cache.run_times.history
        snapshot = Snapshot(
            world.now, listed, config, caller=caller, run_times=history, topped=first
        )
        result = what_if(snapshot, Scenario(objects=list(map(here, objects)), **change), budget)
        assert (result["engineFaults"], listed) == ([], untouched)
        return result | {"pods": {each["name"]: each for each in result["pods"]}}

    return ask


def changes(result):
    return {name: each["change"] for name, each in result["pods"].items()}


def test_a_manifest_starts_when_the_running_work_reaches_its_limit(world, ask):
    world.add_nodes(2, gpus=8)
    world.add(pod("limited", gpus=8, activeDeadlineSeconds=600))

    result = ask(gang_job("new", 2, gpus=8))

    assert changes(result) == {"new-0": "starts", "new-1": "starts"}
    assert result["pods"]["new-0"]["after"]["startsIn"] == 600


def test_a_gang_whose_size_is_in_a_custom_resource_starts_whole(world, ask):
    world.add_nodes(1, cpu=1)
    world.add(op.pod_group(op.VOLCANO, "g", minMember=2), *pods("g", 2, **op.in_volcano("g")))

    assert changes(ask(more_nodes={"node-0": 1})) == {"g-0": "starts", "g-1": "starts"}


def test_a_pod_with_no_limit_ends_when_the_scheduler_expects_it_to(world, ask):
    world.add_nodes(1)
    world.add(pod("earlier", cpu=8, run_seconds=300))
    world.advance(400)
    world.add(pod("running", cpu=8))
    world.advance(100)

    assert ask(pod("new", cpu=8))["pods"]["new"]["after"]["startsIn"] == pytest.approx(200, abs=1)


def test_work_behind_a_pod_that_never_ends_waits_and_says_why(world, ask):
    world.add_nodes(1, gpus=8)
    world.add(pod("service", gpus=8, restartPolicy="Always"))

    result = ask(pod("new", gpus=1))

    assert (changes(result), result["seconds"]) == ({"new": "waits"}, HORIZON_SECONDS)
    assert "Insufficient nvidia.com/gpu" in result["pods"]["new"]["after"]["message"]


def test_out_of_time_it_says_how_far_it_has_looked(world, ask):
    world.add_nodes(1)
    world.add(*(pod(f"limited-{n}", activeDeadlineSeconds=n) for n in range(1, 9)))

    result = ask(pod("new", cpu=8), budget=-1)

    assert (changes(result), result["seconds"]) == ({"new": "waits"}, 1)


def test_a_limit_is_the_request_of_a_manifest_that_gives_no_other(world, ask):
    world.add_nodes(1, gpus=1)
    only_limits = [{"name": "main", "resources": {"limits": {GPU: 2}}}]

    assert changes(ask(pod("new", containers=only_limits))) == {"new": "waits"}


def test_a_manifest_is_its_submitters_where_there_is_a_webhook(world, ask):
    world.configure(queues("{name: ml}").replace('"*"', "ana"))
    world.add_nodes(1)
    new = pod("new", queue="root.ml")

    assert changes(ask(new, caller=Caller(username="ana"))) == {"new": "starts"}
    assert changes(ask(new, caller=Caller(username="bo"))) == {"new": "rejected"}


def test_a_new_guarantee_names_the_pods_that_it_preempts(world, ask):
    world.configure(queues("{name: a}", "{name: b}"))
    world.add_nodes(1)
    world.add(pod("guest", cpu=8, queue="root.a", restartPolicy="Always"))
    world.settle()
    world.add(pod("owner", cpu=8, queue="root.b"))

    result = ask(queues=queues("{name: a}", "{name: b, resources: {guaranteed: {vcore: 8}}}"))

    assert changes(result) == {"guest": "preempted", "owner": "starts"}
    assert result["pods"]["guest"]["after"]["lostIn"] == 30


def test_a_waiting_pod_that_gets_another_queue_is_moved(world, ask):
    world.add(pod("waiting"))
    rule = "{name: fixed, value: root.a}"

    result = ask(queues=queues("{name: a}").replace("{name: provided}", rule))

    moved = result["pods"]["waiting"]
    assert (moved["change"], moved["after"]["queue"]) == ("moved", "root.a")


def test_new_nodes_carry_the_daemon_sets_of_their_model(world, ask):
    world.add_nodes(1, cpu=8)
    agent = pod("agent", cpu=2, node="node-0", schedulerName="default-scheduler")
    owner = {"kind": "DaemonSet", "name": "agent", "uid": "agent", "controller": True}
    agent["metadata"]["ownerReferences"] = [owner]
    world.add(agent, pod("first", cpu=6), pod("fits", cpu=6), pod("too-large", cpu=7))

    result = ask(more_nodes={"node-0": 2})

    assert changes(result) == {"fits": "starts"}
    assert result["pods"]["fits"]["after"]["node"].startswith("node-0-new-")


def test_without_its_node_a_pod_is_evicted_and_only_a_controller_replaces_it(world, ask):
    world.add_nodes(1)
    world.add(job("owned", 1), pod("bare"))
    world.settle()
    world.add_nodes(1)

    result = ask(without_nodes=[f"{HOSTNAME}=node-0"])

    assert changes(result) == {"owned-0": "evicted", "bare": "evicted"}
    nodes = {name: each["after"]["node"] for name, each in result["pods"].items()}
    assert nodes == {"owned-0": "node-1", "bare": None}


def test_a_limit_by_model_is_held_against_that_models_nodes(world, ask):
    world.add_nodes(1, gpus=8, labels={"nvidia.com/gpu.product": "H100"})

    result = ask(queues=queues(f"{{name: a, resources: {{max: {{{GPU}@H100: 8, {GPU}@H10: 1}}}}}}"))

    assert result["warnings"] == [f"queue root.a: its max is {GPU}@H10 1, and the cluster has none"]


def test_devices_come_free_and_new_nodes_have_those_of_their_model(world, ask):
    claims = {"resourceClaims": devices.from_templates("one")}
    world.add_nodes(1)
    world.add(devices.device_class(), devices.claim_template("one"))
    world.add(devices.resource_slice("node-0", devices.gpus(1)))
    world.add(pod("running", activeDeadlineSeconds=600, **claims))
    world.advance(1)
    world.add(pod("waiting", restartPolicy="Always", **claims))

    result = ask(pod("new", **claims), more_nodes={"node-0": 1})

    starts = {name: each["after"]["startsIn"] for name, each in result["pods"].items()}
    assert starts == pytest.approx({"waiting": 0, "new": 599}, abs=1)


def test_a_held_job_stays_held_and_a_topped_one_goes_first(world, ask):
    world.add_nodes(1, cpu=1)
    world.add(pod("running"), pod("held", annotations={"gang-reconciler/hold": "true"}))
    world.add(pod("older"), pod("topped"))

    result = ask(more_nodes={"node-0": 1}, topped={"topped"})

    assert changes(result) == {"topped": "starts"}


def test_limits_that_the_cluster_cannot_reach_are_named(world, ask):
    world.add_nodes(1, cpu=8)

    result = ask(queues=queues("{name: a, resources: {max: {vcore: 9, nvidia.com/gpus: 1}}}"))

    assert result["pods"] == {}
    assert sorted(result["warnings"]) == [
        "queue root.a: its max is cpu 9, and the cluster has 8",
        "queue root.a: its max is nvidia.com/gpus 1, and the cluster has none",
    ]


@pytest.mark.parametrize(
    ("objects", "change", "message"),
    [
        ([pod("there")], {}, "Pod there exists already"),
        ([pod("new", cpu="lots")], {}, "Pod new would be refused: 'lots' is not a quantity"),
        ([pod("new", priorityClassName="top")], {}, "there is no PriorityClass top"),
        ([manifest("batch/v1", "Job", "new", spec={})], {}, "Job new lacks 'template'"),
        ([job("new", "4")], {}, "spec.parallelism is '4', and must be a whole number"),
        ([job("new", 10**6)], {}, "it makes 1,000,000 pods"),
        ([], {"more_nodes": {"typo": 1}}, "there is no node typo"),
        ([], {"without_nodes": ["pool=typo"]}, "no node has the labels"),
        ([], {"without_nodes": ["a b c"]}, "is not a rule such as"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused(world, ask, objects, change, message):
    world.add_nodes(1)
    world.add(pod("there"))

    with pytest.raises(BadInput, match=message):
        ask(*objects, **change)


def test_it_names_the_pods_that_a_rename_would_strand_and_applying_it_does_that(world, ask):
    world.configure(queues("{name: web}", "{name: ml}"))
    world.add_nodes(1)
    world.add(pod("running", cpu=8, queue="web"))
    world.settle()
    world.add(pod("rerank", queue="web"), gang_job("g", 2, queue="web"), pod("eval", queue="ml"))
    renamed = queues("{name: serving}", "{name: ml}")

    result = ask(queues=renamed)

    assert changes(result) == dict.fromkeys(("rerank", "g-0", "g-1"), "stranded")
    world.configure(renamed)
    world.advance(60)
    waiting = world.pods(phase="Pending")
    stranded = [each for each in waiting if world.condition(each)["reason"] == "Stranded"]
    assert {each["metadata"]["name"] for each in stranded} == changes(result).keys()


def test_a_new_window_names_the_promise_that_it_breaks(world, ask):
    world.add_nodes(1, cpu=1)
    world.add(*pods("job", 2, activeDeadlineSeconds=3600))
    world.advance(120)
    result = ask(calendar=calendar(window("firmware", world.now + 4000, 600))["calendar.yaml"])
    assert result["pods"]["job-1"]["change"] == "later"
    assert result["warnings"][0].startswith("it breaks the start promised to default/job-1")
    with pytest.raises(BadInput, match="line 1: w: the window has no start"):
        ask(calendar="windows: [{name: w}]")


def test_it_says_what_consent_to_moves_would_gain(world, ask):
    scattered(world, marks={})
    world.add(pod("large", gpus=8))
    world.advance(60)
    result = ask(all_movable=True)
    assert changes(result) == {"large": "starts", "small-x-0": "relocated"}
    assert result["pods"]["small-x-0"]["after"]["node"] == "node-1"
