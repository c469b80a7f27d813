"""`simulate` with nodes that an autoscaler buys."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from reconciler.cli import app

EXAMPLE = Path(__file__).parents[3] / "examples/traces/node-groups.yaml"
GROUP = "{name: gpu, allocatable: {cpu: 8}, max: 4%s}"


def simulate(folder, groups, *more):
    trace = folder / "trace.csv"
    trace.write_text("id,submit,run,members,gpus\ntrain,0,3600,4,8\n")
    return CliRunner().invoke(app, ["simulate", str(trace), "--node-groups", str(groups), *more])


def test_nodes_are_paid_for_from_their_order_to_their_removal(tmp_path):
    summary = json.loads(simulate(tmp_path, EXAMPLE, "-o", "json").stdout)
    idle = 4 * (300 + 600) / 3600
    expected = {"nodesBought": 4, "nodeHours": 4 + idle, "idleNodeHours": idle, "cost": 150}
    assert summary["nodeGroups"]["gpu"] == pytest.approx(expected, rel=0.02)
    assert 300 <= summary["meanWait"] <= 311

    shown = simulate(tmp_path, EXAMPLE, "--report", str(tmp_path / "report.html"))
    assert "Node group gpu bought 4 node(s) for 5.0 node-hours" in shown.stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it needs a list"),
        ("nodeGroups: [", "line 1"),
        (f"nodeGroups: [{GROUP % ', prise: 3'}]", "nodeGroups.0.prise"),
        (f"nodeGroups: [{GROUP % ', price: -1'}]", "nodeGroups.0.price"),
        (f"nodeGroups: [{GROUP.replace('8', 'many') % ''}]", "nodeGroups.0.allocatable"),
        (f"nodeGroups: [{GROUP % ''}, {GROUP % ''}]", "two node groups named gpu"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "groups.yaml").write_text(text)
    result = simulate(tmp_path, tmp_path / "groups.yaml")
    assert result.exit_code == 1
    assert cause in " ".join(result.stderr.split())


def test_the_cluster_is_as_large_as_what_was_bought_and_not_as_its_max(tmp_path):
    summary = json.loads(simulate(tmp_path, EXAMPLE, "-o", "json").stdout)
    assert (summary["nodes"], summary["utilisation"]) == (4, pytest.approx(1, abs=0.01))
