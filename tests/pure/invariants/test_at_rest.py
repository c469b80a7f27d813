"""I8, I14 and I15, which are judged whenever the cluster is at rest."""

import pytest

from tests.pure.invariants.story import START, Story, member
from tests.support.invariants.fitting import Kept
from tests.support.manifests import config_map, pod
from tests.support.queues import as_daemon, budget, queue, queues_yaml

TIMES = {
    "preemption.delay": "5s",
    "preemption.budget-patience": "60s",
    "preemption.max-grace": "30s",
}
RESERVED = "No node fits (reserved for work ahead in line): 0/1 nodes fit"
NO_CAPACITY = "No node fits (Insufficient cpu): 0/1 nodes fit"


class TimedStory(Story):
    """One node of 4 CPUs. Its times are exact, and it says what is reserved."""

    def __init__(self, *queues):
        self.reserved, self._times, self._reservations = [], [], []
        super().__init__(nodes=1, cpu=4)
        text = queues_yaml(*queues, root={"properties": TIMES})
        self.add(config_map("yunikorn-configs", {"queues.yaml": text}))

    def start(self, made, attempt=None):
        self.add(made)
        self.grant(made["metadata"]["name"], attempt)

    def grant(self, name, attempt=None):
        leaf = self.stored(name)["metadata"]["labels"]["yunikorn.apache.org/queue"]
        self.bind(name, attempt=attempt, queue=f"root.{leaf}")

    def waits(self, made, reason="Unschedulable", message=NO_CAPACITY):
        self.add(made)
        self.explain(made["metadata"]["name"], message, reason)

    def reserve(self, name, cpu, start=None):
        uid = self.stored(name)["metadata"]["uid"]
        self.reserved.append(Kept(uid, {"node-0": {"cpu": cpu * 1000}}, {}, start))

    def end(self, name):
        self.change(name, status={"phase": "Succeeded"})

    def violations(self):
        return super().violations(times=self._times, reservations=self._reservations)

    def _note(self, *event):
        self._reservations.append((len(self.history), list(self.reserved)))
        self._times.append(self.now)
        super()._note(*event)


def hog(name="hog", **fields):
    return pod(name, **{"cpu": 4, "queue": "b", "terminationGracePeriodSeconds": 0, **fields})


def owed_for(seconds, *borrowers, lender=None, asker=None, cpu=2, budgeted=False):
    story = TimedStory(queue("a", guaranteed=2, **(asker or {})), queue("b", **(lender or {})))
    if budgeted:
        story.add(budget("all", {}, minAvailable=1000))
    for each in borrowers or [hog()]:
        story.start(each)
    story.waits(pod("owed", cpu=cpu, queue="a"))
    story.wait(seconds)
    return story


@pytest.mark.parametrize(
    ("borrower", "budgeted", "allowed"),
    [
        (hog(), False, 5),
        (hog(priority=10**9), False, 5),
        (as_daemon(hog(), "node-0"), False, 5),
        (hog(annotations={"yunikorn.apache.org/allow-preemption": "false"}), False, 5),
        (hog(terminationGracePeriodSeconds=20), False, 25),
        (hog(terminationGracePeriodSeconds=10**9), False, 35),
        (hog(), True, 65),
        (hog(terminationGracePeriodSeconds=10**9), True, 95),
    ],
)
def test_a_guarantee_waits_only_for_the_delay_the_patience_and_the_grace(
    borrower, budgeted, allowed
):
    owed_for(allowed + 9, borrower, budgeted=budgeted).shows()
    owed_for(allowed + 11, borrower, budgeted=budgeted).shows("I15: team/owed", "root.a")


@pytest.mark.parametrize(
    "case",
    [
        {"lender": {"properties": {"preemption.policy": "disabled"}}},
        {"lender": {"properties": {"priority.offset": "1"}}},
        {"lender": {"properties": {"preemption.min-runtime": "1h"}}},
        {"lender": {"properties": {"preemption.budget-patience": "never"}}, "budgeted": True},
        {"lender": {"guaranteed": 4}},
        {"asker": {"properties": {"preemption.policy": "fence"}}},
        {"cpu": 3},
    ],
    ids=str,
)
def test_nothing_is_owed_past_the_guarantee_or_from_a_protected_borrower(case):
    owed_for(200, **case).shows()


def test_a_daemon_set_is_believed_in_the_operators_namespace():
    owed_for(200, as_daemon(hog(namespace="kube-system"), "node-0")).shows()


@pytest.mark.parametrize(
    ("sizes", "guaranteed", "fault"),
    [((4,), 1, "I15"), ((2, 2), 2, "I15"), ((3, 1), 3, None), ((1, 1, 1, 1), 3, None)],
)
def test_a_lender_keeps_only_the_work_that_fits_its_guarantee(sizes, guaranteed, fault):
    borrowers = (hog(f"hog-{n}", cpu=size) for n, size in enumerate(sizes))
    owed_for(30, *borrowers, lender={"guaranteed": guaranteed}).shows(fault)


def test_a_guarantee_that_is_met_in_time():
    story = owed_for(10)
    story.end("hog")
    story.grant("owed")
    story.wait(100)
    story.shows()


@pytest.mark.parametrize(("seconds", "fault"), [(30, "before the patience"), (66, None)])
def test_a_budget_is_passed_only_after_the_patience(seconds, fault):
    story = owed_for(seconds, budgeted=True)
    forced = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    story.change("hog", status={"conditions": [forced]})
    story.drop("hog", by_test=False)
    story.shows(fault)


