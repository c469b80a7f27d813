"""Moves in a replay."""

import json

import pytest
from typer.testing import CliRunner

from reconciler.cli import app
from reconciler.simulation.jobs import Job
from reconciler.simulation.nodes import GPU_SERVER, equal_nodes
from reconciler.simulation.replay import replay
from tests.pure.moves.helpers import MOVABLE, YES
from tests.support.manifests import GPU
from tests.support.queues import queue, queues_yaml

MOVING = queues_yaml(queue("default", properties={"moves": "enabled"}))


def scattering(annotations):
    """Once `brief` has ended, each of two nodes has a job of one GPU."""
    return [
        Job("first", 0, 10_000, requests={GPU: 1}, user="a", annotations=annotations),
        Job("brief", 1, 50, requests={GPU: 7}, user="b"),
        Job("second", 2, 10_000, requests={GPU: 1}, user="c", annotations=annotations),
        Job("large", 100, 100, requests={GPU: 8}, user="d"),
    ]


@pytest.mark.parametrize(
    ("annotations", "queues", "moves"),
    [(None, None, 0), (YES, None, 1), (None, MOVING, 1), ({MOVABLE: "false"}, MOVING, 0)],
)
def test_a_moved_job_keeps_its_work_but_for_the_cost(annotations, queues, moves):
    replayed = replay(scattering(annotations), equal_nodes(2, GPU_SERVER), queues, move_cost=120)
    first, _, second, large = replayed.results
    assert not replayed.faults
    assert (first.moves + second.moves, first.preempted, second.preempted) == (moves, (), ())
    assert round(large.wait) == (30 if moves else 9900)
    ran = sum(each.end - each.start for each in (first, second))
    assert (round(ran), round(first.wait + second.wait)) == (20_000 + 120 * moves, 0)


def test_the_command_counts_moves_and_refuses_a_cost_that_is_no_duration(tmp_path):
    rows = (
        f"{job.id},{job.submit},{job.run},{job.requests[GPU]},{job.user}"
        for job in scattering(None)
    )
    (trace := tmp_path / "trace.csv").write_text("\n".join(["id,submit,run,gpus,user", *rows]))
    (queues := tmp_path / "queues.yaml").write_text(MOVING)

    def simulate(cost):
        options = "--nodes", "2", "--queues", str(queues), "--move-cost", cost, "-o", "json"
        return CliRunner().invoke(app, ["simulate", str(trace), *options])

    summary = json.loads(simulate("10m").stdout)
    assert (summary["moves"], round(summary["seconds"], -1)) == (1, 10_600)
    refused = simulate("soon")
    assert (refused.exit_code, "--move-cost" in refused.output) == (2, True)
