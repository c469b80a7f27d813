"""The soak's teams on virtual time: all features at once, on a full cluster, under faults.

`--team-seeds 20` plays more clusters than the suite does, and for longer.
"""

import pytest

from reconciler.kube import kinds
from reconciler.sandbox.objects import name_of
from tests.support.queues import queues_yaml
from tests.support.recount import assert_ledger_adds_up
from tests.support.teams import TEAMS, Feature, Teams
from tests.support.world import World

_PATIENCE_SECONDS = 600


def play(seed, features=Feature, seconds=60):
    world, teams = World(), Teams(seed, features)
    world.add(*teams.nodes(), *teams.device_objects(attaching=False))
    world.configure(queues_yaml(teams.queue()))
    for _ in range(seconds):
        world.add(*teams.submit(world.now))
        disturb(world, teams)
        pass_a_second(world, teams)
    world.configure(queues_yaml(teams.queue()))
    while teams.jobs:
        pass_a_second(world, teams)
    world.advance(60)
    assert not teams.starved, teams.starved
    assert not (broken := world.violations()), broken
    assert [*world.all(kinds.PODS), *world.devices_of(), *world.cache.ledger.entries] == []
    return teams.counts


def pass_a_second(world, teams):
    world.advance(1)
    assert_ledger_adds_up(world.cache)
    for each in list(teams.collect(world, world.now, _PATIENCE_SECONDS)):
        if world.store.current(each):
            world.delete(each)


def disturb(world, teams):
    chance = teams.chance
    match chance.randrange(40):
        case 0:
            world.fail_over()
        case 1:
            world.restart(after=1)
        case 2 | 3 if Feature.HOLDS in teams.features:
            world.configure(queues_yaml(teams.queue(held=chance.choice((None, *TEAMS)))))
        case 4:
            node = chance.choice(list(teams.nodes()))
            lost = [each for each in world.all(kinds.PODS) if world.node_of(each) == name_of(node)]
            world.delete(node, *lost)
            world.advance(1)
            world.add(node)


@pytest.mark.timeout(0)
def test_every_job_ends_and_nothing_is_left(request):
    seeds = request.config.getoption("team_seeds")
    for seed in range(seeds or 1):
        try:
            assert play(seed, seconds=60 if seeds else 10)["jobs completed"]
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
