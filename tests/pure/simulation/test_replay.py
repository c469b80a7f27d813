import gc
import io
from collections import Counter

from reconciler.controllers.intake import IntakeController
from reconciler.simulation.jobs import Job, pods_of
from reconciler.simulation.nodes import PROCESSOR, equal_nodes
from reconciler.simulation.replay import JobResult, Replayed, replay
from reconciler.simulation.report import render
from reconciler.simulation.summary import summarise, write_rows
from tests.support.manifests import POLICY, node, taint

TEAMS = """
partitions:
  - name: default
    placementrules: [{name: provided}]
    queues:
      - name: root
        submitacl: "*"
        queues:
          - {name: owner, resources: {guaranteed: {vcore: 2}}}
          - {name: guest}
          - {name: tiny, resources: {max: {vcore: 500m}}}
"""


def run(jobs, nodes=4, queues=None, **options):
    replayed = replay(jobs, equal_nodes(nodes, PROCESSOR), queues, **options)
    assert not replayed.faults
    return replayed


def times(replayed):
    return {each.job.id: (each.start, each.end) for each in replayed.results}


def test_a_gang_starts_in_the_instant_in_which_its_last_node_comes_free():
    replayed = run([Job("first", 1000, 100, 2), Job("wide", 1010, 50, 4)])

    assert times(replayed) == {"first": (1000, 1100), "wide": (1100, 1150)}
    assert sorted(replayed.results[1].nodes) == ["node-0", "node-1", "node-2", "node-3"]


def test_the_summary_has_the_figures_that_the_manual_defines():
    jobs = [Job("wide", 0, 100, 8, queue="a"), Job("brief", 20, 4, queue="b")]

    summary = summarise(run(jobs, nodes=8))

    assert summary["utilisation"] == round((800 + 4) / (8 * 104), 4)
    assert summary["meanBoundedSlowdown"] == (1 + 84 / 10) / 2
    assert (summary["meanWait"], summary["longestWait"]) == (40, 80)
    assert summary["largeJobsMeanWait"] == 0
    waits = {queue: each["meanWait"] for queue, each in summary["queues"].items()}
    assert waits == {"root.a": 0, "root.b": 80}


def test_a_job_ends_at_its_limit_even_if_the_scheduler_is_not_told_of_it():
    job = Job("long", 0, 500, limit=60)

    assert times(run([job])) == times(run([job], limits=False)) == {"long": (0, 60)}
    assert pods_of(job, "a")[0]["spec"]["activeDeadlineSeconds"] == 60
    assert "activeDeadlineSeconds" not in pods_of(job, "a", limits=False)[0]["spec"]


def test_a_gang_that_starts_in_part_is_counted_and_runs_from_its_last_member():
    soft = {POLICY: "gangSchedulingStyle=Soft placeholderTimeoutInSeconds=10"}

    replayed = run([Job("first", 0, 1000, 2), Job("soft", 1, 50, 4, annotations=soft)])

    assert times(replayed)["soft"] == (1000, 1050)
    assert summarise(replayed)["gangsStartedInPart"] == 1


def test_a_preempted_job_comes_again_whole_and_runs_its_full_time():
    jobs = [
        Job("guest", 0, 1000, 4, queue="guest"),
        Job("owner", 100, 200, 2, queue="owner"),
    ]

    guest, owner = run(jobs, queues=TEAMS).results

    assert owner.start < 200
    assert guest.preempted == ((0, owner.start),)
    assert (guest.start, guest.end) == (owner.end, round(owner.end + 1000, 3))


def test_jobs_that_can_never_start_are_named_and_the_replay_ends():
    jobs = [
        Job("huge", 0, 10, 5, queue="guest", line=2),
        Job("homeless", 0, 10, queue="nowhere"),
        Job("over", 0, 10, queue="tiny"),
        Job("fine", 0, 10, queue="guest"),
    ]

    summary = summarise(run(jobs, queues=TEAMS))

    [skipped] = summary["skipped"]
    assert (skipped["id"], skipped["line"]) == ("huge", 2)
    assert "room for 4 of its 5" in skipped["reason"]
    reasons = {each["id"]: each["reason"] for each in summary["neverStarted"]}
    assert reasons.keys() == {"homeless", "over"}
    assert "nowhere" in reasons["homeless"]
    assert "root.tiny" in reasons["over"]


