import copy

import pytest
from typer.testing import CliRunner

from reconciler.cli import app as cli
from reconciler.commands.explain import as_text
from reconciler.controllers import binding
from reconciler.kube.errors import Refused
from reconciler.scheduler.explain import explain
from tests.support.manifests import (
    claim,
    gang,
    gang_job,
    pod,
    pods,
    resource_quota,
    storage_class,
    taint,
    task_group,
)
from tests.support.world import Fate

ANA = {"yunikorn.apache.org/user.info": '{"user": "ana", "groups": ["lab"]}'}


def queues(*children):
    listed = ", ".join(f"{{{each}}}" for each in children)
    return f'partitions: [{{name: default, queues: [{{name: root, submitacl: "*", queues: [{listed}]}}]}}]'  # noqa: E501


@pytest.fixture
def why(world):
    def why(name):
        world.settle()
        uid = world.pod(name)["metadata"]["uid"]
        answer = explain(world.board, world.cache.pods[uid], world.now)
        return answer | {"text": as_text(answer, world.now)}

    return why


def test_each_rule_counts_the_nodes_that_it_excludes(world, why):
    world.add_nodes(3)
    world.add_nodes(2, labels={"pool": "gpu"}, taints=[taint("repair")])
    world.add_nodes(1, labels={"pool": "gpu"}, cpu=2)
    world.add(pod("picky", cpu=4, nodeSelector={"pool": "gpu"}))

    answer = why("picky")

    assert (answer["state"], answer["reason"]) == ("waiting", "Unschedulable")
    assert answer["message"] == world.why_pending("picky")
    assert {each["rule"]: each["nodes"] for each in answer["nodes"]["excluded"]} == {
        "node selector or affinity": 3,
        "untolerated taint": 2,
        "Insufficient cpu": 1,
    }
    assert "0 of 6 fit" in answer["text"]


def test_a_queue_max_is_named_with_figures_that_are_current(world, why):
    world.configure(queues("name: ml, resources: {max: {vcore: 4}}"))
    world.add_nodes(1)
    world.add(*pods("running", 3, queue="root.ml"))
    world.settle()
    world.add(pod("big", cpu=4, queue="root.ml"))
    assert "3 short" in why("big")["message"]

    world.finish("running-0")
    answer = why("big")

    assert answer["reason"] == "OverQuota"
    assert "2 short" in answer["message"]
    amounts = {"max": 4000, "used": 2000, "kept": 0, "asked": 4000, "short": 2000}
    assert answer["limits"] == [{"name": "queue root.ml", "resource": "cpu", **amounts}]
    assert answer["nodes"]["fitting"] == 1
    assert "queue root.ml: cpu 2 short (asks 4; 2 of 4 in use)" in answer["text"]


@pytest.mark.parametrize(
    ("setting", "name", "resource"),
    [
        ("limits: [{users: [ana], maxresources: {vcore: 1}}]", "user ana in queue root.ml", "cpu"),
        (
            "limits: [{groups: [lab], maxresources: {vcore: 1}}]",
            "group lab in queue root.ml",
            "cpu",
        ),
        ("maxapplications: 1", "queue root.ml", "applications"),
    ],
)
def test_other_limits_are_named(world, why, setting, name, resource):
    world.configure(queues(f"name: ml, {setting}"))
    world.add_nodes(1)
    world.add(*(pod(app, app=app, queue="root.ml", annotations=ANA) for app in ("first", "second")))

    (limit,) = why("second")["limits"]

    assert (limit["name"], limit["resource"], limit["used"]) == (name, resource, limit["max"])


def test_quota_that_pods_ahead_would_use_is_the_cause(world, why):
    world.configure(queues("name: ml, resources: {max: {vcore: 2}}"))
    world.add(*pods("job", 2, cpu=2, queue="root.ml"))
    world.advance(1)

    assert (why("job-0")["reason"], why("job-1")["reason"]) == ("Unschedulable", "OverQuota")


