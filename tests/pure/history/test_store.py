"""The history's ConfigMaps: their bounds, their pace, and damage to them."""

import base64
import gzip
import random
from itertools import pairwise

import pytest

from reconciler.model.history import MAX_RECORD_BYTES
from reconciler.sandbox.objects import name_of
from reconciler.state.history import archive
from tests.support.manifests import pod, pods
from tests.support.queues import submitted_by
from tests.support.stories import lines_of, parts, stored_stories


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    """Each holds ten stories."""
    monkeypatch.setattr(archive, "PART_BYTES", 9000)
    monkeypatch.setattr(archive, "MAX_ENDED", 40)


def known(world):
    return {row.name for row in world.engine.replica.history.archive.rows.values()}


def run_batch(world, name, count):
    world.add(*pods(name, count, cpu="10m", run_seconds=1))
    world.advance(40)
    return {f"{name}-{n}" for n in range(count)}


def test_the_newest_are_kept_in_few_parts_at_one_write_a_second(world, logged):
    world.add_nodes(1)
    world.add(pod("stays"))
    batches = [run_batch(world, f"b{n}", 20) for n in range(6)]
    world.restart()  # and the pods of the dropped ones are still there
    world.advance(60)

    assert known(world) == {"stays", *batches[-1], *batches[-2]}
    assert len(logged()) == 120
    assert len(parts(world)) <= 7
    changes = zip(world.times, world.history, strict=True)
    times = [time for time, (_, _, obj) in changes if "-history-" in name_of(obj)]
    assert min(later - earlier for earlier, later in pairwise(times)) >= 1
    world.advance(3600)
    assert "-history-" not in "".join(name_of(obj) for _, _, obj in world.history[-100:])


def with_lines(lines, *, until=None):
    return {"jobs.jsonl.gz": base64.b64encode(gzip.compress(b"\n".join(lines))[:until]).decode()}


DAMAGE = {
    "deleted": None,
    "emptied": lambda lines: None,
    "not gzip": lambda lines: {"jobs.jsonl.gz": "AAAA"},
    "cut short": lambda lines: with_lines(lines, until=-4),
    "no header": lambda lines: with_lines(lines[1:]),
    "a bad line": lambda lines: with_lines([*lines[:-1], b'{"name": "\xff']),
}


@pytest.mark.parametrize("cold", [False, True], ids=["under a leader", "before a cold start"])
@pytest.mark.parametrize(("damage", "number"), [*((each, 0) for each in DAMAGE), ("deleted", 2)])
def test_a_damaged_part_loses_only_itself_and_is_reported(world, logged, damage, number, cold):
    events = []
    world.event_written.subscribe(events.append)
    world.add_nodes(1)
    names = run_batch(world, "old", 25)
    world.delete(*names)
    world.advance(10)
    part = parts(world)[number]
    lines = lines_of(part)
    if cold:
        world.resign()
    if DAMAGE[damage]:
        world.patch(part, {"binaryData": DAMAGE[damage](lines)})
    else:
        world.delete(part)
    if cold:
        world.restart()
    names |= run_batch(world, "new", 3)
    world.restart()
    world.advance(60)

    lost = cold * (1 if damage == "a bad line" else len(lines) - 1)
    assert known(world) <= names
    assert len(known(world)) == len(stored_stories(world)) == 28 - lost
    (report,) = logged("history lost")
    assert name_of(part) in report["cause"]
    assert [each.note for each in events if each.reason == "HistoryLost"] == [report["cause"]]


def test_no_job_can_fill_a_part_or_take_the_story_of_another_namespaces(world, monkeypatch):
    monkeypatch.setattr(archive, "PART_BYTES", 900_000)
    rng, spark = random.Random(0), {"spark-app-selector": "same"}
    noise = [rng.randbytes(30).hex() for _ in range(900)]
    world.add_nodes(1)
    world.add(pod("long", annotations=submitted_by("".join(noise), *noise), run_seconds=1))
    world.add(*(pod("driver", namespace=each, labels=spark, run_seconds=1) for each in "ab"))
    world.advance(60)

    assert max(len(line) for part in parts(world) for line in lines_of(part)) < MAX_RECORD_BYTES
    reported = {(each["namespace"], each.get("partial")) for each in stored_stories(world)}
    assert reported == {("default", True), ("a", None), ("b", None)}
