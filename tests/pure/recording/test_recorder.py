"""What the recorder writes, and what a replay makes of it."""

import pytest
from structlog.testing import CapturingLogger

from reconciler.recording.file import BadRecording, open_recording
from reconciler.sandbox.objects import name_of
from reconciler.simulation.jobs import BadInput, RealState
from reconciler.simulation.traces import read_trace
from tests.support import job_controllers as c
from tests.support import operators as op
from tests.support.manifests import (
    GPU,
    executors,
    gang,
    gang_job,
    job,
    manifest,
    node,
    pod,
    pods,
    taint,
    task_group,
)
from tests.support.queues import as_daemon, queue, queues_yaml, submitted_by
from tests.support.recording import bind, compared, replayed

OTHER = {"schedulerName": "default-scheduler"}
RACK = "secret.example/secret-rack"


def jobs_in(recorder):
    return {job.id.removeprefix("default/"): job for job in read_trace(recorder.path).jobs}


def waits_of(recorder):
    return {name: round(j.started - j.submit) for name, j in jobs_in(recorder).items()}


def secret_week(world, recorder, **options):
    """Every name has `secret` in it, and the recorder crashes in the middle."""
    labels = {"secret.example/secret-team": "secret-label"}
    parent = {"yunikorn.apache.org/parentqueue": "root.secret-parent"}
    world.add(manifest("v1", "Namespace", "secret-ns", labels=labels, annotations=parent))
    for number in range(3):
        place = {RACK: f"secret-rack-{number // 2}", "secret.example/memory": 40 * (number + 1)}
        fields = {"labels": place, "taints": [taint("secret-taint", "secret-value")]}
        world.add(node(f"secret-{number}", gpus=8, resources={"secret.io/fpga": 2}, **fields))
    recorder.start(**options)
    common = {
        "namespace": "secret-ns",
        "queue": "root.secret-queue",
        "tolerations": [{"key": "secret-taint", "value": "secret-value"}],
    }
    user = submitted_by("secret-user", "secret-group")
    in_rack = user | {"gang-reconciler/required-topology": RACK}
    first = gang_job("secret-gang", 2, gpus=8, run_seconds=100, annotations=in_rack, **common)
    world.add(first)
    world.advance(3)
    small = {"key": "secret.example/memory", "operator": "Lt", "values": ["50"]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [small]}]}
    apart = {"topologyKey": RACK, "labelSelector": {"matchLabels": labels}}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity = {"nodeAffinity": {required: terms}, "podAntiAffinity": {required: [apart]}}
    picky = pod("secret-picky", gpus=1, run_seconds=50, affinity=affinity, labels=labels, **common)
    picky["spec"]["containers"][0] |= {"env": [{"name": "A", "value": "hunter2"}]}
    picky["spec"]["containers"][0] |= {"command": ["hunter2"], "image": "hunter2"}
    bare = {"app": "secret-app", "resources": {"secret.io/fpga": 1}, "run_seconds": 70, **common}
    world.add(picky, *pods("secret-bare", 2, nodeSelector={RACK: "secret-rack-1"}, **bare))
    world.advance(37)
    recorder.kill()
    world.advance(20)
    recorder.start(**options)
    world.advance(120)
    recorder.stop()


@pytest.mark.parametrize("anonymize", [False, True])
def test_a_recording_replays_as_it_happened_through_a_crash(world, recorder, anonymize):
    world.configure(queues_yaml(queue("secret-queue")))
    secret_week(world, recorder, anonymize=anonymize)

    text, comparison = recorder.path.read_text(), compared(recorder.path)
    assert ("secret" in text, "hunter2" in text) == (not anonymize, False)
    assert [len(each["roles"]) for each in recorder.stories.values()] == [1, 1, 1]
    assert sorted(each["runs"][0]["nodeCount"] for each in recorder.stories.values()) == [1, 1, 2]
    assert (comparison["jobs"], comparison["refused"], len(comparison["queues"])) == (4, [], 1)
    assert comparison["real"]["longestWait"] == 97
    assert comparison["replayed"] == pytest.approx(comparison["real"], abs=1)
    assert "missed up to 30s" in comparison["unknowns"][-1]


