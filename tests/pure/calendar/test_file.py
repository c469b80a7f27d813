"""calendar.yaml, as people write it."""

import pytest
from typer.testing import CliRunner

from reconciler.cli import app
from reconciler.model.config.calendar import parse_start
from reconciler.model.config.configmaps import read_data
from reconciler.model.node import parse_node
from reconciler.policy.webhooks.calendar import Outlook, check_calendar, outlook_of
from reconciler.policy.webhooks.review import Denied
from tests.pure.reservations.helpers import HOUR, limited
from tests.support.calendars import calendar, window
from tests.support.manifests import GPU, node, pod
from tests.support.queues import queue, queues_yaml

QUEUES = queues_yaml(queue("nlp"), queue("vision"), queue("default"))
NOW = 1_800_000_000
GOOD = """\
windows:
  - name: firmware
    start: 2097-01-12T08:00:00Z
    duration: 4h
    nodes: {example.com/rack: r7}
    evict: true
  - name: paper
    start: 2097-01-19T00:00:00+01:00
    duration: 3d
    resources: {nvidia.com/gpu: 64}
    queues: [root.nlp]
    every: 7d
"""


def read(text, queues=QUEUES):
    return read_data({"queues.yaml": queues, "calendar.yaml": text})


def admit(*windows, old=(), nodes=(), queues=QUEUES):
    new, before = (read(calendar(*each)["calendar.yaml"], queues) for each in (windows, old))
    return check_calendar("yunikorn-configs", new, before, Outlook(NOW, nodes))


def gpu_nodes(count):
    stamp = {"uid": "u", "creationTimestamp": "2027-01-01T00:00:00Z"}
    made = (node(f"n{index}", gpus=8, labels={"pool": "a", "rack": "r1"}) for index in range(count))
    return [parse_node(each | {"metadata": each["metadata"] | stamp}, 0) for each in made]


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-15T08:00:00Z",
        "2027-01-15t08:00:00.000z",
        "2027-01-15 09:00:00 +01:00",
        "2027-01-15 9:00+0100",
        "2027-1-15 03:00:00 -5",
        "2027-01-15 08:00 UTC",
        " 2027-01-15 13:30 GMT+5:30 ",
    ],
)
def test_a_time_is_read_as_people_and_yaml_write_it(text):
    assert parse_start(text) == NOW


@pytest.mark.parametrize("saved", [str, "\ufeff{}".format, lambda text: text.replace("\n", "\r\n")])
def test_a_file_is_the_same_however_it_was_saved(saved):
    report = read(saved(GOOD))
    assert (report.calendar_errors, report.warnings) == ((), ())
    assert report.config.calendar == read(GOOD).config.calendar != ()


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("08:00:00Z", "08:00:00", 3, "has no offset"),
        ("2097-01-12T08:00:00Z", "2097-01-12", 3, "has no time of day"),
        ("01-12T", "02-30T", 3, "day is out of range"),
        ("2097-01-12T08:00:00Z", "next tuesday", 3, "is not a time such as"),
        ("4h", "4", 4, "is not a duration"),
        ("    duration: 4h\n", "", 2, "has no duration"),
        ("evict:", "evicts:", 6, "did you mean 'evict'?"),
        ("evict: true", "resources: {cpu: 4}", 6, "needs queues"),
        ("name: paper", "name: firmware", 7, "line 2 has that name too"),
        ("root.nlp", "root.npl", 11, "there is no queue 'root.npl'; did you mean 'root.nlp'?"),
        ("7d", "3d", 12, "longer than the duration"),
        (": 64", ": 0", 10, "above 0"),
    ],
)
def test_a_fault_is_named_with_its_line(old, new, line, said):
    report = read(GOOD.replace(old, new))
    (error,) = report.calendar_errors
    assert (error.line, report.config.calendar) == (line, ())
    assert said in error.message


def test_validate_takes_a_calendar_alone_or_in_its_config_map():
    def validate(text):
        done = CliRunner().invoke(app, ["validate", "-"], input=text)
        return done.exit_code, done.stdout

    assert validate(GOOD) == (0, "valid: 2 windows\n")
    past = GOOD.replace("2097-01-12", "2020-01-12").replace("root.nlp", "root")
    indented = "".join(f"    {line}\n" for line in past.splitlines())
    code, said = validate(f"data:\n  calendar.yaml: |\n{indented}")
    assert code == 1
    assert "line 4: firmware: it has already ended, at 2020-01-12T12:00:00Z" in said


def test_only_a_new_window_that_has_ended_is_refused():
    past, coming = window("past", NOW - HOUR, 60), window("coming", NOW + HOUR, 60)
    with pytest.raises(Denied, match=r"line 2: past: it has already ended"):
        admit(past)
    assert admit(past, coming, old=[past]) == []


def test_a_calendar_that_a_change_of_the_queues_breaks_does_not_hold_it_up():
    booking = window("paper", NOW + HOUR, 60, queues=["root.nlp"])
    (warning,) = admit(booking, old=[booking], queues=queues_yaml(queue("default")))
    assert "there is no queue 'root.nlp'" in warning


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ({}, {"resources": {GPU: 1}}, "a books the whole of nodes that b needs"),
        ({"nodes": {"pool": "a"}}, {"nodes": {"rack": "r1"}}, "books the whole"),
        (
            {"resources": {GPU: 12}},
            {"resources": {GPU: 8}},
            "20 of nvidia.com/gpu, and the nodes have 16",
        ),
        ({"resources": {GPU: 8}}, {"resources": {GPU: 8}}, None),
        ({"nodes": {"pool": "a"}}, {"nodes": {"pool": "b"}}, None),
    ],
)
def test_two_bookings_that_cannot_both_be_met_are_refused(first, second, said):
    weekly = window("a", NOW, HOUR, every=7 * 86_400, queues=["nlp"], **first)
    once = window("b", NOW + 14 * 86_400 + 60, HOUR, queues=["vision"], **second)
    if said is None:
        assert not any("beside" in each for each in admit(weekly, once, nodes=gpu_nodes(2)))
        return
    with pytest.raises(Denied, match=rf"line \d+: b: it cannot be met beside a \(line 2\).*{said}"):
        admit(weekly, once, nodes=gpu_nodes(2))


def test_a_window_that_may_break_a_promise_says_so_before_it_is_stored(world):
    world.add_nodes(1, gpus=8)
    world.add(*(pod(name, gpus=8, **limited(HOUR)) for name in ("running", "promised")))
    world.advance(120)
    outlook = outlook_of(world.cache, world.now)

    def warnings(start):
        new = read(calendar(window("firmware", world.now + start, HOUR))["calendar.yaml"])
        return check_calendar("yunikorn-configs", new, read(""), outlook)

    assert "may break the start promised to default/promised" in warnings(1.5 * HOUR)[0]
    assert warnings(3 * HOUR) == []


def test_a_bad_calendar_leaves_the_last_good_one_and_holds_up_no_queues(world):
    world.configure(QUEUES, **calendar(window("firmware", world.now + HOUR, HOUR)))
    world.settle()
    world.configure(queues_yaml(queue("new")), **{"calendar.yaml": "windows: [{name: x}]"})
    for change in (world.settle, world.restart):
        change()
        world.settle()
        assert [each.name for each in world.cache.config.calendar] == ["firmware"]
        assert "root.new" in world.cache.config.partition.queues
        assert "has no start" in str(world.engine.replica.config.errors[0])