@pytest.mark.parametrize(("seconds", "fault"), [(80, "cut short"), (90, None)])
def test_a_pod_is_killed_for_its_queues_limit_only_after_the_longest_grace(seconds, fault):
    story = TimedStory(queue("b", properties={"time-limit.max": "1m"}))
    story.start(hog(terminationGracePeriodSeconds=600))
    story.wait(seconds)
    story.terminate("hog", deletionGracePeriodSeconds=1)
    story.shows(fault)


def overtaken(first, second, *queues, holder=None):
    """Both wait for the whole node, and the second gets it."""
    story = TimedStory(*queues)
    story.start(hog(queue=queues[0]["name"]))
    for name, fields in ("first", first), ("second", second):
        story.waits(pod(name, app=name, cpu=4, **fields))
        story.wait(2)
    if holder:
        story.reserve(holder, 4)
    story.end("hog")
    story.grant("second")
    story.wait(2)
    return story


def sets(name, **properties):
    return queue(name, properties={key.replace("_", "."): v for key, v in properties.items()})


A, B = {"queue": "a"}, {"queue": "b"}
HIGH = {"priority": 1000}


@pytest.mark.parametrize(
    ("first", "second", "queues", "fault"),
    [
        (A, A, [queue("a")], "I14"),
        (A, A | HIGH, [queue("a")], None),
        (A, A | HIGH, [sets("a", application_sort_priority="disabled")], "I14"),
        (A, A, [sets("a", application_sort_policy="fair")], None),
        (A, B, [queue("a"), queue("b")], None),
        (A | HIGH, B, [queue("a"), queue("b")], "I14"),
        (A | HIGH, B, [queue("a"), queue("b", guaranteed=4)], None),
        (A | HIGH, B, [sets("a", priority_policy="fence"), queue("b")], None),
        (A, B | HIGH, [sets("a", priority_offset="100"), queue("b")], None),
        (
            A,
            B | HIGH,
            [sets("a", priority_offset="100"), sets("b", priority_policy="fence")],
            "I14",
        ),
    ],
)
def test_work_starts_in_the_order_of_the_queues(first, second, queues, fault):
    overtaken(first, second, *queues).shows(fault)


@pytest.mark.parametrize(("first", "fault"), [(A, None), (A | HIGH, "would have fitted")])
def test_a_holder_goes_first_only_among_work_of_its_priority(first, fault):
    overtaken(first, A, queue("a"), holder="second").shows(fault)


@pytest.mark.parametrize(
    ("reserves", "limit", "fault"),
    [
        (True, None, "reserved for it"),
        (True, 200, "reserved for it"),
        (True, 50, None),
        (False, None, None),
    ],
)
def test_only_backfill_uses_room_that_is_reserved_for_earlier_work(reserves, limit, fault):
    story = TimedStory(queue("b"))
    story.start(hog(cpu=2))
    story.start(hog("short", cpu=1))
    story.waits(hog("large", app="large"))
    if reserves:
        story.reserve("large", 4, start=START + 100)
    story.wait(3)
    story.end("short")
    story.start(pod("small", app="small", queue="b", activeDeadlineSeconds=limit))
    story.wait(2)
    story.shows(fault)


@pytest.mark.parametrize(("limit", "fault"), [(50, None), (None, "I14: team/second")])
def test_of_two_that_start_together_only_the_one_that_takes_reserved_room_is_blamed(limit, fault):
    story = TimedStory(queue("b"))
    story.start(hog(cpu=1))
    story.start(hog("short", cpu=2))
    story.waits(hog("large", app="large"))
    story.reserve("large", 2, start=START + 100)
    story.wait(3)
    story.end("short")
    story.start(pod("first", app="first", queue="b"))
    story.start(pod("second", app="second", queue="b", activeDeadlineSeconds=limit))
    story.wait(2)
    story.shows(fault)


@pytest.mark.parametrize(
    ("running", "most", "reason", "message", "fault"),
    [
        (4, None, "Unschedulable", NO_CAPACITY, None),
        (2, None, "Unschedulable", NO_CAPACITY, "it fits"),
        (2, 3, "OverQuota", "1 short", None),
        (2, 3, "Unschedulable", NO_CAPACITY, "queue root.b is short of cpu"),
        (4, 8, "OverQuota", "1 short", "no limit is short"),
        (4, None, "WaitingForGang", "1 of 2 members", "only for room or quota"),
        (4, None, "Held", "for 1 hour", "only for room or quota"),
        (4, None, "Unschedulable", RESERVED, "would not fit if nothing were reserved"),
    ],
)
def test_a_reason_is_true_whatever_its_digits(running, most, reason, message, fault):
    story = TimedStory(queue("b", max=most))
    story.start(hog(cpu=running))
    story.waits(pod("p", cpu=2, queue="b"), reason, message)
    story.wait(330)
    story.shows(fault and "I8: team/p", fault)


@pytest.mark.parametrize(
    ("message", "fault"), [(RESERVED, None), (NO_CAPACITY, "only a reservation")]
)
def test_work_that_only_a_reservation_stops_is_told_so(message, fault):
    story = TimedStory(queue("b"))
    story.start(hog(cpu=2))
    story.waits(hog("large"))
    story.waits(pod("small", queue="b"), message=message)
    story.wait(330)
    story.shows(fault)


def test_work_ahead_that_waits_for_nodes_counts_against_a_limit():
    story = TimedStory(queue("b", max=8))
    story.start(hog())
    story.waits(hog("next"))
    story.waits(hog("last"), "OverQuota", "4 short")
    story.wait(30)
    story.shows()


@pytest.mark.parametrize(("members", "fault"), [(2, "it fits"), (3, None)])
def test_a_gang_has_room_only_if_all_of_it_does(members, fault):
    story = TimedStory(queue("b"))
    story.start(hog(cpu=2))
    for n in range(members):
        story.waits(member(f"m-{n}", members, queue="b"), message="0 slots have room")
    story.wait(30)
    story.shows(fault)
