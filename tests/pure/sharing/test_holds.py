"""Held and closed queues, held jobs, `top`, and config changes under accepted work."""

import pytest

from reconciler.controllers.writes import request_of
from reconciler.kube.errors import Unreachable
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.model.records import MAX_TOP_JOBS, Topped
from reconciler.sandbox.objects import name_of, uid_of
from tests.support.manifests import config_map, executors, gang_job, job, pod, pods
from tests.support.queues import queue, queues_yaml
from tests.support.world import Fate

OPEN = queues_yaml(queue("a"))
HOLD = "gang-reconciler/hold"
NO_ONE = [{"users": ["*"], "maxresources": {"vcore": 1}}]


def in_state(state):
    return queues_yaml(queue("a", properties={"state": state}), queue("b"))


def reasons(world, app=None):
    return {world.condition(each)["reason"] for each in world.pods(app) if not world.node_of(each)}


def names(found):
    return sorted(map(name_of, found))


def hold(world, name, value="true"):
    world.patch(name, {"metadata": {"annotations": {HOLD: value}}})


def top(world, *names, key=None):
    uids = [uid_of(world.pod(name)) for name in names]
    entry = config_map("yunikorn-top", {key or uids[0]: Topped(at=world.now, pods=uids).text})
    if world.store.current(entry):
        world.patch(entry, {"data": entry["data"]})
    else:
        world.add(entry)


def topped(world):
    return next(each for each in world.all(CONFIG_MAPS) if name_of(each) == "yunikorn-top")["data"]


@pytest.mark.parametrize("takeover", [None, "fail_over", "restart"])
@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (in_state("held"), "QueueHeld"),
        (queues_yaml(queue("a", max=0)), "OverQuota"),
        (queues_yaml(queue("a", limits=NO_ONE)), "OverQuota"),
        (queues_yaml(queue("a", properties={"time-limit.max": "1h"})), "InvalidTimeLimit"),
        (queues_yaml(queue("renamed")), "Stranded"),
        (queues_yaml(queue("a"), root={"submitacl": "ana"}), "Stranded"),
    ],
    ids=["held", "max 0", "user limit", "time limit", "renamed", "acl"],
)
def test_a_config_change_fails_no_accepted_work(world, changed, reason, takeover):
    world.configure(OPEN)
    world.add_nodes(1, cpu=2)
    fields = {"cpu": 2, "queue": "a", "annotations": {"gang-reconciler/time-limit": "2h"}}
    world.add(gang_job("g", 2, style="Hard", timeout=60, **fields))
    world.add(pod("single", **fields | {"cpu": 4}))
    world.advance(50)
    assert next(iter(world.board.gangs)).attempt.clock

    world.configure(changed)
    if takeover:
        getattr(world, takeover)(after=20)
    world.advance(300)
    assert (names(world.pods(phase="Pending")), reasons(world)) == (
        ["g-0", "g-1", "single"],
        {reason},
    )
    assert not world.board.reservations

    world.configure(OPEN)
    world.advance(45)  # the gang has its whole timeout again
    world.add_nodes(1)
    world.settle()
    assert len(world.bound()) == 3


def test_new_work_is_still_rejected_by_a_changed_config(world):
    world.configure(OPEN)
    world.add(pod("old", queue="a"))
    world.settle()
    world.configure(queues_yaml(queue("b", max=1)))
    world.settle()
    world.add(pod("new", queue="a"), gang_job("g", 2, queue="b"))
    world.settle()
    assert names(world.pods(phase="Failed")) == ["g-0", "g-1", "new"]


@pytest.mark.parametrize("how", ["queue", "annotation"])
def test_a_held_gang_gives_up_its_placeholders_and_their_room(world, how):
    world.configure(in_state("open"))
    world.add_nodes(1, cpu=3)
    world.add(gang_job("g", 3, parallelism=1, queue="a", style="Hard", timeout=60))
    world.fate = _all_but_its_member_land
    world.advance(5)
    world.add(pod("other", cpu=3, queue="b"))
    assert len(world.placeholders(bound=True)) == 2
    world.configure(in_state("held")) if how == "queue" else hold(world, "g-0")
    world.advance(120)
    assert (names(world.bound()), world.placeholders()) == (["other"], [])
    assert world.phase_of("g-0") == "Pending"


def _all_but_its_member_land(write):
    request = request_of(write)
    binds_it = request.subresource == "binding" and request.name == "g-0"
    return Fate(None, Unreachable("no connection")) if binds_it else Fate()


