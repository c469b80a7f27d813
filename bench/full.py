"""A full cluster with a backlog, on the virtual driver: what an ending or a reload costs in CPU.

Pods end twice a second, and all that the engine does meanwhile counts: timers, conditions and
events too. Each case runs in a process of its own, whose peak memory is then the case's.

A step is what the leader does without yielding. Parsing a config is no step, since the daemon does
it in a thread. Full garbage collections are left out, because they would also walk the simulated
API server's objects. They are rare, but take about 0.6 s with 100,000 sizes waiting.

Windows cost CPU because they keep some capacity idle, so more waiting work is tried at each ending,
and because a reservation is searched for between each two of their edges.
"""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from enum import StrEnum
from multiprocessing import get_context
from pathlib import Path

import orjson

from bench import moves, rules, tenants, workloads
from bench.report import Target, progress, save
from bench.stage import BenchError
from bench.stored import stored
from bench.timed import ENDINGS, SETTLING_SECONDS, Cluster
from bench.usage import peak_mib
from reconciler import garbage
from reconciler.kube.api import Json
from reconciler.kube.kinds import PODS
from reconciler.model.meta import format_time
from reconciler.quiet import without_logs
from tests.support.manifests import GPU, gang, node, pod, task_group
from tests.support.queues import queue, queues_yaml


class Case(StrEnum):
    GANGS = "gangs"
    TEN_TIMES_THE_GANGS = "gangs-x10"
    PREEMPTING = "preempting"
    NO_VICTIMS = "no-victims"
    SIZES = "sizes"
    TEN_TIMES_THE_SIZES = "sizes-x10"
    INTAKE = "intake"
    AT_MAX = "at-max"
    TEAMS = "teams"
    USERS = "users"
    POOLS = "pools"
    TIME_LIMITS = "time-limits"
    RELOAD = "reload"
    LARGE_GANG = "large-gang"
    MIXED = "mixed"
    TEN_TIMES_THE_MIXED = "mixed-x10"
    WINDOWS = "windows"
    NEIGHBOURS = "neighbours"
    NEW_LABEL = "new-label"
    BUDGETS = "budgets"
    SHUNNING_PREEMPTOR = "shunning-preemptor"
    MANY_GROUPS = "many-groups"
    SCALE_UP = "scale-up"
    MOVES = "moves"
    MOVES_FOR_A_RACK = "moves-for-a-rack"


def _gangs(nodes: int, gangs: int, bound: float) -> tuple[Cluster, list[Target]]:
    full = workloads.full(nodes, gangs)
    cluster = Cluster(full.nodes, full.config[0]["data"]["queues.yaml"])
    running = cluster.add(*full.running)
    cluster.add(*full.backlog)
    name = f"{nodes:,} nodes, {gangs:,} gangs: ms an ending"
    return cluster, [Target(name, cluster.per_ending(running), bound)]


def _preempting(scale: float) -> tuple[Cluster, list[Target]]:
    full = workloads.full(_scaled(100, scale), _scaled(500, scale), borrowed=True)
    cluster = Cluster(full.nodes, full.config[0]["data"]["queues.yaml"])
    cluster.add(*full.running, *full.backlog)
    cluster.run(20)
    spent, victims = cluster.run(120), cluster.count("victims")
    return cluster, [Target(f"Preempting {victims} pods: ms a victim", spent / victims, 20)]


def _no_victims(scale: float) -> tuple[Cluster, list[Target]]:
    nodes = workloads.nodes(_scaled(1000, scale))
    protected = queue("other", properties={"preemption.policy": "disabled"})
    cluster = Cluster(nodes, queues_yaml(queue("owed", guaranteed=10**5), protected))
    for each in nodes:
        name = each["metadata"]["name"]
        cluster.add(*(pod(f"{name}-{i}", cpu=16, node=name, queue="other") for i in range(4)))
    cluster.add(
        *(pod(f"size-{i}", cpu=f"{1000 + i}m", queue="owed") for i in range(_scaled(600, scale)))
    )
    cluster.settle()
    idle = cluster.run(600) / 600 / 10
    cluster.add(pod("new", cpu=2, queue="owed"))
    return cluster, [
        Target("No victim allowed: % of a core", idle, 1),
        Target("No victim allowed: ms to a new pod's condition", cluster.run(0), 1000),
    ]


