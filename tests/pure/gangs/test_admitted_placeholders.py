"""A placeholder is judged as the API server stored it, and as others will read it."""

import pytest

from reconciler.model.selectors import matches, parse_label_selector
from reconciler.sandbox.objects import labels_of
from reconciler.simulation.store import merged
from tests.support.manifests import GPU, HOSTNAME, PLACEHOLDER, gang, pod, taint, task_group


def admit_placeholders(world, monkeypatch, spec):
    create = world.store.create

    def admit(obj):
        return create(merged(obj, {"spec": spec}) if PLACEHOLDER in labels_of(obj) else obj)

    monkeypatch.setattr(world.store, "create", admit)


def driver(**executor_fields):
    groups = task_group("driver", 1), task_group("executors", 2, **executor_fields)
    return pod("driver", app="spark", annotations=gang(*groups))


def test_a_toleration_that_admission_adds_lets_the_gang_start(world, monkeypatch):
    toleration = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
    admit_placeholders(world, monkeypatch, {"tolerations": [toleration]})
    world.add_nodes(1)
    tainted = world.add_nodes(2, gpus=1, taints=[taint(GPU)])
    world.add(driver(gpus=1))
    world.advance(5)
    assert world.node_of("driver")

    world.delete(*world.placeholders())
    world.advance(1)
    world.restart()
    world.advance(5)
    assert sorted(map(world.node_of, world.placeholders())) == tainted


def test_a_node_selector_that_admission_adds_is_obeyed(world, monkeypatch):
    admit_placeholders(world, monkeypatch, {"nodeSelector": {"pool": "team"}})
    world.add_nodes(3)
    (allowed,) = world.add_nodes(1, labels={"pool": "team"})
    world.add(driver())
    world.advance(5)
    assert world.node_of("driver")
    assert list(map(world.node_of, world.placeholders())) == [allowed, allowed]


@pytest.mark.parametrize(
    "added",
    [{"schedulingGates": [{"name": "example.com/quota"}]}, {"nodeSelector": {"no": "such"}}],
    ids=["a gate", "a rule that the members lack"],
)
def test_room_is_held_without_placeholders_that_cannot_be_bound(world, monkeypatch, added):
    admit_placeholders(world, monkeypatch, added)
    world.add_nodes(1, cpu=3)
    world.add(pod("first", app="mpi", annotations=gang(task_group("workers", 3))))
    world.advance(5)
    world.add(pod("rival"))
    world.advance(5)

    assert world.node_of("first")
    assert not world.node_of("rival")
    assert not world.placeholders()


SELECTOR = {"labelSelector": {"matchLabels": {"role": "worker"}}, "topologyKey": HOSTNAME}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SPREAD = SELECTOR | {"maxSkew": 1, "minDomains": 3, "whenUnsatisfiable": "DoNotSchedule"}


@pytest.mark.parametrize(
    ("rule", "terms_of"),
    [
        (
            {"affinity": {"podAntiAffinity": {REQUIRED: [SELECTOR]}}},
            lambda spec: spec["affinity"]["podAntiAffinity"][REQUIRED],
        ),
        ({"topologySpreadConstraints": [SPREAD]}, lambda spec: spec["topologySpreadConstraints"]),
    ],
    ids=["anti-affinity", "spread"],
)
def test_placeholders_keep_apart_for_whoever_reads_only_their_specs(world, rule, terms_of):
    world.add_nodes(1)
    workers = task_group("workers", 3, labels={"role": "worker"}, **rule)
    world.add(pod("driver", app="mpi", annotations=gang(task_group("driver", 1), workers)))
    world.advance(5)

    first, *others = world.placeholders(bound=False)
    selectors = [parse_label_selector(each["labelSelector"]) for each in terms_of(first["spec"])]
    assert len(others) == 2
    assert all(any(matches(each, labels_of(other)) for each in selectors) for other in others)
    assert "role" not in labels_of(first)

    world.add_nodes(2)
    world.advance(5)
    assert len(set(map(world.node_of, world.placeholders(bound=True)))) == 3


@pytest.mark.parametrize("rule", ["host port", "label"])
def test_a_placeholder_still_stands_for_a_member_like_one_that_has_ended(world, rule):
    groups = task_group("head", 1), task_group("workers", 2)
    apart = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"role": "worker"}}}
    shunning = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    marks = gang(*groups, member_of="workers")
    worker = pod("worker", app="run", labels={"role": "worker"}, annotations=marks)
    rival = pod("rival", affinity=shunning) if rule == "label" else pod("rival")
    for each in (worker, rival) if rule == "host port" else ():
        each["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    world.add_nodes(2, cpu=4)
    world.add(pod("head", app="run", annotations=gang(*groups, member_of="head")), worker)
    world.advance(5)
    world.finish("worker")
    world.advance(5)
    (placeholder,) = world.placeholders()
    rival["spec"]["nodeSelector"] = {HOSTNAME: world.node_of(placeholder)}
    world.add(rival)
    world.advance(5)

    assert not world.node_of("rival")
