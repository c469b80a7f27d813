"""The suite can fail: it catches a scheduler that has been broken on purpose."""

import pytest

from tests.support import lives, sabotage
from tests.support.leases import free_lease
from tests.support.lives import Life


@pytest.fixture
async def life(cluster):
    await lives.prepare(cluster)
    await cluster.start_scheduler(**lives.SETTINGS)
    return Life(cluster, "spark")


@pytest.fixture
def replace_leader(cluster, monkeypatch):
    async def replace(fault):
        cluster.schedulers[0].kill()
        await free_lease(cluster)
        monkeypatch.setattr(cluster.replica_class, "sabotage", fault)
        await cluster.start_scheduler(**lives.SETTINGS)

    return replace


async def test_a_broken_adoption_is_caught(cluster, life, replace_leader):
    await life.wait_for_executors()
    await cluster.add_nodes(2, cpu=1)  # so that there is room to make the placeholders again

    await replace_leader(sabotage.break_adoption)

    await cluster.until(lambda: len(life.placeholders_ever_bound()) > 2)
    with pytest.raises(AssertionError, match="made twice"):
        await life.check()
    cluster.excuse("I4")


async def test_a_dropped_hold_is_caught(cluster, life, replace_leader):
    await life.forbid_placeholders()
    await life.wait_for_executors()

    await replace_leader(sabotage.drop_holds)
    await life.add_rival()

    with pytest.raises(AssertionError, match="the rival took the room"):
        await life.check()
    # The checker can date the bind only once a later write has a time on it.
    await cluster.until(lambda: any(line.startswith("I3:") for line in cluster.violations()))
    cluster.excuse("I3")
