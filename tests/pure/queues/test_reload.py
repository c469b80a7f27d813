"""A change of the queue tree under running and waiting pods."""

import random

import pytest

from reconciler.kube.errors import Unreachable
from tests.support.manifests import gang_job, job, pod, pods
from tests.support.queues import queue, queues_yaml, recorded_queue, submitted_by
from tests.support.world import Fate


@pytest.mark.parametrize(
    "after", [queue("other"), queue("a", queue("child"))], ids=["removed", "now a parent"]
)
def test_a_running_application_keeps_its_queue_and_is_not_stranded(world, after):
    world.configure(queues_yaml(queue("a")))
    world.add_nodes(1, cpu=1)
    world.add(*pods("p", 2, app="job", queue="root.a"))
    world.settle()
    world.configure(queues_yaml(after))
    world.add_nodes(1)
    world.settle()
    assert [recorded_queue(each) for each in world.bound()] == ["root.a"] * 2


def test_waiting_work_is_placed_again_by_the_new_rules(world):
    world.configure(queues_yaml(queue("a", max=1)))
    world.add_nodes(1)
    world.add(pod("named", cpu=2, app="job", queue="a"), pod("unnamed", cpu=2, queue="a"))
    world.advance(5)
    world.configure(queues_yaml(queue("default")))
    world.settle()
    assert [recorded_queue(each) for each in world.bound()] == ["root.default"] * 2


@pytest.mark.parametrize("work", [gang_job("g", 3, queue="a"), job("j", 3, queue="a")])
def test_a_lowered_max_applies_to_room_that_was_granted_but_not_yet_bound(world, work):
    world.configure(queues_yaml(queue("a", max=4)))
    world.add_nodes(1)
    world.add(pod("running", cpu=1, queue="a"))
    world.settle()
    world.fate = lambda write: Fate(None, Unreachable("no connection"))
    world.add(work)
    world.advance(2)
    world.configure(queues_yaml(queue("a", max=3)))
    world.advance(2)
    world.fate = lambda write: Fate()
    world.advance(30)
    assert len(world.bound()) == (1 if work["metadata"]["name"] == "g" else 3)


def random_tree(rng):
    def leaf(name):
        users = [{"users": ["u1"], "maxresources": {"vcore": 1}}] * rng.randint(0, 1)
        most = rng.choice([None, 1, 2, 4, 6])
        return queue(name, max=most, limits=users, maxapplications=rng.randint(0, 2))

    top = [
        queue(name, leaf("x"), leaf("y"), max=6) if rng.random() < 0.5 else leaf(name)
        for name in rng.sample("abc", rng.randint(0, 3))
    ]
    rules = [{"name": "provided", "create": rng.random() < 0.5}]
    rules += [{"name": "user", "create": True}] * rng.randint(0, 1)
    template = {"childtemplate": {"resources": {"max": {"vcore": rng.randint(1, 4)}}}}
    return queues_yaml(*top, root=template, placementrules=rules)


def random_pod(rng, name):
    return pod(
        name,
        app=rng.choice([None, "one", "two", "three"]),
        queue=rng.choice(["root.a", "root.b", "root.a.x", "root.b.y", "c", None]),
        annotations=rng.choice([submitted_by("u1"), submitted_by("u2", "ml")]),
        restartPolicy="Always",
    )


def picture(cache):
    queues = {
        path: (
            each.spec,
            each.quota.used,
            each.quota.applications,
            {key: quota.used for key, quota in each.limit_quotas.items() if quota.used},
        )
        for path, each in cache.apps.tree.queues.items()
    }
    apps = {
        frozenset(app.pods): (app.key.id, app.account.queue.path, app.account.user, app.refusal)
        for app in cache.apps
    }
    return queues, apps


@pytest.mark.parametrize("seed", range(100))
def test_a_reload_leaves_the_same_state_as_a_cold_start(world, seed):
    rng = random.Random(seed)
    world.add_nodes(1)
    for _ in range(rng.randint(1, 3)):
        world.configure(random_tree(rng))
        for _ in range(rng.randint(0, 8)):
            world.add(random_pod(rng, f"p-{len(world.pods())}"))
            world.advance(1)
    world.configure(random_tree(rng))
    world.settle()
    reloaded, bound = picture(world.cache), len(world.bound())

    world.restart()
    world.settle()
    assert picture(world.cache) == reloaded
    assert len(world.bound()) == bound


def test_pods_that_were_accepted_on_sight_are_forgotten_once_they_have_gone(world, monkeypatch):
    monkeypatch.setattr("reconciler.state.applications._SPARE_ACCEPTED", 4)
    world.watch_lag = 15  # so each pod has lived for a while when it is first seen
    world.add(pod("stays"))
    for number in range(30):
        world.add(pod(f"goes-{number}"))
        world.advance(20)
        world.delete(f"goes-{number}")
    world.advance(20)
    (stays,) = world.cache.pods.values()
    assert world.cache.apps.was_accepted(stays)
    assert len(world.cache.apps._accepted) < 15
