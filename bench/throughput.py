"""Every workload for every contender, in alternation, and the ratios between them.

Each is timed from its first bind to its last, and its CPU includes events. A ratio is taken within
each round. kube-scheduler and Volcano may send 5,000 requests a second, and YuniKorn gets the best
of three limits. On gangs YuniKorn is timed from its first placeholder's bind, and placeholders do
not count as pods.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from operator import truediv
from pathlib import Path
from statistics import median

from bench.race import Contender, Run, race
from bench.report import Target, figure, progress, save, spread, table
from bench.rivals import Rivals
from bench.workloads import Name, Sizes

LIMIT, KUBE, OURS, YUNIKORN, VOLCANO = Contender

_COLUMNS = {
    "pods_per_s": "Pods/s",
    "median_ms": "Median wait, ms",
    "p99_ms": "p99 wait, ms",
    "cpu_ms": "CPU per pod, ms",
    "ending_ms": "CPU per ending, ms",
    "whole_cpu_ms": "The same with start-up",
    "peak_mib": "Peak MiB",
    "first_bind_s": "Launch to first bind, s",
    "pod_writes": "Pod writes per pod",
    "claim_writes": "Claim writes per pod",
    "event_writes": "Event writes per pod",
    "last_event_s": "Last bind to last event, s",
    "gpus": "GPUs allocated",
    "rate_limit": "Its best rate limit",
}
_RATES = {
    Name.PLAIN: {LIMIT: 0.9, KUBE: 3},
    Name.SPREAD: {LIMIT: 0.9, KUBE: 10},
    Name.TOLERATIONS: {LIMIT: 0.9, KUBE: 8},
    Name.GANGS: {LIMIT: 0.9},
    Name.RACKS: {LIMIT: 0.85},
    Name.DEVICES: {KUBE: 2},
    Name.TRACE: {LIMIT: 0.9},
}
# These, and the other schedulers, take minutes and are far from their rivals, so they run once.
_SLOW = (Name.DEVICES, Name.BLOCKED, Name.FULL_TEN_TIMES)
_OTHERS_SECONDS = 90.0  # enough for their rates
_PACKED = (Name.TRACE, Name.MODELS)  # GPUs are compared, which needs each run to reach its end
_LEFT_OUT = {
    # It would bind what does not fit, or has no devices. `shares` is held against `plain`.
    LIMIT: (Name.BLOCKED, Name.FULL, Name.FULL_TEN_TIMES, Name.DEVICES, Name.SHARES),
    KUBE: (Name.RACKS, Name.SHARES),  # it knows neither racks nor queues
    **dict.fromkeys((YUNIKORN, VOLCANO), tuple(set(Name) - {Name.PLAIN, Name.SPREAD, Name.GANGS})),
}
_OTHER_SCHEDULERS = (KUBE, YUNIKORN, VOLCANO)
# At its default of 1,000 requests a second, YuniKorn floods a small API server.
_YUNIKORN_LIMITS = (100, 300, 1000)


async def measure(
    names: Sequence[Name],
    contenders: Sequence[Contender],
    sizes: Sizes,
    repeats: int,
    cap: float,
    check: bool,
    rivals: Rivals,
) -> AsyncIterator[Run]:
    for repeat in range(repeats):
        first = repeat % len(contenders)
        for name in names:
            for contender in (*contenders[first:], *contenders[:first]):
                if name in _LEFT_OUT.get(contender, ()):
                    continue
                if repeat and (contender in _OTHER_SCHEDULERS or name in _SLOW):
                    continue
                progress(f"{name}, {contender}, round {repeat + 1} of {repeats}")
                is_cut = contender in _OTHER_SCHEDULERS and name not in _PACKED
                most = min(cap, _OTHERS_SECONDS) if is_cut else cap
                limits = _YUNIKORN_LIMITS if contender is YUNIKORN else (rivals.yunikorn_qps,)
                tries = [
                    await race(
                        name, contender, sizes, most, check, replace(rivals, yunikorn_qps=qps)
                    )
                    for qps in limits
                ]
                run = max(tries, key=lambda each: each.figures.get("pods_per_s", 0))
                figures = (f"{key} {figure(value)}" for key, value in run.figures.items())
                progress(f"bound {run.bound}{' (capped)' * run.capped}, {', '.join(figures)}")
                yield run


def report(runs: Sequence[Run], path: Path) -> str:
    groups: dict[tuple[Name, Contender], list[Run]] = {}
    for run in runs:
        groups.setdefault((run.workload, run.contender), []).append(run)
    columns = [key for key in _COLUMNS if _has(runs, key)]
    rows = [
        (
            *names,
            str(len(group)),
            spread([run.bound for run in group]) + " (capped)" * any(run.capped for run in group),
            *(spread(_has(group, key)) for key in columns),
            spread([len(run.violations) for run in group if run.violations is not None]),
        )
        for names, group in groups.items()
    ]
    head = ("Workload", "Contender", "Runs", "Bound", *map(_COLUMNS.get, columns), "Violations")
    return save(path, [table(head, rows)], list(_targets(groups)), runs=runs)


def _has(runs: Sequence[Run], key: str) -> list[float]:
    return [run.figures[key] for run in runs if key in run.figures]


def _targets(groups: dict[tuple[Name, Contender], list[Run]]) -> Iterator[Target]:
    def ratio(
        name: Name,
        key: str,
        rival: Contender,
        bound: float,
        *,
        at_least: bool = False,
        on: Name | None = None,
    ) -> Iterator[Target]:
        ours = _has(groups.get((name, OURS), []), key)
        theirs = _has(groups.get((on or name, rival), []), key)
        if ours and theirs and all(theirs):
            # Round by round, since the machine's speed drifts from one to the next.
            measured = median(map(truediv, ours, cycle(theirs)))
            yield Target(f"{name}: {key}, ours / {on or rival}", measured, bound, at_least)

    for name, rivals in _RATES.items():
        for rival, bound in rivals.items():
            yield from ratio(name, "pods_per_s", rival, bound, at_least=True)
    yield from ratio(Name.SHARES, "pods_per_s", OURS, 0.9, at_least=True, on=Name.PLAIN)
    yield from ratio(Name.PLAIN, "cpu_ms", KUBE, 0.2)
    if writes := _has(groups.get((Name.GANGS, OURS), []), "pod_writes"):
        # Rounded, because a new leader makes one write to prove that its cache is current.
        yield Target("gangs: pod_writes", round(median(writes), 2), 1)
    for name in _PACKED:
        if not any(run.capped for run in groups.get((name, KUBE), ())):
            yield from ratio(name, "gpus", KUBE, 1, at_least=True)
    for name, bound in ((Name.FULL, 10), (Name.FULL_TEN_TIMES, 20)):
        if costs := _has(groups.get((name, OURS), []), "ending_ms"):
            yield Target(f"{name}: ending_ms", median(costs), bound)
    for key in ("median_ms", "p99_ms"):
        yield from ratio(Name.ARRIVALS, key, KUBE, 1)
        yield from ratio(Name.BLOCKED, key, OURS, 1.5, on=Name.ARRIVALS)