def test_the_line_is_the_order_in_which_pods_are_then_bound(world, why):
    world.configure(queues("name: ml", "name: other"))
    for name, cpu, priority in (("old", 8, 0), ("odd", 7, 0), ("young", 8, 0), ("urgent", 8, 5)):
        world.add(pod(name, app=name, cpu=cpu, priority=priority, queue="root.ml"))
        world.advance(1)
    world.add(pod("elsewhere", cpu=9, queue="root.other"))

    line = why("young")["line"]
    assert line["position"] == 4
    assert [each["pod"] for each in line["ahead"]] == ["urgent", "old", "odd"]

    for each in line["ahead"]:
        world.add_nodes(1)
        world.settle()
        assert world.node_of(each["pod"])
    assert why("young")["line"] == {"position": 1, "ahead": []}


def test_a_reservation_is_shown_to_its_owner_and_to_those_it_turns_away(world, why):
    world.add_nodes(1)
    world.add(pod("running", cpu=4))
    world.settle()
    world.add(pod("big", cpu=8))
    world.advance(5)
    world.add(pod("small"))

    small, big = why("small"), why("big")

    assert big["reservation"]["nodes"] == {"node-0": {"cpu": 8000, "pods": 1}}
    assert big["reservation"]["expires"] == pytest.approx(world.now + 300, abs=1)
    assert small["keptForOthers"] == [big["reservation"]]
    assert small["nodes"]["excluded"] == [{"rule": "reserved for work ahead in line", "nodes": 1}]
    assert "for pod default/big: cpu 8, pods 1 on node-0, until" in small["text"]


def test_a_gang_is_told_how_many_slots_fit_and_when_it_times_out(world, why):
    world.add_nodes(3, gpus=8)
    world.add(gang_job("training", 4, gpus=8, style="Hard", timeout=60))
    world.advance(10)

    answer = why("training-0")
    assert answer["slots"] == {"total": 4, "owed": 4, "placed": 0, "fitting": 3}
    assert answer["asks"]["nvidia.com/gpu"] == 32

    world.until(lambda: world.phase_of("training-0") == "Failed")
    assert world.now == pytest.approx(answer["timeout"]["ends"], abs=0.1)
    ended = why("training-0")
    assert (ended["state"], ended["reason"]) == ("ended", "ResourceReservationTimeout")


def test_a_gang_that_is_gathering_says_how_many_members_exist(world, why):
    world.add_nodes(1)
    world.add(pod("first", app="job", annotations=gang(task_group("workers", 3))))

    answer = why("first")

    assert (answer["reason"], answer["line"]) == ("WaitingForGang", None)
    assert "1 of 3 members exist" in answer["message"]
    assert "its clock is not running" in answer["text"]


def test_a_gate_is_named_to_its_pod_and_to_the_rest_of_the_gang(world, why):
    world.add_nodes(1)
    member = {"app": "job", "annotations": gang(task_group("workers", 2))}
    world.add(pod("free", **member), pod("gated", schedulingGates=[{"name": "a/b"}], **member))
    world.advance(2)

    assert why("gated")["reason"] == "SchedulingGated"
    assert why("free")["reason"] == "WaitingForGang"
    assert "For pod gated: Held by scheduling gates: 1 left (a/b)" in why("free")["message"]


def test_a_resource_quota_that_cannot_take_the_gang_is_named(world, why):
    world.add_nodes(1)
    world.add(resource_quota("team", {"pods": 2}))
    world.add(pod("first", app="job", annotations=gang(task_group("workers", 3))))
    world.advance(2)

    assert why("first")["reason"] == "OverResourceQuota"
    assert "pods needs 2 more, with 1 of 2 in use" in why("first")["message"]


def test_a_missing_claim_is_named(world, why):
    world.add_nodes(1)
    world.add(pod("reader", claims=["data"]))

    assert "Claim data is not ready: it does not exist" in why("reader")["message"]


