import random

import pytest

from reconciler.model.resources import total
from reconciler.state import journal
from tests.support.manifests import APP_ID, gang_job, pod


@pytest.mark.parametrize("seed", range(5))
def test_the_running_counts_equal_a_recount(world, site, seed):
    draw = random.Random(seed)
    world.add_nodes(2)
    for step in range(80):
        live = [each for each in world.pods() if each["status"]["phase"] in ("Pending", "Running")]
        match draw.randrange(6) if live else 0:
            case 0 | 1:
                app = draw.choice([None, "a", "b"])
                world.add(pod(f"pod-{step}", cpu=draw.randint(1, 6), app=app))
            case 2:
                world.add(gang_job(f"gang-{step}", 3, parallelism=2, timeout=20, style="Hard"))
            case 3:
                world.delete(draw.choice(live), stop_seconds=draw.choice([0, 5]))
            case 4 if world.running():
                world.finish(draw.choice(world.running()))
            case 5 if plain := [each for each in live if "pod-" in each["metadata"]["name"]]:
                world.patch(draw.choice(plain), {"metadata": {"labels": {APP_ID: "c"}}})
        world.advance(draw.choice([0, 1, 12]))

        recount = {}
        for app in world.cache.apps:
            everything = [*app.pods.values(), *app.placeholders.values()]
            bound = [each for each in everything if each.node and not each.terminal]
            pending = [each for each in everything if each.pending]
            if bound or pending:
                recount[app.key] = len(bound), total(each.shape.requests for each in pending)
        live_stories = site.journal.live.items()
        assert {key: (s.bound + s.placeholders, s.asked) for key, s in live_stories} == recount


def test_ended_applications_are_bounded(world, site, monkeypatch):
    monkeypatch.setattr(journal, "MAX_ENDED", 2)
    for name in "abcd":
        world.add(pod(name, app=name))
        world.settle()
        world.delete(name)
        world.settle()

    assert [story.app.key.id for story in site.journal] == ["c", "d"]


def test_only_the_leader_counts_and_times(world, site):
    observed = []
    site.replica.observe = lambda name, seconds: observed.append((name, round(seconds)))
    world.add(gang_job("job", 2))
    world.advance(30)
    world.add_nodes(1)
    world.settle()
    assert sorted(observed) == [("gang wait", 30), ("pod wait", 30), ("pod wait", 30)]

    site.replica.leading = None
    world.add(pod("unseen"))
    world.settle()

    assert world.node_of("unseen")
    assert (len(observed), site.journal.totals["allocated"]) == (3, 2)
