"""Daily totals and their ConfigMap."""

import base64
import gzip
import json
import random

import pytest
import structlog

from reconciler.controllers import accounts as bookkeeper
from reconciler.kube.errors import Fenced
from reconciler.model import accounts
from reconciler.model.accounts import DAY_SECONDS, OTHERS, Payer, day_of
from reconciler.state.accounts import MAX_COUNTED, Accounts
from tests.support.failover import fail_over_to_one_that_watches
from tests.support.manifests import GPU, config_map, gang_job, pod
from tests.support.queues import queue, queues_yaml, submitted_by

NAME = "yunikorn-accounts"
STORE = config_map(NAME, {})


@pytest.fixture
def logged(monkeypatch):
    log = structlog.testing.CapturingLogger()
    monkeypatch.setattr(bookkeeper, "log", log)
    return lambda event: [call.kwargs for call in log.calls if call.args == (event,)]


def stored(world, resource=GPU):
    """By day, queue and user, read as docs/reference/stored.md describes it."""
    return {
        (key.removesuffix(".json.gz"), path, user): seconds[resource]
        for key, text in world.store.current(STORE)["binaryData"].items()
        if key != "state.json.gz"
        for path, user, seconds, _ in json.loads(gzip.decompress(base64.b64decode(text)))
        if resource in seconds
    }


def total(world):
    return sum(stored(world).values())


