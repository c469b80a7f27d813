"""Slurm's accounting, as sites export it."""

from dataclasses import replace

import pytest

from reconciler.simulation.jobs import BadInput, RealState
from reconciler.simulation.traces import read_trace
from tests.support.manifests import GPU

EIGHT = 1_800_000_000  # 2027-01-15T08:00:00Z
DAY = "2027-01-15T"
HEADER = "JobID|JobName|User|Account|Partition|Submit|Eligible|Start|End|Timelimit|State|AllocTRES"
TRES = "billing=64,cpu=64,gres/gpu:a100=16,gres/gpu=16,gres/gpumem=80G,mem=1.50T,node=2"


def row(id, submit="08:00:00", start="08:05:00", end="09:05:00", **cells):
    times = [each if each[0].isalpha() else DAY + each for each in (submit, submit, start, end)]
    given = {"limit": "1-02:03:04", "state": "COMPLETED", "tres": "cpu=4,mem=500M,node=1"} | cells
    return "|".join([id, "train", "ana", "vision", "gpu", *times, *given.values()])


EXPORT = f"""\
{HEADER}
{row("10", tres=TRES)}
{row("10.batch")}
{row("10.0")}
{row("11_1", limit="UNLIMITED", state="CANCELLED by 1001")}
{row("11_2", end="Unknown", limit="Partition_Limit", state="RUNNING")}
{row("11_[3-7:2,9%2]", start="Unknown", end="Unknown", state="PENDING")}
{row("12", start="None", end="08:30:00", state="CANCELLED by 0")}
"""


@pytest.fixture
def read(tmp_path):
    def read(*lines, name="week.txt"):
        (tmp_path / name).write_text("\n".join(lines))
        return read_trace(tmp_path / name)

    return read


def test_jobs_arrays_and_steps(read):
    jobs = {job.id: job for job in read(EXPORT).jobs}

    assert list(jobs) == ["10", "11_1", "11_2", "11_3", "11_5", "11_7", "11_9", "12"]
    gang = jobs["10"]
    assert (gang.submit, gang.started, gang.run, gang.limit) == (EIGHT, EIGHT + 300, 3600, 93_784)
    assert (gang.members, gang.requests) == (2, {"cpu": 32_000, "memory": 768 << 30, GPU: 8})
    assert (gang.user, gang.queue, gang.namespace) == ("ana", "gpu", "vision")
    assert [jobs[id].limit for id in ("11_1", "11_2")] == [None, None]
    assert [(jobs[id].real_state, jobs[id].until) for id in ("11_1", "11_2", "11_3", "12")] == [
        (RealState.ENDED, None),
        (RealState.RUNNING, EIGHT + 3900),
        (RealState.WAITING, EIGHT + 3900),
        (RealState.WITHDRAWN, EIGHT + 1800),
    ]
    assert jobs["11_2"].run == 3600


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "export",
    [
        each_line(lambda line: f"{line}|"),
        each_line(lambda line: "|".join(reversed(line.split("|")))),
        each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split("|"))),
        *(lambda text, by=by: text.replace("|", by) for by in (";", "\t", "^|^", ",")),
        lambda text: text.replace("|train|", '|a|b "c|'),
        lambda text: "\ufeff$ sacct -P\n\n" + text.replace("\n", "\r\n").replace("JobID", "JOBID"),
        lambda text: text.replace(f"{DAY}08:00:00", str(EIGHT)).replace(DAY, "2027-01-15 "),
        lambda text: text.replace("|train|", "|two\n\nlines|"),
        lambda text: text + text,
    ],
)
def test_an_export_reads_the_same_however_it_is_made(read, export):
    def essence(trace):
        return [replace(job, line=None) for job in trace.jobs], trace.warnings, trace.skipped

    assert essence(read(export(EXPORT), name="week.csv")) == essence(read(EXPORT))


