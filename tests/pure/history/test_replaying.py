"""Jobs' records, replayed under the config that made them, start as they really did."""

import json
import random

import pytest
from typer.testing import CliRunner

from reconciler.cli import app
from reconciler.kube.kinds import NODES
from reconciler.simulation.jobs import BadInput
from reconciler.simulation.replay import replay
from reconciler.simulation.traces import read_trace
from tests.support import job_controllers as c
from tests.support.manifests import GPU, executors, gang, pod, taint, task_group
from tests.support.queues import queue, queues_yaml, submitted_by
from tests.support.stories import stored_stories

MODEL = "nvidia.com/gpu.product"
HOLD = "gang-reconciler/hold"
QUEUES = queues_yaml(
    queue("ml", submitacl=" ml"),
    queue("web", submitacl=" web", max={GPU: 8}),
    queue("prod", submitacl=" ops", guaranteed={GPU: 16}),
    root={"submitacl": "", "properties": {"preemption.delay": "5s"}},
)


@pytest.fixture
def cluster(world):
    world.configure(QUEUES)
    world.add_nodes(2, cpu=32, gpus=8, labels={MODEL: "H100"})
    world.add_nodes(1, cpu=32, gpus=8, labels={MODEL: "A100"}, taints=[taint("old")])
    world.advance(3600)


def of(group, **fields):
    marks = submitted_by(f"{group}-user", group) | fields.pop("marks", {})
    return {"queue": {"ops": "prod"}.get(group, group), "annotations": marks, **fields}


def submit_gang(world, name, size, group, **fields):
    fields = of(group, marks=c.GANG, **fields)
    return c.Job.of(world, name, size, marks=fields.pop("annotations"), **fields)


def lateness(world, path, text):
    """Return by how much each job of the replay starts later than it really did."""
    path.write_text(text)
    trace = read_trace(path)
    replayed = replay(trace.jobs, world.all(NODES), QUEUES)
    assert (replayed.skipped, replayed.faults) == ([], {})
    assert [each.why_not for each in replayed.results if each.start is None] == []
    return {each.job.id: round(each.start - each.job.started) for each in replayed.results}


def test_a_night_of_every_kind_of_work_is_reproduced(world, cluster, tmp_path):
    on_a100 = {
        "nodeSelector": {MODEL: "A100"},
        "tolerations": [{"key": "old", "operator": "Exists"}],
    }
    submit_gang(world, "train", 2, "ml", gpus=8, run_seconds=300, stop_seconds=8)
    world.advance(10)
    world.add(pod("h100", **of("ml", gpus=4, nodeSelector={MODEL: "H100"}, run_seconds=100)))
    world.add(pod("a100", **of("web", gpus=4, run_seconds=200, **on_a100)))
    world.advance(10)
    sweep = of("web", gpus=2, run_seconds=45, **on_a100)
    c.Job.of(world, "sweep", 3, spec={"completions": 5}, marks=sweep.pop("annotations"), **sweep)
    world.add(pod("held", **of("ml", run_seconds=20, marks={HOLD: "true"})))
    world.advance(80)
    world.add(pod("urgent", **of("ops", gpus=8, run_seconds=100, namespace="prod")))
    world.patch("held", {"metadata": {"annotations": {HOLD: None}}})
    world.advance(50)
    groups = task_group("driver", 1), task_group("workers", 2, gpus=8)
    workers = of("ml", app="spark", gpus=8, run_seconds=60, marks=gang(member_of="workers"))
    marks = gang(*groups) | executors(2, **workers)
    world.add(pod("driver", **of("ml", app="spark", run_seconds=60, marks=marks)))
    world.advance(20)
    world.add(pod("first", **of("ml", gpus=8, run_seconds=40, priority=5)))
    world.advance(1000)
    world.add(pod("endless", **of("ml", gpus=8)))
    world.advance(130)

    stories = stored_stories(world)
    assert [each["name"] for each in stories if "requeues" in each] == ["train"]
    late = lateness(world, tmp_path / "night.json", json.dumps({"items": stories}, indent=2))
    assert len(late) == 13
    assert late == pytest.approx(dict.fromkeys(late, 0), abs=1)


@pytest.mark.parametrize("seed", range(3))
def test_the_log_of_a_busy_hour_is_reproduced(world, cluster, logged, tmp_path, seed):
    """A trace cannot order the events of one second, so each job comes at another part of 31."""
    rng = random.Random(seed)
    for number in range(25):
        fields = {"run_seconds": 31 * rng.randint(1, 14), "priority": rng.choice([0, 0, 0, 1])}
        if rng.random() < 0.5:
            fields["activeDeadlineSeconds"] = 2 * fields["run_seconds"]
        if rng.random() < 0.4:
            submit_gang(world, f"job-{number}", rng.randint(2, 4), "ml", gpus=4, **fields)
        else:
            group, gpus = rng.choice(["ml", "web"]), rng.choice([1, 2, 8])
            world.add(pod(f"job-{number}", **of(group, gpus=gpus, **fields)))
        world.advance(31 * rng.randint(0, 2) + 1)
    world.until(lambda: len(logged()) == 25, within=20_000)

    assert sum("waited" in each["runs"][0] for each in logged()) > 10
    lines = (json.dumps(each | {"event": "job finished"}) for each in logged())
    late = lateness(world, tmp_path / "hour.log", "\n".join(lines))
    assert late == pytest.approx(dict.fromkeys(late, 0), abs=1)


def test_what_jq_makes_of_it_is_read_and_a_replay_in_which_nothing_runs_fails(
    world, cluster, tmp_path
):
    world.add(*(pod(name, **of("ml", run_seconds=5)) for name in "ab"))
    world.advance(30)
    stories, path = stored_stories(world), tmp_path / "jobs.json"
    forms = [json.dumps(stories), json.dumps({"accelerators": [], "items": stories})]
    forms += ["\n".join(json.dumps(each, indent=i) for each in stories) for i in (None, 2)]
    forms += [each.replace('"members": 1,', '"members": 1.0,') for each in forms]
    for text in forms:
        path.write_text(f"\ufeff\n{text}\n", newline="\r\n")
        assert [job.id for job in read_trace(path).jobs] == ["default/a", "default/b"]

    (tmp_path / "other.yaml").write_text(queues_yaml(queue("other")))
    ran = CliRunner().invoke(app, ["simulate", str(path), "--queues", str(tmp_path / "other.yaml")])
    assert (ran.exit_code, "no job started" in ran.stderr) == (1, True)

    stories[1]["roles"][0]["placement"] = {"tolerations": 3}
    whole = '{"items": [\n' + ",\n".join(map(json.dumps, stories)) + "\n]}"
    for text, cause in ((whole, r"line 3: roles\[0\].placement"), (whole[:-9], "not whole JSON")):
        path.write_text(text)
        with pytest.raises(BadInput, match=cause):
            read_trace(path)
