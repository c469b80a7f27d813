"""What each release stored in a cluster is read whole. tests/upgrade/scenes.py made it."""

import json

import pytest

from reconciler.controllers.writes import request_of
from reconciler.model import keys, records
from reconciler.sandbox.objects import annotations_of
from reconciler.web.address import address_in
from tests.support.csi import selected_node
from tests.support.manifests import gang, pod, task_group
from tests.support.queues import recorded_queue, submitted_by
from tests.upgrade.released import RELEASES, fixture
from tests.upgrade.scenes import SPARK_TIMEOUT, TIGHT, executor, on
from tests.upgrade.taking_over import starting_up, take_over

RECORDS = {
    keys.ATTEMPT: records.Attempt,
    keys.RESERVATION: records.Reserved,
    keys.PREEMPTION: records.Preempting,
    keys.STANDS_FOR: records.StandsFor,
}


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def world(release):
    """A minute late, so that a clock which began anew would show."""
    world = starting_up(release, after=60)
    take_over(world, release)
    return world


def stored(release, name, key):
    [obj] = (
        each
        for each in fixture("stored", release)["objects"]
        if each["metadata"]["name"] == name and key in annotations_of(each)
    )
    return json.loads(annotations_of(obj)[key])


@pytest.mark.parametrize("key", RECORDS)
def test_no_field_of_a_record_is_dropped(release, key):
    texts = set(
        filter(
            None, (annotations_of(each).get(key) for each in fixture("stored", release)["objects"])
        )
    )
    assert texts
    for text in texts:
        read = records.read_record(RECORDS[key], text).model_dump(mode="json", by_alias=True)
        assert json.loads(text).items() <= read.items()


def test_taking_over_creates_binds_and_ends_no_pod(world):
    world.advance(10)
    assert [write for write in world.writes if request_of(write).verb != "patch"] == []


def test_the_stored_config_is_in_force_while_the_config_map_is_broken(world):
    world.add(pod("new", app="new", **on("moved")))
    world.settle()
    assert recorded_queue(world.pod("new")) == "root.later"


def test_a_running_application_keeps_its_queue_and_its_user(world):
    world.add(pod("second", app="moved", annotations=submitted_by("alice", "staff"), **on("moved")))
    world.settle()
    second = world.pod("second")
    assert recorded_queue(second) == "root.earlier"
    assert json.loads(annotations_of(second)[keys.RECORDED_USER])["user"] == "alice"


def test_members_take_the_placeholders_places(world):
    world.add(executor("spark", "spark-2"))
    world.settle()
    assert (world.node_of("spark-2"), len(world.placeholders())) == ("spark", 1)


def test_a_gangs_clock_runs_on(world, release):
    world.until(lambda: not world.placeholders())
    began = stored(release, "spark", keys.ATTEMPT)["clock"]
    assert world.now == pytest.approx(began + SPARK_TIMEOUT, abs=1)


def test_room_that_a_record_holds_stays_the_gangs(world):
    world.add(pod("rival", app="rival", **on("held")))
    world.advance(10)
    world.add(*(executor("held", f"held-{n}", namespace=TIGHT) for n in range(3)))
    world.settle()
    assert (len(world.bound("held")), world.node_of("rival")) == (4, None)


def test_a_started_gang_gets_its_replacement_alone(world):
    lost = world.pods("rigid")[0]
    world.delete(lost)
    declared = gang(task_group("workers", 2))
    world.add(pod("replacement", app="rigid", annotations=declared, **on("rigid")))
    world.settle()
    assert world.node_of("replacement") == "rigid"
    assert json.loads(annotations_of(world.pod("replacement"))[keys.ATTEMPT]).get("number", 1) == 1


def test_a_failed_gangs_next_attempt_counts_on(world):
    declared = gang(task_group("all", 2, **on("hard")), style="Hard")
    world.add(*(pod(f"again-{n}", app="hard", annotations=declared, **on("hard")) for n in (0, 1)))
    world.until(lambda: len(world.bound("hard")) == 2)
    assert json.loads(annotations_of(world.pod("again-0"))[keys.ATTEMPT])["number"] == 2


def test_a_released_gangs_member_is_scheduled_singly(world):
    world.finish("soft-0", phase="Failed")
    world.settle()
    assert world.node_of("soft-1") == "soft"


def test_a_reservation_keeps_its_room_and_its_deadline(world, release):
    [reservation] = (each for each in world.board.reservations if "reserving" in each.capacities)
    assert reservation.expires == stored(release, "large", keys.RESERVATION)["deadline"]
    world.finish("blocker")
    world.settle()
    assert (world.node_of("large"), world.node_of("small")) == ("reserving", None)


def test_a_preemptor_gets_the_room_of_the_victim_that_was_chosen(world):
    [victim] = (each for each in world.pods() if "deletionTimestamp" in each["metadata"])
    world.add(pod("rival", app="rival", cpu=2, queue="root.borrower", **on("preempting")))
    world.advance(30)
    world.delete(victim)
    world.settle()
    assert (world.node_of("preemptor"), world.node_of("rival")) == ("preempting", None)
    assert sum(map(world.exists, ("victim-0", "victim-1"))) == 1


def test_a_volumes_deadline_is_kept(world, release):
    assert selected_node(world.claim("data")) == "volume"
    world.until(lambda: "timed out" in world.why_pending("stateful"))
    assert world.now == pytest.approx(
        stored(release, "data", keys.VOLUME_DEADLINE)["deadline"], abs=1
    )


def test_the_lease_still_says_where_the_leader_is(release):
    [lease] = (each for each in fixture("stored", release)["objects"] if each["kind"] == "Lease")
    holder = lease["spec"]["holderIdentity"]
    assert str(address_in(holder).url) == f"http://{holder.partition('@')[2]}"