@pytest.mark.parametrize(
    ("header", "cells", "members", "requests"),
    [
        ("AllocTRES", "cpu=2,gres/gpu:a=1,gres/gpu:b=2,mem=512", 1, (2, 512, 3)),
        ("AllocTRES|ReqTRES", "|cpu=2,mem=2G,node=2", 2, (1, 1024, 0)),
        ("NNodes|NCPUS|ReqMem", "2|8|100Mc", 2, (4, 400, 0)),
        ("NNodes|NCPUS|ReqMem|AllocGRES", "1K|2K|1Gn|gpu:v100:2048", 1024, (2, 1024, 2)),
        ("AllocCPUS|ReqMem|ReqGRES", "3|0?|gpu:2", 1, (3, 0, 2)),
    ],
)
def test_a_size_comes_from_whichever_columns_there_are(read, header, cells, members, requests):
    (job,) = read(f"JobIDRaw|Submit|ElapsedRaw|TimelimitRaw|{header}", f"1|0|60|2|{cells}").jobs

    cpus, mib, gpus = requests
    amounts = {"cpu": 1000 * cpus, "memory": mib << 20, GPU: gpus}
    assert (job.members, job.requests) == (members, {n: a for n, a in amounts.items() if a})
    assert (job.run, job.limit, job.started) == (60, 120, None)


def test_each_run_of_a_requeued_job_comes_after_the_last(read):
    stale = row("1", start="Unknown", end="Unknown", state="PENDING")
    again = row("1", start="10:00:00", end="11:00:00")
    jobs = read(HEADER, stale, row("1", state="REQUEUED"), again, "").jobs

    runs = [(job.id, job.submit - EIGHT, job.run) for job in jobs]
    assert runs == [("1", 0, 3600), ("1#2", 3900, 3600)]


def test_a_heterogeneous_job_is_one_gang_and_gpus_need_not_divide_evenly(read):
    (job,) = read(HEADER, row("7+0"), row("7+1", tres="cpu=2,gres/gpu=3,node=2"), "").jobs

    sizes = [(group.minimum, group.requests.get(GPU)) for group in job.groups]
    assert (job.id, sizes) == ("7", [(1, None), (1, 1), (1, 2)])


def test_a_torn_last_line_is_dropped_with_a_warning(read):
    trace = read(HEADER, row("1"), row("2")[:40])

    assert (len(trace.jobs), trace.warnings[0][:18]) == (1, "line 3 is the last")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["JobID|Start|End|NCPUS"], "line 1: the header lacks Submit. Export it with: sacct"),
        (["JobID  Submit  Start  End  NCPUS"], "line 1: its columns are padded"),
        ([HEADER, row("1", tres="billing=8+")], "line 2: AllocTRES: .* is cut short"),
        ([HEADER, row("1", tres="cpu=many")], "line 2: AllocTRES: .many. is not as 4"),
        ([HEADER, row("1", start="Ystday 12:14")], "line 2: Start is .* SLURM_TIME_FORMAT"),
        ([HEADER, row("1", limit="1-02:03")], "line 2: Timelimit is .1-02:03."),
        ([HEADER, row("1", end="07:00:00")], "line 2: End is before Start"),
        ([HEADER, row("x")], "line 2: JobID is .x."),
        ([HEADER, "1|train", row("2")], "line 2: it has 2 fields, and the header 12"),
        ([row("1")], "no header of `sacct -P`"),
    ],
)
def test_a_bad_row_is_named_by_its_line(read, lines, message):
    with pytest.raises(BadInput, match=message):
        read(*lines, "", name="week.sacct")


def test_a_job_with_no_end_runs_as_long_as_its_like_or_else_until_the_trace_ends(read):
    waiting = row("2", start="Unknown", end="Unknown", state="PENDING", tres="cpu=8")
    running = {"start": "08:50:00", "end": "Unknown", "state": "RUNNING"}
    rows = row("1"), waiting, row("3", **running), row("4", tres="cpu=1", **running)

    assert [job.open_run(9000) for job in read(HEADER, *rows, "").jobs[1:]] == [3600, 3600, 9000]
