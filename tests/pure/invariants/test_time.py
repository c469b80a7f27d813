import pytest

from tests.pure.invariants.story import OURS, Story
from tests.support.manifests import pod


@pytest.mark.parametrize(
    ("bound_after", "meanwhile", "broken"),
    [
        (20, None, False),
        (40, None, True),
        (None, None, True),
        (40, "urgent", False),
        (40, "equal", True),
        (40, "cordon", False),
    ],
)
def test_a_promised_start_is_kept_unless_something_outranks_it(bound_after, meanwhile, broken):
    story = Story(1)
    story.add(pod("promised"))
    story.explain("promised")
    promise = story.history[-1][2]["metadata"]["uid"], story.now, story.now + 30
    story.wait(10)
    if meanwhile == "cordon":
        story.change("node-0", labels={"other": "labels"})
    elif meanwhile:
        story.run("other", priority=int(meanwhile == "urgent"))
    story.wait((bound_after or 60) - 10)
    if bound_after:
        story.bind("promised")

    found = story.violations(promises=[promise])
    assert [line[:4] for line in found] == ["I10:"] * broken


@pytest.mark.parametrize(
    ("limit", "fault"), [("1m", None), ("1h", "no limit of its own"), (None, "I13")]
)
def test_a_running_pod_is_given_only_a_deadline_that_is_its_own(limit, fault):
    story = Story(1)
    story.run("p", annotations={OURS + "time-limit": limit} if limit else {})
    story.change("p", spec={"activeDeadlineSeconds": 60})
    story.wait(1)
    story.shows(fault)


def test_a_running_pod_is_not_failed_for_its_gangs_timeout():
    story = Story(1)
    story.run("p")
    story.change("p", status={"phase": "Failed", "reason": "ResourceReservationTimeout"})
    story.shows("I13")