def test_a_gang_that_another_scheduler_binds_in_parts_starts_with_its_last_member(world, recorder):
    world.add_nodes(2, gpus=8)
    world.add(op.pod_group(op.VOLCANO, "g", minMember=2, queue="research"))
    recorder.start()
    world.add(*pods("whole", 2, gpus=4, **OTHER, **op.in_volcano("g")))
    world.add(gang_job("stuck", 2, gpus=8, **OTHER))
    world.advance(10)
    bind(world, "whole-0", "node-0")
    bind(world, "stuck-0", "node-1")
    world.advance(50)
    bind(world, "whole-1", "node-0")
    world.advance(100)
    world.delete("whole-0", "whole-1", op.pod_group(op.VOLCANO, "g"))
    world.advance(10)
    recorder.stop()

    whole, stuck = jobs_in(recorder)["g.volcano"], jobs_in(recorder)["stuck"]
    assert (whole.members, whole.queue, whole.started - whole.submit) == (2, "research", 60)
    assert whole.run == 100
    assert (stuck.members, stuck.started, stuck.real_state) == (2, None, RealState.WAITING)


def test_executors_that_are_bound_as_they_are_made_do_not_delay_a_gangs_start(world, recorder):
    world.add_nodes(1)
    recorder.start()
    workers = executors(2, after_seconds=30, app="spark", annotations=gang(member_of="workers"))
    groups = gang(task_group("driver", 1), task_group("workers", 2))
    world.add(pod("driver", app="spark", annotations=groups | workers))
    world.advance(60)
    recorder.stop()

    assert (waits_of(recorder), jobs_in(recorder)["spark"].members) == ({"spark": 0}, 3)


def test_kueues_wait_is_a_schedulers_and_an_owners_suspension_or_gate_is_not(world, recorder):
    world.add_nodes(1)
    recorder.start()
    for name, labels in (("queued", {"kueue.x-k8s.io/queue-name": "team-a"}), ("paused", None)):
        spec = job(name, 1, run_seconds=20)["spec"] | {"suspend": True}
        c.Job(world, manifest("batch/v1", "Job", name, labels=labels, spec=spec))
    for name, gate in (("admitted", "kueue.x-k8s.io/admission"), ("gated", "example.com/data")):
        world.add(pod(name, run_seconds=20, schedulingGates=[{"name": gate}]))
    world.advance(60)
    for name in ("queued", "paused"):
        world.patch(job(name, 1), {"spec": {"suspend": False}})
    for name in ("admitted", "gated"):
        world.patch(name, {"spec": {"schedulingGates": None}})
    world.advance(60)
    recorder.stop()

    assert waits_of(recorder) == {"queued": 60, "admitted": 60, "gated": 60, "paused": 0}
    waits = {each.job.id: round(each.wait) for each in replayed(recorder.path).results}
    assert [waits[f"default/{name}"] for name in ("queued", "admitted", "gated")] == [0, 0, 60]
    first = next(each for each in recorder.lines if each.get("name") == "queued")
    assert first["queue"] == "team-a"


def test_nodes_come_and_go_in_the_replay_with_what_their_daemons_leave(world, recorder):
    world.add(node("old", cpu=8), as_daemon(pod("agent", cpu=2, node="old", **OTHER), "old"))
    world.advance(100)
    recorder.start()
    world.add(pod("large", cpu=7, run_seconds=50))
    world.advance(100)
    world.add(node("new", cpu=8))
    world.advance(100)
    recorder.kill()
    world.delete(node("new"))
    recorder.start()
    world.add(pod("late", cpu=7, **OTHER))
    world.advance(20)
    bind(world, "late", "old")
    world.delete("late")
    world.advance(10)
    recorder.stop()

    recording, results = read_trace(recorder.path).recording, replayed(recorder.path).results
    assert "agent" not in recorder.stories
    assert {name_of(n): n["status"]["allocatable"]["cpu"] for n in recording.nodes} == {"old": "6"}
    changes = [(each.name, bool(each.node)) for each in recording.node_changes]
    assert changes == [("new", True), ("new", False)]
    assert (round(results[0].wait), results[0].nodes) == (100, ("new",))
    assert [each["id"] for each in compared(recorder.path)["refused"]] == ["default/late"]


def test_work_at_either_end_of_a_recording_is_replayed_and_counted_apart(world, recorder):
    world.add_nodes(3, gpus=8)
    world.add(pod("over", run_seconds=5), pod("old", gpus=4, node="node-2", **OTHER))
    world.advance(1000)
    recorder.start()
    world.add(pod("open", gpus=8, **OTHER), pod("withdrawn", gpus=1, **OTHER))
    world.advance(100)
    bind(world, "open", "node-0")
    world.delete("withdrawn")
    world.add(gang_job("waiting", 3, gpus=8, **OTHER))
    world.advance(100)
    recorder.stop()

    result, comparison = replayed(recorder.path), compared(recorder.path)
    old, still_open = result.results
    assert (old.nodes, old.job.was_running) == (("node-2",), True)
    assert (round(still_open.wait), round(still_open.end - still_open.start)) == (0, 202)
    assert (comparison["jobs"], comparison["real"]["meanWait"]) == (1, 100)
    assert (comparison["alreadyRunning"], comparison["unfinished"]) == (1, 2)
    assert (comparison["neverRan"], comparison["refused"]) == ({"jobs": 2, "started": 1}, [])


