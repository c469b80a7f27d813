"""Work that YuniKorn had accepted, or that would only be made again, waits and is not failed."""

import pytest

from reconciler.model.meta import format_time
from reconciler.simulation.store import merged
from tests.support.manifests import gang, gang_job, pod, task_group
from tests.support.queues import queue, queues_yaml, submitted_by

PLACEHOLDER = {"internal.yunikorn.apache.org/placeholder": "true"}


def owned_by(kind, manifest, uid="it"):
    owner = {"apiVersion": "example.com/v1", "kind": kind, "name": "it", "uid": uid}
    return merged(manifest, {"metadata": {"ownerReferences": [owner | {"controller": True}]}})


def outcome(world, name):
    return world.phase_of(name), world.condition(name)["reason"]


@pytest.mark.parametrize(
    "queues",
    [
        queues_yaml(queue("other")),
        queues_yaml(queue("ml", submitacl="bob"), root={"submitacl": ""}),
    ],
    ids=["its queue is draining", "its ACL was tightened"],
)
def test_pods_that_waited_under_yunikorn_wait_on_until_a_queue_takes_them(world, queues):
    ana = {"queue": "root.ml", "annotations": submitted_by("ana")}
    world.configure(queues)
    world.add_nodes(1)
    world.resign()
    world.add(pod("older", app="etl", **ana), pod("alone", app="alone", **ana), pod("no-id", **ana))
    world.advance(2)
    world.add(pod("running", app="etl", node="node-0", **ana))
    world.restart(after=60)
    world.add(pod("later", app="etl", **ana), pod("new", app="new", **ana))
    world.advance(10)

    waiting = ("older", "alone", "no-id", "later")
    assert {outcome(world, name) for name in waiting} == {("Pending", "Stranded")}
    assert outcome(world, "new") == ("Failed", "ApplicationRejected")

    world.configure(queues_yaml(queue("ml")))
    world.until(lambda: all(map(world.node_of, waiting)))


def test_a_waiting_pod_of_a_running_application_is_not_failed_however_new_it_is(world):
    world.configure(queues_yaml(queue("other")))
    world.add_nodes(1)
    world.resign()
    world.add(pod("a-waiting", app="etl", queue="root.gone"))
    world.add(pod("b-running", app="etl", queue="root.gone", node="node-0"))
    world.restart()
    world.advance(10)

    assert outcome(world, "a-waiting") == ("Pending", "Stranded")


@pytest.mark.parametrize(
    ("kind", "phase"),
    [
        *((kind, "Pending") for kind in ("RayCluster", "Notebook")),
        *((kind, "Failed") for kind in ("SparkApplication", "Workflow")),
    ],
)
def test_a_rejected_pod_fails_only_if_its_owner_then_gives_up(world, kind, phase):
    world.configure(queues_yaml(queue("small", max=1)))
    world.add_nodes(1)
    annotations = gang(task_group("all", 2))
    for name in ("a", "b"):
        world.add(owned_by(kind, pod(name, app="it", queue="small", annotations=annotations)))
    world.add(owned_by(kind, pod("lost", app="lost", queue="gone")))
    world.advance(60)

    assert {outcome(world, name) for name in ("a", "b", "lost")} == {(phase, "ApplicationRejected")}

    world.configure(queues_yaml(queue("small", max=2), queue("gone")))
    world.advance(60)
    assert {bool(world.node_of(name)) for name in ("a", "b", "lost")} == {phase == "Pending"}


def test_a_drivers_rejected_executor_waits(world):
    world.configure(queues_yaml(queue("ml")))
    world.add_nodes(1)
    world.add(pod("it", app="driver", queue="ml"))
    world.settle()
    uid = world.pod("it")["metadata"]["uid"]
    world.add(owned_by("Pod", pod("executor", app="executors", queue="gone"), uid))
    world.advance(60)

    assert outcome(world, "executor") == ("Pending", "ApplicationRejected")


def test_an_adopted_gangs_clock_runs_from_its_first_bind(world):
    annotations = gang(task_group("all", 2, cpu=8), style="Hard", timeout=80)
    world.resign()
    world.add(pod("member", app="job", cpu=8, annotations=annotations))
    world.add(pod("tg-job", app="job", cpu=8, annotations=annotations | PLACEHOLDER))
    world.advance(83)
    world.add_nodes(1)
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(world.now)}
    world.patch("tg-job", {"spec": {"nodeName": "node-0"}, "status": {"conditions": [bound]}})
    world.restart(after=27)

    assert round(world.until(lambda: world.phase_of("member") == "Failed")) == 80 - 27


def test_a_placeholder_names_its_user_in_a_form_that_yunikorns_webhook_admits(world):
    annotations = gang(task_group("driver", 1), task_group("executors", 1))
    world.add(pod("driver", app="job", annotations=annotations | submitted_by("ana")))
    world.advance(10)
    world.restart()
    world.settle()

    (placeholder,) = world.placeholders()
    assert submitted_by("ana").keys().isdisjoint(placeholder["metadata"]["annotations"])
    assert '"ana"' in world.cache.pods[placeholder["metadata"]["uid"]].ours.user_info


def test_reasons_give_memory_in_readable_units(world):
    world.configure(queues_yaml(queue("ml", max={"memory": "300M"}), queue("default")))
    world.add_nodes(1, memory="1Gi")
    world.add(pod("small", memory="100M"), pod("over", queue="ml", memory="301M"))
    world.settle()
    world.add(pod("large", memory="2G"), gang_job("gang", 2, memory="600M"))
    world.advance(10)

    assert "1M short (asks 301M; 0 of 300M in use)" in world.why_pending("over")
    assert "2G of memory, and the most free on one node is 928.63Mi" in world.why_pending("large")
    assert "short of memory 215.78Mi" in world.why_pending("gang-0")