def test_a_claim_being_provisioned_is_named_with_the_node_held(world, why):
    world.add_nodes(1)
    world.add(storage_class("slow", stuck=True), claim("data", "slow"))
    world.add(pod("reader", claims=["data"]))
    world.advance(5)

    answer = why("reader")

    assert (answer["state"], answer["node"]) == ("waiting", "node-0")
    assert "Waiting for claim data to bind" in answer["message"]


def test_a_refused_binding_gives_the_servers_words(world, why):
    refusal = Fate(None, Refused(403, "Forbidden", "policy no-binds denied it"))
    world.fate = lambda write: refusal if isinstance(write, binding.Binding) else Fate()
    world.add_nodes(1)
    world.add(pod("blocked"))

    assert why("blocked")["reason"] == "SchedulerError"
    assert "policy no-binds denied it" in why("blocked")["message"]


def test_causes_that_no_room_would_cure(world, why):
    world.configure(queues("name: ml"))
    world.add(pod("lost", queue="root.none", restartPolicy="Always"))
    world.add(pod("dra", queue="root.ml", resourceClaims=[{"name": "gpu"}]))
    assert (why("lost")["reason"], why("dra")["reason"]) == ("ApplicationRejected", "Unsupported")
    assert "root.none" in why("lost")["message"]

    world.configure(queues("name: ml"), **{"reconciler.pauseBinding": "true"})
    assert why("dra")["reason"] == "BindingPaused"
    world.cache.config = None
    assert why("dra")["reason"] == "NoValidConfig"


@pytest.mark.parametrize(
    ("victims", "evicted"),
    [
        (pods("greedy", 4, cpu=2, queue="root.greedy", stop_seconds=100), 2),
        ([gang_job("greedy", 4, cpu=2, queue="root.greedy", stop_seconds=100)], 4),
    ],
    ids=["single pods", "a gang"],
)
def test_preemption_says_why_not_yet_and_then_how_many_go(world, why, victims, evicted):
    world.configure(queues("name: owed, resources: {guaranteed: {vcore: 4}}", "name: greedy"))
    world.add_nodes(1)
    world.add(*victims)
    world.settle()
    world.add(pod("owed", cpu=4, queue="root.owed"))
    assert "preemption.delay has 30 s left" in why("owed")["preemption"]

    world.advance(35)
    assert why("owed")["preemption"] == f"{evicted} pod(s) are being evicted for it"


def test_pods_that_do_not_wait_for_us(world, why):
    world.add_nodes(1)
    world.add(pod("running"), pod("done"), pod("other", schedulerName="default-scheduler"))
    world.settle()
    world.finish("done")

    assert [why(name)["state"] for name in ("running", "done", "other")] == [
        "bound",
        "ended",
        "foreign",
    ]


def test_explaining_changes_nothing(world, why):
    world.add_nodes(3)
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"a": "b"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    world.add(gang_job("spread", 4, labels={"a": "b"}, affinity=affinity))
    world.advance(5)
    before = world.cache.nodes.free.tolist(), copy.copy(world.board.tally), len(world.writes)

    assert why("spread-0") == why("spread-0")
    assert why("spread-0")["slots"]["fitting"] == 3
    assert not world.step()
    assert (world.cache.nodes.free.tolist(), world.board.tally, len(world.writes)) == before


def test_text_from_a_pod_cannot_drive_the_terminal(world, why):
    world.add(pod("odd", annotations={"yunikorn.apache.org/app-id": "a\x1b[2Jb\nc"}))

    assert r"a\x1b[2Jb\nc" in why("odd")["text"]


@pytest.mark.parametrize("content", ["", "a: ["])
def test_the_command_names_a_broken_kubeconfig(tmp_path, content):
    kubeconfig = tmp_path / "config"
    kubeconfig.write_text(content)

    result = CliRunner().invoke(cli, ["explain", "any", "--kubeconfig", str(kubeconfig)])

    assert result.exit_code == 1
    assert f"kubeconfig {kubeconfig}: " in result.output
    assert "--url" in result.output
