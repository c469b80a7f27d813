"""kubectl's global flags, and a scheduler of another version."""

import pytest
import typer.main

from reconciler.cli import app
from reconciler.model.job_reply import JobReply
from reconciler.web import app as server
from tests.support.manifests import manifest, pod


@pytest.fixture(autouse=True)
def _two_namespaces(world):
    world.add(manifest("v1", "Namespace", "spark"), pod("a"), pod("b", namespace="spark"))
    world.settle()


@pytest.mark.parametrize(
    "typed",
    [
        "-n spark jobs",
        "-nspark jobs",
        "-n=spark jobs",
        "jobs -n=spark -o=table",
        "--namespace=spark jobs",
        "--kubeconfig /dev/null --namespace spark jobs",
        "-n default jobs -n spark",
    ],
)
async def test_a_namespace_is_taken_as_kubectl_takes_it(run, typed):
    assert [row["NAME"] for row in (await run(*typed.split())).rows] == ["b"]


async def test_a_namespace_may_have_a_commands_name(run):
    assert "No jobs found in namespace queues" in (await run("-n", "queues", "jobs")).err


async def test_a_command_about_the_whole_cluster_ignores_the_namespace(run):
    assert await run("-n", "spark", "queues") == await run("queues")


def test_every_command_that_reaches_a_cluster_has_all_the_flags():
    flags = {"-n", "--namespace", "--context", "--kubeconfig", "--as", "--as-group"}
    lacking = {
        name
        for name, command in typer.main.get_command(app).commands.items()
        if not flags <= {spelling for option in command.params for spelling in option.opts}
    }
    assert lacking == {"run", "demo", "simulate", "validate"}


async def test_a_flag_that_would_not_be_heeded_is_refused(run):
    assert (await run("--context", "staging", "run")).code == 2
    assert "leave out --token" in (await run("--as", "ana", "jobs", "--token", "t")).err


async def test_a_command_says_when_it_meets_another_version(run, monkeypatch):
    assert (await run("jobs")).err == ""

    monkeypatch.setattr(server, "VERSION", "9.0.0")
    ran = await run("jobs")
    assert (len(ran.rows), "the scheduler's is 9.0.0" in ran.err) == (1, True)

    monkeypatch.setattr(JobReply, "as_json", lambda *_: {"renamed": True})
    ran = await run("jobs")
    assert (ran.code, "cannot read the answer of that version" in ran.err) == (1, True)
