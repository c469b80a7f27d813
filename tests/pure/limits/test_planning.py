"""A gang within the limits cannot make the planner's work grow without bound."""

from cProfile import Profile

from reconciler.model import keys
from reconciler.sandbox.nodes import HOSTNAME
from reconciler.scheduler.placement import fit
from tests.support.manifests import gang, pod, task_group

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def test_eight_members_that_both_seek_and_shun_each_other(world, monkeypatch):
    passes, permitted = [], fit.permitted
    monkeypatch.setattr(fit, "permitted", lambda *given: passes.append(1) or permitted(*given))
    world.add_nodes(40)
    terms = {REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"a": "b"}}}]}
    rules = {"labels": {"a": "b"}, "affinity": {"podAffinity": terms, "podAntiAffinity": terms}}
    groups = [task_group(f"g{n}", 1, cpu=f"{n + 1}m", **rules) for n in range(7)]
    world.add(pod("p", app="a", annotations=gang(task_group("d", 1), *groups)))
    world.until(lambda: "does not fit" in world.why_pending("p"))
    assert 0 < len(passes) < 20_000


def test_segments_cost_no_pass_over_the_domains_each(world):
    world.violations = list  # the test ends in mid-start
    world.add_nodes(members := 1000, cpu=1)
    world.settle()
    marks = {keys.SEGMENT_TOPOLOGY: HOSTNAME, keys.SEGMENT_SIZE: "1"}
    world.add(pod("p", app="a", annotations=gang(task_group("w", members)) | marks))
    with Profile() as profile:
        while not world.writes:
            assert world.step() or world.tick()
    calls = sum(each.callcount for each in profile.getstats())
    assert calls / members < 1000  # about 450, and a pass would add one or more for each domain