def test_a_held_queue_accepts_work_and_lets_what_has_started_finish(world):
    world.configure(in_state("open"))
    world.add_nodes(1)
    world.add(pod("driver", queue="a", annotations=executors(2, after_seconds=20, queue="a")))
    world.add(gang_job("g", 2, parallelism=1, queue="a"))
    world.advance(10)
    world.configure(in_state("held"))
    driver = {"apiVersion": "v1", "kind": "Pod", "name": "driver", "controller": True}
    executor = pod("executor", queue="a")
    executor["metadata"]["ownerReferences"] = [driver | {"uid": uid_of(world.pod("driver"))}]
    member = world.store.objects["Job"]["default", "g"]["spec"]["template"]
    world.add(executor, pod("new", queue="a"))
    world.add(pod("g-1") | member | {"metadata": member["metadata"] | {"name": "g-1"}})
    world.advance(60)
    assert names(world.pods(phase="Pending")) == ["new"]
    assert "Queue root.a is held" in world.why_pending("new")


@pytest.mark.parametrize("takeover", ["fail_over", "restart"])
def test_a_closed_queue_finishes_what_it_has_and_refuses_more(world, takeover):
    world.configure(in_state("open"))
    world.add_nodes(1, cpu=2)
    world.add(job("j", 2, completions=3, app=None, queue="a", run_seconds=60))
    world.add(gang_job("g", 2, queue="a", run_seconds=60))
    world.advance(5)
    world.configure(in_state("closed"))
    getattr(world, takeover)()
    later = pod("j-2", queue="a", run_seconds=60)
    later["metadata"]["ownerReferences"] = world.pod("j-0")["metadata"]["ownerReferences"]
    world.add(later, pod("new", queue="a"), gang_job("late", 2, queue="a"))
    world.advance(300)
    assert names(world.pods(phase="Succeeded")) == ["g-0", "g-1", "j-0", "j-1", "j-2"]
    assert names(world.pods(phase="Failed")) == ["late-0", "late-1", "new"]
    assert "root.a is closed" in world.pod("new")["status"]["message"]


@pytest.mark.parametrize(
    "work", [gang_job("j", 2), job("j", 2), job("j", 2, app=None)], ids=["gang", "id", "no id"]
)
def test_a_hold_on_one_pod_holds_its_job_and_no_other(world, work):
    world.add_nodes(1, cpu=3)
    world.add(pod("running", cpu=3, run_seconds=100))
    world.settle()
    world.add(work, pod("other"))
    world.advance(10)
    hold(world, "j-1")
    world.advance(10)
    assert all(each.ask.lead.name == "other" for each in world.board.reservations)
    world.restart()
    world.advance(200)
    assert (names(world.running()), reasons(world)) == (["other"], {"Held"})
    hold(world, "j-1", None)
    world.settle()
    assert names(world.running()) == ["j-0", "j-1", "other"]


def test_deleting_the_only_held_pod_releases_its_job(world):
    world.add_nodes(1)
    world.add(pod("held", app="j", annotations={HOLD: "true"}), pod("sibling", app="j"))
    world.advance(5)
    assert not world.bound()
    world.delete("held")
    world.settle()
    assert names(world.bound()) == ["sibling"]


@pytest.mark.parametrize("takeover", [None, "fail_over", "restart"])
def test_top_passes_priority_and_reservations_and_is_then_pruned(world, takeover):
    world.configure(in_state("open"))
    world.add_nodes(1, cpu=2)
    world.add(pod("running", cpu=2, queue="a", run_seconds=100))
    world.settle()
    world.add(*pods("urgent", 3, cpu=2, queue="b", priority=9), gang_job("g", 2, queue="a"))
    world.advance(10)
    top(world, "g-0", "g-1")
    if takeover:
        getattr(world, takeover)()
    world.advance(100)
    assert (names(world.running()), topped(world)) == (["g-0", "g-1"], {})


def test_the_latest_top_is_foremost_and_a_namesake_cannot_borrow_one(world):
    world.add_nodes(1, cpu=1)
    world.add(pod("running"), pod("oldest"), *(pod(name, app=name) for name in "xyz"))
    for name in "xyz":
        world.advance(1)
        top(world, name)
    world.delete("z")
    world.add(pod("z", app="z"), pod("rider", app="y"))
    started = []
    for last in ("running", "y", "x"):
        world.advance(5)
        world.delete(last)
        world.settle()
        started += names(world.running())
    assert started == ["y", "x", "oldest"]


def test_top_passes_no_limit_and_keeps_only_its_newest_readable_entries(world):
    world.configure(queues_yaml(queue("a", max=1)))
    world.add_nodes(1)
    world.add(pod("large", cpu=2, queue="a"))
    for number in range(MAX_TOP_JOBS + 2):
        world.advance(0.01)
        top(world, "large", key=f"entry-{number}")
    world.patch(config_map("yunikorn-top", {}), {"data": {"junk": "{"}})
    world.advance(5)
    assert topped(world).keys() == {f"entry-{n}" for n in range(2, MAX_TOP_JOBS + 2)}
    assert reasons(world) == {"OverQuota"}
