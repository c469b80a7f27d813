"""The scheduler's log as a trace."""

import json

import pytest

from reconciler.simulation.jobs import BadInput
from reconciler.simulation.traces import read_trace
from tests.support.manifests import GPU

RECORD = {
    "namespace": "lab",
    "name": "train",
    "uid": "one",
    "user": "ana",
    "queue": "root.vision",
    "submit": "2027-01-15T08:00:00Z",
    "start": "2027-01-15T08:05:00Z",
    "end": "2027-01-15T09:05:00Z",
    "outcome": "Succeeded",
    "members": 2,
    "resources": {"cpu": "3", GPU: "16", "pods": "2"},
    "limit": 7200,
    "event": "job finished",
}
OTHER = '{"event": "ready", "note": "\\"event\\":\\"job finished\\""}'


def line(**changes):
    return json.dumps(RECORD | changes)


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        (tmp_path / "saved.log").write_text("\n".join(lines))
        return read_trace(tmp_path / "saved.log")

    return read


@pytest.mark.parametrize("prefix", ["", "[pod/yunikorn-0/main] 2027-01-15T09:05:04.123456789Z "])
def test_records_are_picked_from_what_kubectl_saves(read, prefix):
    (job,) = read("Defaulted container", *(prefix + each for each in (OTHER, line(), line()))).jobs
    assert (job.id, job.submit, job.run, job.limit) == ("lab/train", 1_800_000_000, 3600, 7200)
    assert (job.members, job.requests) == (2, {"cpu": 1500, GPU: 8})
    assert (job.user, job.queue, job.line) == ("ana", "root.vision", 3)


def test_a_rerun_is_a_job_and_what_never_ran_or_is_cut_short_is_named(read):
    never = line(uid="three", name="x", start=None, members=0, outcome="Rejected")
    trace = read(line(), line(uid="two"), never, line(uid="four")[:-1])
    assert {job.id for job in trace.jobs} == {"lab/train", "lab/train#2"}
    assert [(each.line, each.reason[:27]) for each in trace.skipped] == [
        (3, "it never started (Rejected)"),
        (4, "its record is cut short or "),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (OTHER, "no line with a whole record"),
        (line(end="soon"), "line 1: end: "),
        (line(end="2020-01-01T00:00:00Z"), "line 1: submit, start and end are not in that order"),
        (line(resources={"cpu": "many"}), "line 1: 'many' is not a quantity"),
    ],
)
def test_a_bad_log_gets_its_cause(read, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(text)
