import gzip
from dataclasses import replace

import pytest

from reconciler.simulation import traces
from reconciler.simulation.jobs import BadInput, Job, Skipped
from reconciler.simulation.traces import read_trace

CSV = "id,submit,run,members,gpus\njob-9,0,60,2,8\njob-10,0,30.5,,\nlate,5,10,1,1\n"


def swf_row(id, submit, run, given=-1, asked=-1, limit=-1, user=-1, *, status=1, wait=-1):
    known = f"{id} {submit} {wait} {run} {given} -1 -1 {asked} {limit} -1 {status} {user}"
    return known + " -1" * 6 + "\n"


SWF = "; MaxProcs: 8\n" + swf_row(1, 0, 50, 2, 4, 60, 7) + swf_row(2, 5, 9, given=3)


@pytest.fixture
def read(tmp_path):
    def read(name, text, most=None):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_trace(tmp_path / name, most)

    return read


def test_an_swf_job_has_the_processors_that_it_asked_for_or_else_those_it_was_given(read):
    trace = read("log.swf", SWF)

    assert trace.processors == 8
    assert trace.jobs == [
        Job("1", 0, 50, 4, limit=60, user="7", queue="root.default", line=2),
        Job("2", 5, 9, 3, queue="root.default", line=3),
    ]


def test_every_column_of_a_csv_is_read(read):
    header = "id,submit,run,members,cpu,memory,gpus,limit,user,queue,priority,annotations\n"
    trace = read("log.csv", header + 'a,1,2,3,500m,1Ki,4,5,ana,ml,-6,"{""k"": ""v""}"')

    requests = {"cpu": 500, "memory": 1024, "nvidia.com/gpu": 4}
    assert trace.jobs == [Job("a", 1, 2, 3, requests, 5, "ana", "ml", -6, {"k": "v"}, line=2)]


def upside_down(text):
    header, *rows = text.splitlines(keepends=True)
    return "".join([header, *reversed(rows)])


@pytest.mark.parametrize(("name", "clean"), [("log.csv", CSV), ("log.swf", SWF)])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
        lambda text: text.replace(",", ";").replace(" -1", ";-1"),
        lambda text: text.replace(",", "\t").replace(" ", "\t"),
        lambda text: text.replace(",", " , ").replace(" -1", ", -1"),
        lambda text: text.replace("id,submit", "ID,Submit").replace("MaxProcs", "MAXPROCS"),
        upside_down,
    ],
)
def test_a_trace_as_people_save_it_reads_as_a_clean_one(read, name, clean, save):
    def essence(trace):
        return [replace(job, line=None) for job in trace.jobs], trace.processors

    assert essence(read(name, save(clean))) == essence(read(name, clean))


def test_a_gzipped_trace_is_read_and_a_cut_one_refused(read):
    packed = gzip.compress(SWF.encode())

    assert read("log.swf.gz", packed) == read("log.swf", SWF)
    with pytest.raises(BadInput, match="ended before"):
        read("log.swf.gz", packed[:-12])


def test_jobs_of_the_same_second_go_by_the_numbers_in_their_ids(read):
    assert [job.id for job in read("log.csv", upside_down(CSV), 2).jobs] == ["job-9", "job-10"]


def test_a_point_marks_decimals_in_a_file_with_semicolons_if_any_number_shows_so(read):
    assert read("log.csv", "sep=;\nid;submit;run\nx;0.5;1.800").jobs[0].run == 1.8


def test_a_title_is_passed_over_and_a_column_that_is_not_read_gets_a_warning(read):
    trace = read("log.csv", "Jobs of March, all\n\nid,model,submit,run,remarks\na,H100,1,2,slow\n")

    assert trace.jobs == [Job("a", 1, 2, line=4)]
    assert trace.warnings[0].startswith("line 3: the column(s) 'model', 'remarks' are not read")


def test_a_row_of_sums_is_no_job(read):
    assert read("log.csv", CSV + "Total,5,100.5,3,9\n").jobs == read("log.csv", CSV).jobs


def test_partial_runs_of_an_swf_job_count_once(read):
    def parts(id):
        return swf_row(id, 5, 10, 2, status=2, wait=7) + swf_row(id, -1, 20, 2, status=3)

    trace = read("log.swf", swf_row(1, 5, 31, 2, wait=4) + parts(1) + parts(2))

    assert [(job.id, job.run, job.started) for job in trace.jobs] == [("1", 31, 9), ("2", 30, 12)]
    assert trace.skipped == []


@pytest.mark.parametrize(("name", "clean", "end"), [("a.csv", CSV, "x,1"), ("a.swf", SWF, "3 1")])
def test_a_torn_last_line_is_dropped_with_a_warning(read, name, clean, end):
    trace = read(name, clean + end)

    assert trace.jobs == read(name, clean).jobs
    assert "is the last, is cut short" in trace.warnings[0]


def test_swf_rows_that_cannot_run_are_named(read):
    trace = read("log.swf", SWF + swf_row(3, 6, -1, 1) + swf_row(4, 7, 10))

    assert trace.skipped == [
        Skipped("3", 4, "it has no run time"),
        Skipped("4", 5, "it has no processors"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "\nid,submit,run,gpu\n", "line 2: unknown column .gpu.; did you mean gpus"),
        ("a.csv", "id,run\n", "line 1: the header lacks submit"),
        ("a.csv", "id,submit,run,Run\n", "line 1: the column run is there twice"),
        ("a.csv", CSV + "\nx,-5,1\n", "line 6: submit is -5, and a time must not be negative"),
        ("a.csv", CSV + "x,1,nan\n", "line 5: run is .nan., and must be a plain number"),
        ("a.csv", CSV + "x,1,1e999\n", "line 5: run .* the most is"),
        ("a.csv", CSV + "x,1\n", "line 5: the job has no run"),
        ("a.csv", CSV + "x,1,1,0\n", "line 5: members is 0"),
        ("a.csv", CSV + "x,1,1,1,0.5\n", "line 5: gpus .* whole number"),
        ("a.csv", CSV + "x,1,1,1,1,1\n", "line 5: .1. is in no column"),
        ("a.csv", CSV + "late,1,1\n", "line 5: the id .late. is on line 4 too"),
        ("a.csv", "id,submit,run,annotations\nx,1,1,[]", "line 2: annotations .* JSON object"),
        ("a.csv", "id,submit,run,memory\nx,1,1,4GB", "line 2: memory: '4GB' is not a quantity"),
        ("a.csv", CSV.encode("utf-16"), "save it as UTF-8"),
        ("a.csv", "id;submit;run\nx;1;1.800", "line 2: run is 1.800, where the point may mark"),
        ("a.csv", "", "it is empty"),
        ("a.swf", SWF + swf_row(3, 1, -7, 1), r"line 4: field 4 \(run time\) is -7"),
        ("a.swf", SWF + "3 1 2\n", "line 4: a job has 18 fields, not 3"),
        ("a.dat", CSV, "ends in .swf, .csv, .log or .json"),
    ],
)
def test_a_faulty_trace_is_refused_with_its_line(read, name, text, message):
    with pytest.raises(BadInput, match=f"{name}: .*{message}"):
        read(name, text)


def test_the_size_limit_counts_what_a_gzipped_trace_unpacks_to(read, monkeypatch):
    monkeypatch.setattr(traces, "MAX_BYTES", 1000)

    with pytest.raises(BadInput, match="over the limit"):
        read("log.csv.gz", gzip.compress((CSV + "\n" * 1000).encode()))
