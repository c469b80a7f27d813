"""No one object stops the leader, or costs it without bound."""

import pytest

from reconciler.engine.engine import CacheFault
from reconciler.state.ledger import Ledger
from tests.support.manifests import node, pod
from tests.support.queues import queue, queues_yaml, submitted_by


def test_resources_that_no_node_offers_take_no_rows(world):
    world.add_nodes(2)
    many = {f"example.com/r{index}": 1 for index in range(3000)}
    world.add(pod("bound", node="node-0", resources=many), pod("waits", resources=many), pod("ok"))
    world.settle()
    assert world.node_of("ok")
    assert "Insufficient example.com/r0" in world.why_pending("waits")
    assert set(world.cache.nodes.rows) == {"cpu", "memory", "pods"}

    world.patch(world.node("node-0"), {"status": {"allocatable": {"example.com/r7": "1"}}})
    world.add(pod("one-more", resources={"example.com/r7": 1}))
    world.settle()
    assert not world.node_of("one-more")
    world.delete("bound")
    world.settle()
    assert world.node_of("one-more")


def test_a_pod_with_thousands_of_rules_waits_and_says_so(world):
    world.add_nodes(2)
    terms = [{"matchExpressions": [{"key": f"k{i}", "operator": "Exists"}]} for i in range(3000)]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    world.add(pod("odd", affinity={"nodeAffinity": required}))
    world.settle()
    assert "3000 placement rules (the limit is 1000)" in world.why_pending("odd")


@pytest.mark.parametrize(("size", "runs"), [(262_100, False), (260_000, True)])
def test_a_binding_never_takes_a_pod_past_the_limit_on_annotations(world, size, runs):
    world.add_nodes(1)
    world.add(pod("fat", annotations={"a": "é" * (size // 2)}))
    world.settle()
    assert bool(world.node_of("fat")) == runs
    assert runs or "262101 bytes of annotations" in world.why_pending("fat")


def test_users_that_have_come_and_gone_leave_no_quotas(world):
    limits = [{"limit": "each", "users": ["*"], "maxresources": {"vcore": 4}}]
    world.configure(queues_yaml(queue("default", limits=limits), root={"limits": limits}))
    world.add_nodes(1)
    world.add(*(pod(f"p{i}", annotations=submitted_by(f"user{i}")) for i in range(5)))
    world.settle()
    world.delete(*world.pods()[1:])
    world.settle()
    assert [len(each.limit_quotas) for each in world.cache.apps.tree.queues.values()] == [1, 1]


def test_an_object_that_cannot_be_read_is_counted_and_changes_nothing(world):
    world.expects_faults = True
    world.add_nodes(1)
    world.add(node("odd") | {"spec": {"taints": [{"key": "no-effect"}]}}, pod("ok"))
    world.settle()
    assert (world.node_of("ok"), world.board.tally["faults"]) == ("node-0", 1)
    world.violations = list  # no API server would have stored that node


def test_a_bug_that_leaves_the_cache_half_changed_has_it_made_again(world, monkeypatch):
    count = Ledger.count

    def faulty(self, entry, *arguments, **options):
        count(self, entry, *arguments, **options)
        if entry.occupant.name == "poison":
            raise KeyError("a bug")

    monkeypatch.setattr(Ledger, "count", faulty)
    world.expects_faults = True
    world.add_nodes(2, cpu=2)
    world.add(pod("poison", cpu=0, node="node-0"))
    with pytest.raises(CacheFault, match="poison"):
        world.settle()

    world.restart()
    world.add(pod("ok"))
    world.settle()
    assert world.node_of("ok")