def _filled(queues: str = "") -> tuple[Cluster, list[Json]]:
    cluster = Cluster(
        [node(f"node-{index}", cpu=16, memory="64Gi") for index in range(100)], queues
    )
    pods = (
        pod(f"on-{index}", cpu=2, memory="4Gi", node=f"node-{index % 100}") for index in range(800)
    )
    return cluster, cluster.add(*pods)


def _of_its_own_size(index: int) -> Json:
    return pod(f"size-{index}", cpu=f"{1001 + index % 997}m", memory=f"{1024 + index // 997}Mi")


def _sizes(count: int) -> tuple[Cluster, list[Target]]:
    cluster, running = _filled()
    cluster.add(*map(_of_its_own_size, range(count)))
    return cluster, [Target(f"{count:,} sizes: ms an ending", cluster.per_ending(running), 10)]


def _intake(count: int) -> tuple[Cluster, list[Target]]:
    """The waiting pods are kept in no store, so that the memory is the engine's."""
    cluster, _ = _filled()
    cluster.run(1)
    cluster.send = lambda write, answer: answer(None)
    spent, created = 0.0, {"creationTimestamp": format_time(cluster.now)}
    for index in range(count):
        obj = stored(_of_its_own_size(index), index + 10**6)
        obj["metadata"] |= {"namespace": "default", **created}
        text, began = orjson.dumps(obj), time.process_time()
        cluster.engine.put(PODS, orjson.loads(text), cluster.now)
        spent += time.process_time() - began
    spent += cluster.run(SETTLING_SECONDS) / 1000
    return cluster, [
        Target(f"Taking in {count:,} sizes: s", spent, 30),
        Target(f"Taking in {count:,} sizes: MiB", peak_mib(os.getpid()), 400),
    ]


def _at_max(count: int) -> tuple[Cluster, list[Target]]:
    """The nodes are full, and the max would let a few more run."""
    cluster, running = _filled(queues_yaml(queue("default", max=1700)))
    cluster.add(*(pod(f"same-{index}", cpu=2, memory="4Gi") for index in range(count)))
    return cluster, [
        Target(f"{count:,} under a max: ms an ending", cluster.per_ending(running), 10)
    ]


def _time_limits(nodes: int) -> tuple[Cluster, list[Target]]:
    """The pods that end are those with the soonest limits, whose room is reserved."""
    work = workloads.with_time_limits(nodes, 5 * nodes)
    cluster = Cluster(work.nodes, work.config[0]["data"]["queues.yaml"])
    running = sorted(cluster.add(*work.running), key=lambda p: p["spec"]["activeDeadlineSeconds"])
    cluster.add(*work.backlog)
    name = f"{nodes:,} nodes, {5 * nodes:,} pods with time limits: ms an ending"
    return cluster, [Target(name, cluster.per_ending(running[:ENDINGS]), 20)]


def _reload(count: int) -> tuple[Cluster, list[Target]]:
    def limits(most: int) -> str:
        return queues_yaml(*(queue(f"q{index}", max=most) for index in range(count)))

    cluster = Cluster(workloads.nodes(100), limits(1))
    cluster.add(*(pod(f"q{i}-{n}", queue=f"q{i}") for n in range(2) for i in range(count)))
    cluster.settle()
    cluster.store.patch(cluster.config, {"data": {"queues.yaml": limits(2)}})
    seconds = cluster.run(5) / 1000
    if cluster.count("pods bound") != 2 * count:
        raise BenchError("The reload has not let every pod run.")
    return cluster, [Target(f"Raising the max of {count:,} queues: s", seconds, 1)]