def test_usage_is_kept_by_day_queue_user_and_model(world):
    world.configure(queues_yaml(queue("a"), queue("b")))
    world.add_nodes(1, gpus=8, labels={"nvidia.com/gpu.product": "H100"})
    midnight = (world.now // DAY_SECONDS + 1) * DAY_SECONDS
    world.advance(midnight - 100 - world.now)
    world.add(pod("x", gpus=2, queue="a", annotations=submitted_by("ana"), run_seconds=300))
    world.add(gang_job("g", 2, gpus=1, queue="b", run_seconds=40))
    world.advance(400)
    before, after = day_of(midnight - 1), day_of(midnight)
    expected = {
        (before, "root.a", "ana"): 200,
        (after, "root.a", "ana"): 400,
        (before, "root.b", "nobody"): 80,
    }
    assert stored(world) == stored(world, f"{GPU}@H100") == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_standby_counts_on_exactly_where_the_leader_stopped(world, seed):
    rng, expected = random.Random(seed), 0
    world.add_nodes(4, gpus=8)
    world.advance(0.5)  # times are cut to whole seconds
    for number in range(12):
        seconds = rng.randint(1, 70)
        world.add(pod(f"p-{number}", gpus=2, run_seconds=seconds))
        world.advance(rng.randint(0, 20))
        expected += 2 * seconds
        if rng.random() < 0.4:
            fail_over_to_one_that_watches(world, after=15)
    world.advance(120)
    assert total(world) == pytest.approx(expected, abs=0.01)


def test_a_deposed_leader_does_not_count_what_it_could_not_store(world):
    world.add_nodes(1, gpus=8)
    world.add(pod("done", gpus=1, run_seconds=15))
    world.advance(10)
    counted = dict(world.engine.replica.accounts.counted)
    world.send = lambda write, answer: answer(Fenced("this replica does not lead"))
    world.advance(20)
    assert world.engine.replica.accounts.counted == counted

    del world.send
    fail_over_to_one_that_watches(world, after=1)
    world.advance(20)
    assert total(world) == pytest.approx(15, abs=0.1)


def test_a_crash_with_no_standby_loses_under_a_minute_and_counts_nothing_twice(world):
    world.add_nodes(1, gpus=8)
    world.add(pod("stays", gpus=1), pod("goes", gpus=1), pod("done", gpus=1, run_seconds=100))
    world.advance(200)
    world.resign()
    world.delete("goes")
    world.restart(after=300)
    world.advance(100)
    world.delete("stays")
    world.advance(10)
    assert 900 - 60 <= total(world) <= 900.1


def test_a_pod_that_finished_while_no_replica_ran_is_counted(world):
    world.add_nodes(1, gpus=8)
    world.add(gang_job("g", 2, gpus=2))
    world.advance(50)
    world.resign()
    world.advance(150)
    ended = {"terminated": {"finishedAt": bookkeeper.format_time(world.now)}}
    for name in ("g-0", "g-1"):
        world.patch(
            name,
            {
                "status": {
                    "phase": "Succeeded",
                    "containerStatuses": [{"name": "main", "state": ended}],
                }
            },
        )
    world.patch(world.store.objects["Job"]["default", "g"], {"status": {"succeeded": 2}})
    world.restart(after=500)
    world.advance(10)
    assert total(world) == pytest.approx(800, abs=4)


def test_the_days_of_earlier_formats_have_no_namespace_and_are_counted_on(world):
    day = packed(f'[["root.a", "ana", {{"{GPU}": 5}}]]')
    data = {"state.json.gz": packed(f'{{"through": {world.now}}}'), "2027-01-15.json.gz": day}
    world.add(STORE | {"binaryData": data})
    world.restart()
    world.add_nodes(1, gpus=8)
    world.add(pod("new", gpus=1, run_seconds=50))
    world.advance(100)
    totals = accounts.unpack_day(world.store.current(STORE)["binaryData"]["2027-01-15.json.gz"])
    assert {payer.namespace: row[GPU] for payer, row in totals.items()} == {"": 5, "default": 50}


def packed(text):
    return base64.b64encode(gzip.compress(text.encode())).decode()


DAMAGE = {
    "deleted": None,
    "emptied": {"binaryData": None},
    "not gzip": {"binaryData": {"state.json.gz": "AAAA"}},
    "misshapen": {"binaryData": {"state.json.gz": packed("[]")}},
    "from the future": {"binaryData": {"state.json.gz": packed('{"through": 9e9}')}},
    "a bad day": {"binaryData": {"2027-01-15.json.gz": packed('[["q", "u", {"cpu": -1}]]')}},
    "a stray key": {"binaryData": {"notes": packed("[]")}},
}


@pytest.mark.parametrize("cold", [False, True], ids=["under a leader", "before a cold start"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_config_map_stops_nothing_and_is_reported(world, logged, damage, cold):
    world.add_nodes(1, gpus=8)
    world.add(pod("first", gpus=1, run_seconds=100))
    world.advance(120)
    if cold:
        world.resign()
    world.patch(STORE, DAMAGE[damage]) if DAMAGE[damage] else world.delete(STORE)
    if cold:
        world.restart()
    world.add(pod("second", gpus=1, run_seconds=50))
    world.advance(120)
    lost = cold and damage in ("deleted", "emptied", "a bad day")
    assert total(world) == pytest.approx(50 if lost else 150, abs=0.1)
    # To a new process, one that is gone looks as it does on the first day.
    assert len(logged("accounts lost")) == (not (cold and damage == "deleted"))


def test_past_its_bounds_it_merges_users_and_drops_the_oldest_days(world):
    rng, books = random.Random(0), world.engine.replica.accounts
    users = [f"{rng.getrandbits(128):x}" for _ in range(1500)]
    day = {Payer(f"root.q{n % 3}", user): {GPU: 1.0 + n} for n, user in enumerate(users)}
    text = accounts.pack_day(day, lambda name: name == GPU)
    kept = accounts.unpack_day(text)
    assert {each.user for each in kept} == {*users[-accounts.MAX_NAMED :], OTHERS}
    assert sum(row[GPU] for row in kept.values()) == sum(row[GPU] for row in day.values())

    world.add_nodes(1)
    for one_day, expected in ((accounts.pack([]), accounts.MAX_DAYS), (text, 35)):
        books.packed = {day_of(world.now - n * DAY_SECONDS): one_day for n in range(200)}
        world.add(pod(f"p-{expected}"))
        world.advance(10)
        data = world.store.current(STORE)["binaryData"]
        assert len(data) - 1 == pytest.approx(expected, abs=0 if expected > 90 else 5)
        assert max(data.keys() - {"state.json.gz"}).startswith(day_of(world.now))
        assert sum(len(base64.b64decode(each)) for each in data.values()) < 2**20


def test_long_names_cannot_fill_the_config_map():
    rng = random.Random(0)
    day = {Payer("root.a", rng.randbytes(1000).hex()): {"cpu": 1.0} for _ in range(400)}
    text = accounts.pack_day(day, lambda name: False)
    assert accounts.size_of(text) <= accounts.MAX_PART_BYTES
    assert sum(row["cpu"] for row in accounts.unpack_day(text).values()) == 400


def test_counters_have_a_bounded_number_of_series_and_lose_nothing():
    books = Accounts()
    books.uncounted = {Payer(f"root.q{n}", "ana"): {"cpu": 1.0} for n in range(3 * MAX_COUNTED)}
    books.count()
    assert len(books.counted) == 2 * MAX_COUNTED + 1
    assert sum(row["cpu"] for row in books.counted.values()) == 3 * MAX_COUNTED
