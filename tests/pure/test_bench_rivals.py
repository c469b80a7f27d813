"""What keeps the race fair to YuniKorn and Volcano, whose programs the suite does not have."""

import pytest
from typer.testing import CliRunner

from bench import throughput
from bench.__main__ import app
from bench.race import Contender, Run
from bench.rivals import Rivals, for_volcano, pod_groups
from bench.workloads import Name, Sizes, build
from reconciler.sandbox.objects import annotations_of, name_of


async def test_yunikorn_is_rated_at_the_best_of_its_rate_limits_for_each_workload(monkeypatch):
    rates = {Name.PLAIN: {100: 90, 300: 250, 1000: 400}, Name.GANGS: {100: 20, 300: 50, 1000: 30}}

    async def race(name, contender, _sizes, _cap, _check, rivals):
        return Run(name, contender, figures={"pods_per_s": rates[name][rivals.yunikorn_qps]})

    monkeypatch.setattr(throughput, "race", race)
    names = [Name.PLAIN, Name.RACKS, Name.GANGS]

    runs = throughput.measure(names, [Contender.YUNIKORN], Sizes(), 3, 60, False, Rivals())

    rated = [(run.workload, run.figures["pods_per_s"]) async for run in runs]
    assert rated == [(Name.PLAIN, 400), (Name.GANGS, 50)]


@pytest.mark.parametrize(("name", "minimums"), [(Name.PLAIN, [1, 1]), (Name.GANGS, [10] * 10)])
def test_volcano_gets_the_same_gangs_as_pod_groups(name, minimums):
    backlog = build(name, Sizes(nodes=2, pods=100)).backlog

    groups, pods = pod_groups(backlog), [*map(for_volcano, backlog)]

    assert [group["spec"]["minMember"] for group in groups] == minimums
    joined = [annotations_of(pod)["scheduling.k8s.io/group-name"] for pod in pods]
    assert joined == [name_of(group) for group in groups for _ in range(100 // len(groups))]
    assert {pod["spec"]["schedulerName"] for pod in pods} == {"volcano"}


@pytest.mark.parametrize(
    "options", [["-c", "yunikorn"], ["-c", "volcano"], ["--volcano", __file__]]
)
def test_a_contender_that_lacks_its_files_is_refused_before_any_run(options, monkeypatch):
    monkeypatch.setattr("bench.__main__.configure_logs", lambda _level: None)

    result = CliRunner().invoke(app, ["throughput", *options])

    assert result.exit_code == 2
    assert "YuniKorn needs" in result.output