def _large_gang(members: int) -> tuple[Cluster, list[Target]]:
    cluster = Cluster([node(f"node-{i}", cpu=64, gpus=8) for i in range(members // 8 + 1)])
    marks = gang(task_group("workers", members, resources={GPU: 1}))
    cluster.add(
        *(pod(f"member-{i}", app="large", gpus=1, annotations=marks) for i in range(members))
    )
    cluster.run(SETTLING_SECONDS)
    if cluster.count("pods bound") != members:
        raise BenchError("The gang has not started.")
    return cluster, []


def _scaled(count: int, scale: float) -> int:
    return max(round(count * scale), 20)


_CASES: dict[Case, Callable[[float], tuple[Cluster, list[Target]]]] = {
    Case.GANGS: lambda scale: _gangs(_scaled(100, scale), _scaled(500, scale), 10),
    Case.TEN_TIMES_THE_GANGS: lambda scale: _gangs(_scaled(1000, scale), _scaled(5000, scale), 20),
    Case.PREEMPTING: _preempting,
    Case.NO_VICTIMS: _no_victims,
    Case.SIZES: lambda scale: _sizes(_scaled(10_000, scale)),
    Case.TEN_TIMES_THE_SIZES: lambda scale: _sizes(_scaled(100_000, scale)),
    Case.INTAKE: lambda scale: _intake(_scaled(100_000, scale)),
    Case.AT_MAX: lambda scale: _at_max(_scaled(100_000, scale)),
    Case.TEAMS: lambda scale: tenants.teams(_scaled(1000, scale)),
    Case.USERS: lambda scale: tenants.users(_scaled(250, scale)),
    Case.POOLS: lambda scale: tenants.pools(_scaled(100, scale)),
    Case.TIME_LIMITS: lambda scale: _time_limits(_scaled(1000, scale)),
    Case.RELOAD: lambda scale: _reload(_scaled(2000, scale)),
    Case.LARGE_GANG: lambda scale: _large_gang(_scaled(10_000, scale)),
    Case.MIXED: lambda scale: rules.mixed(_scaled(100, scale), 15),
    Case.TEN_TIMES_THE_MIXED: lambda scale: rules.mixed(_scaled(1000, scale), 30),
    Case.WINDOWS: lambda scale: rules.mixed(_scaled(100, scale), 18, windows=200),
    Case.NEIGHBOURS: lambda scale: rules.neighbours(_scaled(1000, scale)),
    Case.NEW_LABEL: lambda scale: rules.new_label(_scaled(1000, scale)),
    Case.BUDGETS: lambda scale: rules.preempting(_scaled(1000, scale), budgets=True),
    Case.SHUNNING_PREEMPTOR: lambda scale: rules.preempting(_scaled(1000, scale), budgets=False),
    Case.MANY_GROUPS: lambda scale: rules.many_groups(_scaled(1000, scale)),
    Case.SCALE_UP: lambda scale: rules.mixed(_scaled(1000, scale), 60, autoscaler=True),
    Case.MOVES: lambda scale: moves.planning(_scaled(1000, scale), in_racks=False),
    Case.MOVES_FOR_A_RACK: lambda scale: moves.planning(_scaled(1000, scale), in_racks=True),
}


_WITH_RULES = list(Case)[list(Case).index(Case.MIXED) :]


def run_case(case: Case, scale: float) -> list[Target]:
    garbage.tune_collector()
    with without_logs():
        cluster, targets = _CASES[case](scale)
    most = 250 if case in _WITH_RULES else 100
    return [*targets, Target(f"{case}: longest step, ms", cluster.longest_ms, most)]


def measure(cases: Sequence[Case], scale: float) -> dict[Case, list[Target]]:
    results = {}
    for case in cases:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            results[case] = pool.submit(run_case, case, scale).result()
        progress("; ".join(f"{each.name} {each.measured:.3g}" for each in results[case]))
    return results


def report(results: dict[Case, list[Target]], path: Path) -> str:
    targets = [each for of_case in results.values() for each in of_case]
    for small, large, most in (
        (Case.GANGS, Case.TEN_TIMES_THE_GANGS, 3),
        (Case.SIZES, Case.TEN_TIMES_THE_SIZES, 3),
        (Case.MIXED, Case.TEN_TIMES_THE_MIXED, 2),
        (Case.MIXED, Case.WINDOWS, 1.2),
    ):
        if small in results and large in results:
            ratio = results[large][0].measured / results[small][0].measured
            more = "With the windows" if large is Case.WINDOWS else f"Ten times the {small}"
            targets.append(Target(f"{more}: times the cost", ratio, most))
    return save(path, [], targets)
