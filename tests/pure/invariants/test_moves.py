"""Histories of moves that the checker rejects, each beside one that it lets pass."""

import json

import pytest

from tests.pure.invariants.story import OURS
from tests.pure.invariants.test_jobs import JobStory
from tests.support.manifests import config_map, pod
from tests.support.queues import budget, queue, queues_yaml

YES = {OURS + "movable": "true"}


class MoveStory(JobStory):
    def move(self, name, to="node-1", *, job="train"):
        """For the pod NAME-large, which is left waiting."""
        self.add(pod(large := f"{name}-large"))
        self.explain(large)
        slots = {self.stored(name)["metadata"]["uid"]: {"node": to, "size": {"cpu": 1000}}}
        move = {"slots": slots, "for_pod": self.stored(large)["metadata"]["uid"], "until": 0}
        requeue = {"at": self.now, "reason": "Moved", "move": move}
        record = {"namespace": "team", "name": job, "at": self.now, "requeue": requeue}
        self.add(config_map("yunikorn-jobs", {"key": json.dumps(record)}))
        conditions = self.stored(name).get("status", {}).get("conditions", [])
        disrupted = {"type": "DisruptionTarget", "status": "True"}
        self.change(name, status={"conditions": [*conditions, disrupted]})
        self.terminate(name)
        self.drop(name, by_test=False)

    def configure(self, **properties):
        text = queues_yaml(queue("team", properties=properties))
        self.add(config_map("yunikorn-configs", {"queues.yaml": text}))
        self.wait(6)


@pytest.mark.parametrize(
    ("said", "of_queue", "fault"),
    [
        ("true", "disabled", None),
        (None, "enabled", None),
        (None, "disabled", "without its consent"),
        ("false", "enabled", "without its consent"),
        ("yes", "enabled", "without its consent"),
    ],
)
def test_a_move_needs_consent(said, of_queue, fault):
    story = MoveStory()
    story.configure(moves=of_queue)
    story.start("p", annotations={OURS + "movable": said} if said else {})
    story.move("p")
    story.shows(fault)


def test_a_lone_pod_is_not_moved():
    story = MoveStory()
    story.run("p", annotations=YES)
    story.move("p", job="p")
    story.shows("nothing makes it again")


@pytest.mark.parametrize(("allowed", "fault"), [(1, None), (0, "past a disruption budget")])
def test_a_move_passes_no_budget(allowed, fault):
    story = MoveStory()
    story.add(budget("all", {"a": "b"}) | {"status": {"disruptionsAllowed": allowed}})
    story.start("p", annotations=YES, labels={"a": "b"})
    story.change("p", status={"conditions": [{"type": "Ready", "status": "True"}]})
    story.wait(7)
    story.move("p")
    story.shows(fault)


@pytest.mark.parametrize(("seconds", "fault"), [(31, None), (10, "moves.min-interval")])
def test_a_job_is_not_moved_twice_within_the_interval(seconds, fault):
    story = MoveStory()
    story.configure(**{"moves.min-interval": "30s"})
    story.start("p", annotations=YES)
    story.move("p")
    story.bind("p-large")
    story.start("q", annotations=YES)
    story.wait(seconds)
    story.move("q")
    story.wait(2)
    story.shows(fault)


@pytest.mark.parametrize(
    ("waiting", "fault"), [(None, None), ("p-large", "made way for"), ("q", "its replacement")]
)
def test_the_work_and_the_moved_job_then_start(waiting, fault):
    story = MoveStory()
    story.start("p", annotations=YES)
    story.wait(7)
    story.move("p")
    story.make("q")
    story.explain("q")
    for name in {"p-large", "q"} - {waiting}:
        story.bind(name)
    story.wait(15)
    story.shows(fault)