def test_a_job_that_ran_is_named_if_the_config_would_refuse_or_stop_it(world, recorder):
    world.add_nodes(2, gpus=8)
    recorder.start()
    for name, gpus in (("nowhere", 1), ("small", 8), ("brief", 1)):
        world.add(job(name, 1, gpus=gpus, queue=f"root.{name}", run_seconds=300, **OTHER))
        bind(world, f"{name}-0", "node-0" if gpus == 8 else "node-1")
    world.advance(310)
    recorder.stop()

    brief = queue("brief", properties={"time-limit.default": "1m"})
    comparison = compared(recorder.path, queues_yaml(queue("small", max={GPU: 4}), brief))
    refused = {each["id"]: each["reason"] for each in comparison["refused"]}
    assert refused.keys() == {"default/nowhere", "default/small"}
    assert "root.nowhere is not configured" in refused["default/nowhere"]
    assert [each["id"] for each in comparison["cutShort"]] == ["default/brief"]


def test_nothing_is_kept_of_jobs_that_have_gone(world, recorder):
    world.add_nodes(1)
    recorder.start()
    group = op.pod_group(op.VOLCANO, "g", minMember=2)
    world.add(group, pod("lone"), *pods("member", 2, **op.in_volcano("g")))
    world.advance(20)
    jobs = recorder.recorder.jobs
    assert (len(jobs), len(jobs._rows), len(jobs._terms)) == (2, 2, 1)

    world.delete(group, "lone", "member-0", "member-1")
    world.advance(20)

    assert (len(jobs), jobs._rows, jobs._terms) == (0, {}, {})
    assert {each["outcome"] for each in recorder.stories.values()} == {"Cancelled"}


def test_a_bug_with_one_job_costs_only_its_record(world, recorder, monkeypatch):
    monkeypatch.setattr("reconciler.recording.jobs.with_assembly", None)
    monkeypatch.setattr("reconciler.recording.jobs.log", log := CapturingLogger())
    recorder.start()
    world.add(gang_job("gang", 2), pod("lone"))
    world.advance(20)

    assert list(recorder.stories) == ["lone"]
    assert [each.kwargs["job"] for each in log.calls] == ["default/gang"]


def test_a_torn_last_line_is_dropped_and_any_other_bad_one_named(world, recorder):
    world.add_nodes(1)
    recorder.start()
    world.add(pod("a", run_seconds=1))
    world.advance(20)
    recorder.stop()
    whole, last = recorder.path.read_text(), len(recorder.lines) + 1
    recorder.path.write_text(whole + '{"namespace":"def')

    trace = read_trace(recorder.path)
    assert (len(trace.jobs), trace.warnings[0].split(",")[0]) == (1, f"line {last} is the last")
    recorder.start()
    recorder.stop()
    assert (read_trace(recorder.path).warnings, len(jobs_in(recorder))) == ([], 1)

    for bad, cause in (('{"namespace":"def\n', "delete that"), ('{"event":"node"}\n', "missing")):
        recorder.path.write_text(whole + bad + whole.splitlines()[0])
        with pytest.raises(BadInput, match=f"line {last}: .*{cause}"):
            read_trace(recorder.path)


@pytest.mark.parametrize(
    ("first", "again", "message"),
    [
        ({}, {"anonymize": True}, "begun without --anonymize"),
        ({"anonymize": True}, {}, "begun with --anonymize"),
        ({}, {"cluster": "other"}, "another cluster"),
        ({"anonymize": True}, {"anonymize": True}, "week.jsonl.key is missing"),
    ],
)
def test_a_recording_goes_on_only_as_it_began(recorder, first, again, message):
    recorder.start(**first)
    with pytest.raises(BadRecording, match="another recorder"), open_recording(recorder.path):
        pass
    recorder.stop()
    recorder.path.with_suffix(".jsonl.key").unlink(missing_ok=True)
    before = recorder.path.read_bytes()

    with pytest.raises(BadRecording, match=message):
        recorder.start(**again)
    assert recorder.path.read_bytes() == before


def test_another_file_is_left_alone(recorder):
    recorder.path.write_text("my notes")

    with pytest.raises(BadRecording, match="is no recording"):
        recorder.start()
    assert recorder.path.read_text() == "my notes"
