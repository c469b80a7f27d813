import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from manual.pages.traces import SUMMARY
from reconciler.cli import app as cli
from reconciler.simulation.comparison import FIELDS
from tests.support.commands import reconciler
from tests.support.fabric import RACK, racks
from tests.support.manifests import GPU, node, pod

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("reconciler.garbage.tune_collector", lambda: None)
    Path("trace.csv").write_text("id,submit,run,gpus\na,0,10,2\nb,1,10,2\nc,2,10,3\n")
    return lambda *options: CliRunner().invoke(cli, ["simulate", "trace.csv", *options])


async def test_the_example_runs_and_gives_the_same_whatever_the_hash_seed(tmp_path):
    async def run(seed):
        rows, page = tmp_path / "rows.csv", tmp_path / "page.html"
        ran = await reconciler(
            *("simulate", EXAMPLES / "traces/three-teams.csv", "--jobs", 50, "--nodes", 4),
            *("--queues", EXAMPLES / "queues/yunikorn-configs.yaml"),
            *("--out", rows, "--report", page),
            PYTHONHASHSEED=seed,
        )
        return ran, rows.read_text(), page.read_text()

    ran, rows, page = await run("1")

    assert (ran.err, ran.rows[0]["JOBS"], len(rows.splitlines())) == ("", "50", 51)
    assert await run("2") == (ran, rows, page)


@pytest.mark.parametrize(("name", "dump"), [("n.yaml", yaml.dump), ("n.json", json.dumps)])
def test_nodes_come_from_what_kubectl_prints(simulate, name, dump):
    Path(name).write_text(dump({"kind": "List", "items": [node("gpu-7", gpus=2)]}))

    result = simulate("--nodes", name, "--out", "rows.csv", "-o", "json")

    assert "line 4: job c is skipped: it is larger than the cluster" in result.stderr
    assert json.loads(result.stdout)["meanWait"] == 4.5
    assert Path("rows.csv").read_text().splitlines()[2].startswith("b,1,10,20,")
    assert Path("rows.csv").read_text().endswith(",gpu-7\n")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", ["--out", "trace.csv"], "would be overwritten"),
        ("", ["--report", "absent/page.html"], "cannot write absent/page.html"),
        ("", ["--nodes", "absent"], "absent: No such file"),
        ("", ["--nodes", "0"], "from 1 to 200,000 nodes"),
        ("NAME STATUS\nnode-0 Ready", ["--nodes", "file"], "as `-o yaml` prints them"),
        ("a: [", ["--nodes", "file"], "line 2"),
        (json.dumps(pod("web")), ["--nodes", "file"], "web is a Pod, not a Node"),
        (json.dumps(node("n", cpu="many")), ["--nodes", "file"], "node n: 'many' is not"),
        (json.dumps(node("n")), ["--nodes", "file"], "no job that can run"),
        ("partitions: [{nmae: default}]", ["--queues", "file"], "file: line 1"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_lost(simulate, content, options, message):
    Path("file").write_text(content)

    result = simulate(*options)

    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert Path("trace.csv").read_text().startswith("id,submit,run,gpus")


def test_the_summary_gives_the_spread_by_the_levels_of_the_environment(simulate, monkeypatch):
    monkeypatch.setenv("RECONCILER_TOPOLOGY_LEVELS", RACK)
    Path("nodes.yaml").write_text(yaml.dump_all(racks(a1=2, a2=2, a3=2)))
    Path("trace.csv").write_text("id,submit,run,members,gpus\npair,0,10,2,8\nfour,1,10,4,8\n")

    ran = simulate("--nodes", "nodes.yaml", "--out", "rows.csv", "-o", "json")

    assert json.loads(ran.stdout)["spread"] == {RACK: {"gangs": 2, "inOne": 1, "meanDomains": 1.5}}
    assert Path("rows.csv").read_text().endswith(",a2-0 a2-1 a3-0 a3-1\n")


def test_real_starts_stand_beside_ours_and_a_users_text_stays_text(simulate, monkeypatch):
    monkeypatch.setattr("reconciler.commands.simulate._PROGRESS_SECONDS", 0)
    record = {"namespace": "lab", "user": "ana", "queue": "ml", "outcome": None, "limit": None}
    record |= {"submit": "2027-01-15T08:00:00Z", "start": "2027-01-15T08:05:00Z", "members": 1}
    record |= {"end": "2027-01-15T08:06:00Z"}
    sizes = {"<b>fits": "8", "next": "8", "<script>large": "9"}
    records = [record | {"name": n, "uid": n, "resources": {GPU: s}} for n, s in sizes.items()]
    Path("week.json").write_text(json.dumps(records))

    def run(*options):
        return CliRunner().invoke(cli, ["simulate", "week.json", "--nodes", "1", *options])

    summary, ran = json.loads(run("-o", "json").stdout), run("--report", "page.html")
    comparison, page = summary["comparison"], Path("page.html").read_text()
    assert [comparison[side]["meanWait"] for side in ("real", "replayed")] == [300, 30]
    assert (comparison["sooner"], list(comparison["sizes"])) == (2, ["5 to 8"])
    assert [each["id"] for each in comparison["refused"]] == ["lab/<script>large"]
    assert ("5m -> 30s" in ran.stdout, "2 of 2 jobs replayed" in ran.stderr) == (True, True)
    assert ("&lt;script&gt;large" in page, "<script" in page, "<b>" in page) == (True, False, False)
    for fields, described in ((summary, SUMMARY), (comparison, FIELDS)):
        assert fields.keys() <= set(", ".join(described).split(", "))
