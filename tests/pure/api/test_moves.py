"""What the commands, the API and the metrics say of moves."""

import pytest

from reconciler.simulation.future import Snapshot
from reconciler.simulation.what_if import Scenario, what_if
from tests.pure.moves.helpers import YES, scattered, starts
from tests.support.manifests import job, manifest, pod
from tests.support.queues import queue, queues_yaml
from tests.support.tenants import AS_ANA, ask_for_identities


@pytest.fixture
def blocked(world):
    scattered(world, marks={})
    world.add(pod("large", gpus=8))
    world.advance(60)


@pytest.mark.usefixtures("blocked")
async def test_explain_and_nodes_name_the_jobs_in_the_way(run):
    explained, listed = await run("explain", "large", "-n", "default"), await run("nodes")
    for text in (explained.out, listed.err):
        assert "It would start if 1 job(s) were moved, and 1 may not be" in text
        assert "Job default/small (" in text
        assert "from node-0 to node-1: it has not consented" in text
    assert "default/large waits." in listed.err
    assert "small" not in listed.out
    (gain,) = (await run("nodes", "-o", "json")).json["moves"]
    assert (gain["name"], gain["moves"]["stage"]) == ("large", "blocked")


async def test_a_move_is_in_the_history_and_the_metrics(world, site, run, client):
    site.replica.tally = world.board.tally
    scattered(world)
    world.add(pod("large", gpus=8))
    starts(world)
    world.advance(120)
    rows = (await run("history", "-n", "default", "-o", "wide", "--since", "2000-01-01")).rows
    assert {row["NAME"]: row["MOVES"] for row in rows}["small"] == "1"
    assert "Moved for default/large" in (await run("explain", "job/small", "-n", "default")).out
    metrics = await (await client.get("/metrics")).text()
    assert 'reconciler_moves_total{queue="root.default"} 1.0' in metrics


class TestATenant:
    @pytest.fixture
    def site(self, site, world, monkeypatch):
        ask_for_identities(site, world, monkeypatch)
        return site

    def scatter(self, world, marks):
        world.configure(queues_yaml(queue("default")))
        world.add(manifest("v1", "Namespace", "theirs"))
        for node in world.add_nodes(2, gpus=8):
            fields = {"namespace": "theirs", "node": node, "annotations": marks}
            world.add(job(f"secret-{node}", 1, gpus=1, **fields))
        world.add(pod("large", gpus=8))

    @pytest.mark.parametrize("all_movable", [False, True])
    async def test_can_ask_what_moving_those_jobs_would_gain(self, world, client, all_movable):
        self.scatter(world, {})
        world.advance(60)
        given = await (await client.get("/ws/v1/reconciler/snapshot", headers=AS_ANA)).json()
        own = world.pod("large") | {"metadata": world.pod("large")["metadata"] | {"uid": "own"}}
        homes = {each["namespace"]: each["queue"] for each in given["standIns"]}
        config = dict(world.cache.config.data)
        snapshot = Snapshot(world.now, [*given["objects"], own], config, stand_ins=homes)
        result = what_if(snapshot, Scenario(all_movable=all_movable))
        changes = [each["change"] for each in (*result["pods"], *result["others"])]
        assert (changes, result["engineFaults"]) == (["starts", "relocated"] * all_movable, [])

    @pytest.mark.parametrize("marks", [{}, YES])
    async def test_sees_no_name_of_another_namespaces_job(self, world, client, marks):
        self.scatter(world, marks)
        for seconds in (10, 20.1, 5):
            world.advance(seconds)
            for path in ("moves", "explain/default/large", "snapshot"):
                reply = await client.get(f"/ws/v1/reconciler/{path}", headers=AS_ANA)
                assert reply.status == 200
                assert "secret" not in (text := await reply.text())
                assert seconds != 10 or path == "snapshot" or '"nodes":["node-' in text
        assert bool(world.node_of("large")) == bool(marks)
        assert not [each for each in world.events("large") if "secret" in each["note"]]