def test_gpu_jobs_tolerate_the_gpu_taint_and_no_job_any_other():
    nodes = [
        node("gpu", gpus=8, taints=[taint("nvidia.com/gpu", "present")]),
        node("cordoned", gpus=8, unschedulable=True),
    ]

    replayed = replay([Job("gang", 0, 1, 2, {"nvidia.com/gpu": 4}), Job("plain", 0, 1)], nodes)

    assert [each.nodes for each in replayed.results] == [("gpu", "gpu")]
    assert [each.id for each in replayed.skipped] == ["plain"]


def test_a_fault_of_the_engine_is_reported_and_not_logged(monkeypatch, capfd):
    monkeypatch.setattr(IntakeController, "reconcile", lambda *_: 1 / 0)

    replayed = replay([Job("a", 0, 1)], equal_nodes(1, PROCESSOR))

    assert "ZeroDivisionError" in next(iter(replayed.faults))
    assert capfd.readouterr() == ("", "")


def kinds_alive():
    """Manifests, and instances of our classes. The model's are in bounded caches, and left out."""
    gc.collect()
    for each in gc.get_objects():
        module = str(type(each).__module__)
        if type(each) is dict and isinstance(each.get("kind"), str):
            yield each["kind"]
        elif module.startswith("reconciler.") and not module.startswith("reconciler.model."):
            yield type(each)


def test_nothing_is_kept_of_a_finished_job_but_its_result():
    alive = {}

    def count(done, total):
        if done in (20, 120):
            alive[done] = Counter(kinds_alive())

    run([Job(str(n), 100_000 * n, 10, 2, limit=20) for n in range(121)], progress=count)

    assert alive[20]["Node"] >= 4
    assert {kind: n for kind, n in (alive[120] - alive[20]).items() if n >= 100} == {}


def test_ids_stay_text_in_the_rows_and_in_the_report():
    replayed, rows = run([Job("=1+1<script>", 0, 1.5)], nodes=1), io.StringIO()

    write_rows(replayed.results, rows)
    page = render("<b>", replayed, summarise(replayed))

    assert rows.getvalue().splitlines()[1].startswith("'=1+1<script>,0,0,1.5,")
    assert "=1+1&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<b>" not in page


def test_the_report_of_many_jobs_in_many_queues_is_small():
    results = [
        JobResult(Job(str(n), n, 50, 1 + n % 9), f"root.q{n % 500}", n + n % 7, n + 60)
        for n in range(10_000)
    ]
    replayed = Replayed(results, [], 1000, {"cpu": 1_000_000}, Counter())

    assert len(render("many", replayed, summarise(replayed))) < 100_000


def test_the_estimate_is_the_start_that_was_expected_at_submission():
    replayed = run([Job("first", 0, 400, 4, limit=1000), Job("next", 10, 50, 4, limit=100)])

    summary = summarise(replayed)
    assert [(each.estimate, each.start) for each in replayed.results] == [(0, 0), (1000, 400)]
    assert (summary["estimates"], summary["meanEstimateError"]) == (1, 600)
    assert (summary["promises"], summary["brokenPromises"]) == (1, 0)


def test_with_no_limit_and_no_history_an_estimate_rests_on_ten_minutes():
    replayed = run([Job("first", 0, 400, 4, limit=1000), Job("next", 10, 50, 4)], limits=False)

    summary = summarise(replayed)
    assert replayed.results[1].estimate == 600
    assert (summary["jobsThatWaited"], summary["estimates"], summary["promises"]) == (1, 1, 0)


def test_a_promise_that_a_higher_priority_overrides_is_counted():
    jobs = [Job("first", 0, 1000, 4, limit=1000), Job("next", 10, 50, 4, limit=100)]

    summary = summarise(run([*jobs, Job("urgent", 500, 600, 4, limit=600, priority=9)]))

    assert summary["brokenPromises"] == 1


def test_run_times_are_learned_from_the_jobs_that_have_ended():
    earlier, again = (Job(name, at, 5000, 4, user="ana") for name, at in (("a", 0), ("b", 6000)))
    replayed = run([earlier, again, Job("behind", 6010, 10)])

    assert round(replayed.results[-1].estimate) == 11_000
