"""Histories about jobs that the checker rejects, each beside one that it lets pass."""

import json

import pytest

from tests.pure.invariants.story import OURS, Story
from tests.support.manifests import config_map, job, manifest, pod
from tests.support.queues import queue, queues_yaml

LIMIT, TRACKING = OURS + "time-limit", "batch.kubernetes.io/job-tracking"
DEMO_KEY = {OURS + "suspension": '{"generation":2}'}


class JobStory(Story):
    """The workload `train`, on two nodes, with a history that has operators' objects too."""

    def __init__(self, kind="Job", size=1, annotations=None, **spec):
        super().__init__(2)
        if kind == "Job":
            spec = job("train", size)["spec"] | spec
        version = "batch/v1" if kind == "Job" else "kubeflow.org/v1"
        self.add(manifest(version, kind, "train", annotations=annotations, spec=spec))

    def make(self, name, *, tracked=False, **fields):
        made, train = pod(name, **fields), self.stored("train")
        owner = {"kind": train["kind"], "name": "train", "uid": train["metadata"]["uid"]}
        made["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        made["metadata"]["finalizers"] = [TRACKING] * tracked
        self.add(made)

    def start(self, name, **fields):
        self.make(name, **fields)
        self.bind(name)

    def plan_against(self, name):
        self.add(pod("urgent"))
        self.explain("urgent")
        plan = {"victims": [[self.stored(name)["metadata"]["uid"]]]}
        self.record("urgent", preemption=json.dumps(plan))

    def evict(self, name):
        self.plan_against(name)
        self.change(name, status={"conditions": [{"type": "DisruptionTarget", "status": "True"}]})
        self.terminate(name)

    def report(self, condition):
        self.change("train", status={"conditions": [{"type": condition, "status": "True"}]})

    def suspend(self, value=True, marks=None):
        meta = self.stored("train")["metadata"] | {"annotations": marks or {}}
        self._objects["train"] = self.stored("train") | {"metadata": meta}
        self.change("train", spec={"runPolicy": {"suspend": value}})

    def disown(self, name):
        meta = self.stored(name)["metadata"] | {"ownerReferences": []}
        self._put(self.stored(name) | {"metadata": meta})

    def extend(self, key, **fields):
        entry = json.dumps({"namespace": "team", "name": "train", "at": self.now, **fields})
        self.add(config_map("yunikorn-jobs", {key: entry}))

    def violations(self, **options):
        return super().violations(watches_operators=True, **options)


@pytest.mark.parametrize(("tracked", "fault"), [(True, "would count that"), (False, None)])
def test_a_victim_loses_its_jobs_finalizer_first(tracked, fault):
    story = JobStory()
    story.start("p", tracked=tracked)
    story.evict("p")
    story.shows(fault)


@pytest.mark.parametrize("kind", ["Job", "PyTorchJob"])
@pytest.mark.parametrize(
    ("next_pod", "condition", "fault"),
    [
        (None, "Failed", "has lost no pod but those that we took"),
        ("Failed", "Failed", None),
        (None, "Complete", "was taken for complete"),
        ("Succeeded", "Complete", None),
    ],
)
def test_a_job_does_not_end_by_a_pod_that_we_took(kind, next_pod, condition, fault):
    story = JobStory(kind)
    story.start("p")
    story.evict("p")
    story.change("p", status={"phase": "Succeeded"})
    if next_pod:
        story.start("next")
        story.change("next", status={"phase": next_pod})
    story.report(condition)
    story.shows(fault and "I17", fault)


@pytest.mark.parametrize(
    ("marks", "pod_is_gone", "fault"),
    [(DEMO_KEY, True, "stays suspended"), (DEMO_KEY, False, None), (None, True, None)],
)
def test_what_we_suspend_is_resumed_once_its_pods_are_gone(marks, pod_is_gone, fault):
    story = JobStory("PyTorchJob")
    story.start("p")
    story.suspend(marks=marks)
    story.report("Suspended")
    story.drop("p", by_test=False) if pod_is_gone else story.terminate("p")
    story.wait(30)
    story.shows(fault)


@pytest.mark.parametrize(
    ("by_its_owner", "fault"), [(True, "another had suspended"), (False, None)]
)
def test_what_its_owner_has_suspended_since_is_not_resumed(by_its_owner, fault):
    story = JobStory("PyTorchJob")
    for value in (True, False, True) if by_its_owner else (True,):
        story.suspend(value, DEMO_KEY)
    story.suspend(False)
    story.shows(fault)


@pytest.mark.parametrize("then", ["it starts", "a node changes", "nothing"])
def test_a_victim_goes_only_for_work_that_then_starts(then):
    story = JobStory()
    story.wait(10)
    story.start("p")
    story.evict("p")
    story.drop("p", by_test=False)
    if then == "it starts":
        story.bind("urgent")
    elif then == "a node changes":
        story.change("node-0", labels={"other": "labels"})
    times = [story.now - 10] * 4 + [story.now] * (len(story.history) - 4) + [story.now + 30]
    story.add(config_map("later", {}))

    found = [line for line in story.violations(times=times, reservations=[]) if "I17" in line]
    assert found == ["I17: team/p was evicted for team/urgent, which did not start"] * (
        then == "nothing"
    )


@pytest.mark.parametrize("how", ["deadline", "deletion", "its Job's deadline"])
@pytest.mark.parametrize(
    ("source", "is_reached"),
    [("pod", True), ("workload", True), ("queue", True), ("ends-at", False), ("extended", False)],
)
def test_we_stop_a_pod_only_once_a_limit_is_reached(how, source, is_reached):
    limit = {LIMIT: "20s"}
    story = JobStory(annotations=limit if source in ("workload", "extended") else None)
    properties = {"time-limit.max": "20s"} if source == "queue" else {}
    tree = queues_yaml(queue("team", properties=properties))
    story.add(config_map("yunikorn-configs", {"queues.yaml": tree}))
    story.start("p", annotations=limit if source == "pod" else None)
    story.record("p", **{"ends-at": "2020-01-01T00:00:00Z", "run-time": '{"limit":20}'})
    if source == "extended":
        story.extend("key", extension=60)
    story.wait(21)
    if how == "deadline":
        story.change("p", spec={"activeDeadlineSeconds": 20})
    elif how == "deletion":
        story.disown("p")  # or its Job might have deleted it
        story.terminate("p")
    else:
        story.change("train", spec={"activeDeadlineSeconds": 1})
    story.wait(1)
    story.shows(None if is_reached else "I7" if how == "deletion" else "I13")


@pytest.mark.parametrize(("was_preempted", "fault"), [(False, None), (True, "I13")])
def test_a_replacement_has_what_is_left_unless_its_job_was_preempted(was_preempted, fault):
    story = JobStory(annotations={LIMIT: "60s"})
    story.start("p")
    story.wait(40)
    story.evict("p") if was_preempted else story.change("p", status={"phase": "Failed"})
    story.start("next")
    story.wait(21)
    story.change("next", spec={"activeDeadlineSeconds": 20})
    story.wait(1)
    story.shows(fault)


def test_a_jobs_own_deadline_is_not_copied_to_its_pod():
    story = JobStory(activeDeadlineSeconds=60)
    story.start("p")
    story.change("p", spec={"activeDeadlineSeconds": 60})
    story.shows("I13")


@pytest.mark.parametrize(
    ("key", "field", "is_broken"), [("key", "extension", True), ("key.extension", "seconds", False)]
)
def test_only_an_operators_extension_excuses_a_broken_promise(key, field, is_broken):
    story = JobStory()
    story.add(pod("promised"))
    story.explain("promised")
    promise = story.stored("promised")["metadata"]["uid"], story.now, story.now + 10
    story.wait(2)
    story.extend(key, **{field: 60})
    story.wait(20)
    assert [line[:4] for line in story.violations(promises=[promise])] == ["I10:"] * is_broken


def _is_being_requeued(story):
    story.start("first")
    story.start("second")
    story.evict("first")


def _has_timed_out(story):
    story.start("hung", annotations={LIMIT: "5s"})


def _has_a_dependency(story):
    story.change("train", annotations={OURS + "after": "prep"})
    story.add(job("prep", 1))


REASONS = {
    "JobEnded": lambda story: story.report("Failed"),
    "Suspended": lambda story: story.change("train", spec={"suspend": True}),
    "Requeued": _is_being_requeued,
    "TimeLimitReached": _has_timed_out,
    "Dependency": _has_a_dependency,
}


@pytest.mark.parametrize("is_true", [True, False])
@pytest.mark.parametrize("reason", REASONS)
def test_what_a_pod_is_told_about_its_job_is_true(reason, is_true):
    story = JobStory(size=2)
    story.make("p")
    if is_true:
        REASONS[reason](story)
    story.explain("p", "with the digit 1", reason)
    story.wait(30)
    story.shows(None if is_true else f"I8: team/p says {reason}")


def test_a_dependency_that_has_completed_is_no_reason():
    story = JobStory()
    _has_a_dependency(story)
    story.make("p")
    story.explain("p", "It starts after other jobs", "Dependency")
    story.change("prep", status={"conditions": [{"type": "Complete", "status": "True"}]})
    story.wait(30)
    story.shows("nothing left to wait for")
