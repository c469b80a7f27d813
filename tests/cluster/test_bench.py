"""Each benchmark at a tiny size. Counts are asserted, and times never."""

import json

import pytest

from bench import autoscaling, failover, offline, throughput
from bench.decisions import decide
from bench.plot import plot_rates
from bench.race import Contender, Run, race
from bench.workloads import Name, Sizes, build
from reconciler.sandbox.nodes import GPU
from reconciler.simulation.jobs import Job

TINY = Sizes(nodes=20, pods=40, arrivals=10, blockers=20)


async def tiny_race(name, contender):
    return await race(name, contender, TINY, cap=60, check=True)


async def test_gangs_cost_one_try_each_and_one_write_for_each_pod():
    run = await tiny_race(Name.GANGS, Contender.OURS)

    assert (run.bound, run.capped, run.violations) == (40, False, [])
    assert run.figures["tries"] == 4
    assert run.figures["pod_writes"] == (40 + 1) / 40  # a new leader writes once to catch up
    assert run.figures["events_dropped"] == 0


@pytest.mark.usefixtures("needs_devices")
async def test_every_device_is_allocated_with_two_writes_to_its_claim():
    run = await tiny_race(Name.DEVICES, Contender.OURS)

    assert (run.bound, run.capped, run.violations) == (16, False, [])
    assert run.figures["claim_writes"] == 2


async def test_the_limit_writes_nothing_but_binds():
    run = await tiny_race(Name.PLAIN, Contender.LIMIT)

    assert (run.bound, run.figures["pod_writes"], run.figures["event_writes"]) == (40, 1, 0)


async def test_a_successor_binds_after_each_signal(tmp_path):
    result = await failover.measure(nodes=20, pods=40, repeats=1, lease_seconds=4)

    assert result.violations == []
    assert "| SIGKILL | 1 |" in failover.report(result, tmp_path / "failover.json")


def test_each_pod_or_gang_is_tried_once_and_the_full_cache_keeps_every_pod(tmp_path):
    scope = offline.Scope(
        nodes=50, pods=100, members=20, ceiling_pods=600, idle_seconds=0, repeats=1
    )

    result = offline.measure([part for part in offline.Part if part != "idle"], scope)

    assert {name: run.tries for name, (run,) in result.decisions.items()} == {
        "plain": 100,
        "spread": 100,
        "tolerations": 100,
        "gangs": 10,
        "one large gang": 1,
        "one large gang in three levels": 1,
        "base": 100,
        "ten times the pods (1,000)": 1000,
        "ten times the apps (100)": 100,
        "ten times the queues (10)": 100,
    }
    assert result.decisions["plain"][0].pod_bytes == pytest.approx(5000, rel=0.2)
    assert result.ceiling.pods == 600
    assert result.devices_mib > 0
    assert "Peak MiB with 600 pods" in offline.report(result, 500, tmp_path / "offline.json")


def test_jobs_that_follow_each_other_closely_share_their_nodes_boot_and_removal():
    jobs = [Job(str(at), at, 3600, 2, {GPU: 8}) for at in (0, 4200, 86_400)]

    least, ours = autoscaling.ideal(jobs), autoscaling.costs_of(jobs, "auto")

    assert (least.bought, ours.bought, ours.never_started) == (4, 4, 0)
    assert least.idle_hours == pytest.approx((4 * 900 + 2 * 600) / 3600)
    assert ours.idle_hours == pytest.approx((4 * 900 + 2 * 300) / 3600, rel=0.02)


def test_each_gang_that_requires_a_rack_is_tried_once():
    assert decide(build(Name.RACKS, Sizes(nodes=200))).tries == 30


def test_a_ratio_is_the_median_of_the_rounds_and_a_miss_is_shown(tmp_path):
    rates = {
        Contender.LIMIT: [200, 500, 300],
        Contender.KUBE: [100],
        Contender.OURS: [100, 350, 900],
    }
    runs = [
        Run(Name.PLAIN, contender, figures={"pods_per_s": rate})
        for contender, each in rates.items()
        for rate in each
    ]

    markdown = throughput.report(runs, tmp_path / "throughput.json")

    targets = json.loads((tmp_path / "throughput.json").read_text())["targets"]
    assert [(each["measured"], each["met"]) for each in targets] == [(0.7, False), (3.5, True)]
    assert "350 (100 to 900)" in markdown
    plot_rates(runs, tmp_path / "rates.svg")
    assert ">350</text>" in (tmp_path / "rates.svg").read_text()


@pytest.mark.parametrize(("capped", "ratios"), [(False, [1.25]), (True, [])])
def test_gpus_are_compared_only_with_a_rival_that_ran_to_its_end(tmp_path, capped, ratios):
    runs = [
        Run(Name.MODELS, Contender.KUBE, capped=capped, figures={"gpus": 80}),
        Run(Name.MODELS, Contender.OURS, figures={"gpus": 100}),
    ]

    throughput.report(runs, tmp_path / "throughput.json")

    targets = json.loads((tmp_path / "throughput.json").read_text())["targets"]
    assert [each["measured"] for each in targets] == ratios
