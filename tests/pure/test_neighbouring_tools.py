"""What kube-scheduler, newer kubelets and users' habits expect of us."""

import pytest

from tests.support.manifests import container, gang_job, node, pod, pods, taint
from tests.support.queues import queue, queues_yaml


@pytest.mark.parametrize(("priority", "held"), [(0, True), (100, True), (101, False)])
def test_another_schedulers_nomination_holds_room_against_no_higher_priority(world, priority, held):
    world.add_nodes(1, cpu=2)
    world.add(pod("system", cpu=2, priority=100, schedulerName="default-scheduler"))
    world.patch("system", {"status": {"nominatedNodeName": "node-0"}})
    world.add(pod("ours", priority=priority))
    world.advance(5)
    assert bool(world.node_of("ours")) != held

    world.delete("system")
    world.settle()
    assert world.node_of("ours")


@pytest.mark.parametrize(("operator", "fits"), [("Gt", "high"), ("Lt", "low")])
def test_tolerations_can_compare_numbers(world, operator, fits):
    world.excused = {"I1"}  # the checker goes by Kubernetes 1.34
    values = {"equal": "900", "word": "many", "low": "800", "high": "950"}
    world.add(*(node(name, taints=[taint("sla", value)]) for name, value in values.items()))
    world.add(*pods("p", 2, tolerations=[{"key": "sla", "operator": operator, "value": "900"}]))
    world.settle()
    assert {world.node_of("p-0"), world.node_of("p-1")} == {fits}


def test_a_pod_level_resize_counts_at_its_larger_size(world):
    world.add_nodes(1, cpu=4)
    shrinking = pod("shrinking", cpu=None, node="node-0")
    shrinking["spec"]["resources"] = {"requests": {"cpu": "1"}}
    world.add(shrinking)
    world.patch("shrinking", {"status": {"resources": {"requests": {"cpu": "3"}}}})
    world.add(pod("next", cpu=2))
    world.settle()
    assert not world.node_of("next")

    world.patch("shrinking", {"status": {"resources": {"requests": {"cpu": "1"}}}})
    world.settle()
    assert world.node_of("next")


def test_a_pod_goes_to_a_node_that_declares_the_feature_that_it_needs(world):
    def restarting(name):
        rules = [{"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [1]}}]
        return pod(name, containers=[container(cpu=1, restartPolicyRules=rules)])

    world.add_nodes(3)
    world.add(restarting("before-any-node-declares"))
    world.settle()
    declared = {"declaredFeatures": ["RestartAllContainersOnContainerExits"]}
    world.patch(world.node("node-0"), {"status": declared})
    world.add(restarting("after"))
    world.settle()
    assert world.node_of("before-any-node-declares") == world.node_of("after") == "node-0"


@pytest.mark.tuning(accelerators="example.com/fpga-*")
@pytest.mark.parametrize(
    ("resource", "is_accelerator"),
    [
        ("nvidia.com/gpu", True),
        ("nvidia.com/mig-1g.5gb", True),
        ("gpu.intel.com/i915", True),
        ("gpu.intel.com/xe", True),
        ("huawei.com/Ascend910", True),
        ("example.com/fpga-large", True),
        ("example.com/uinput", False),
        ("example.com/output", False),
    ],
)
def test_a_plain_pod_keeps_off_nodes_with_accelerators(world, resource, is_accelerator):
    world.add(node("special", resources={resource: 1}), node("plain"), pod("other", node="plain"))
    world.add(pod("p"))
    world.settle()
    assert world.node_of("p") == ("plain" if is_accelerator else "special")


@pytest.mark.parametrize("as_gang", [False, True])
@pytest.mark.parametrize(("policy", "nodes_used"), [(None, 1), ("fair", 4)])
def test_accelerators_are_packed_unless_the_operator_has_chosen(world, policy, nodes_used, as_gang):
    world.configure(
        queues_yaml(queue("default"), nodesortpolicy={"type": policy} if policy else {})
    )
    world.add_nodes(4, cpu=64, gpus=8)
    world.add(*([gang_job("small", 4, gpus=1)] if as_gang else pods("small", 4, gpus=1)))
    world.settle()
    assert len(set(map(world.node_of, world.bound()))) == nodes_used


@pytest.mark.parametrize("as_gang", [False, True])
def test_a_pod_that_names_a_queue_and_is_placed_in_another_is_warned(world, as_gang):
    rules = [{"name": "provided"}, {"name": "fixed", "value": "root.shared"}]
    world.configure(queues_yaml(queue("vision"), queue("shared"), placementrules=rules))
    world.add_nodes(1)
    for name, asked in (("typo", "root.vison"), ("right", "root.vision")):
        world.add(gang_job(name, 1, queue=asked) if as_gang else pod(f"{name}-0", queue=asked))
    world.settle()

    (warning,) = world.events(type="Warning")
    assert warning["regarding"]["name"] == "typo-0"
    assert "placed in root.shared" in warning["note"]
    assert "did you mean root.vision?" in warning["note"]
