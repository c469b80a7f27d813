"""The command line. A broken invariant fails the command; a missed target does not."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import anyio
import typer
from typer import Argument, Option

from bench import (
    autoscaling,
    commands,
    failover,
    full,
    history,
    moves,
    offline,
    pools,
    racks,
    recorder_memory,
    recording,
    replays,
    sharing,
    streams,
    throughput,
)
from bench.plot import plot_rates, plot_waits
from bench.race import Contender, Run
from bench.report import progress, save
from bench.rivals import Rivals, require_own_network
from bench.workloads import GANG_MEMBERS, TRACE_NODES, TRACE_PODS, Name, Sizes
from reconciler.logs import configure_logs

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_RESULTS = Path("build/bench")
_UVLOOP = {"use_uvloop": True}

Count = Annotated[int, Option(min=1)]
Pods = Annotated[int, Option(min=GANG_MEMBERS)]
Out = Annotated[
    Path, Option(dir_okay=False, help="The JSON file. Tables and any plot go beside it.")
]


@app.callback()
def main() -> None:
    """Benchmarks. Run them on a machine that is doing nothing else."""
    configure_logs("warning")


@app.command("throughput")
def run_throughput(
    workload: Annotated[list[Name] | None, Option("--workload", "-w", help="Default: all.")] = None,
    contender: Annotated[
        list[Contender] | None, Option("--contender", "-c", help="Default: all.")
    ] = None,
    nodes: Count = Sizes.nodes,
    pods: Pods = Sizes.pods,
    arrivals: Annotated[int, Option(min=1, help="Pods that come at 50 a second.")] = Sizes.arrivals,
    blockers: Annotated[int, Option(min=1, help="Pods that fit nowhere.")] = Sizes.blockers,
    trace: Annotated[
        Path | None, Option(help="The folder of Alibaba's cluster-trace-gpu-v2023.")
    ] = None,
    seed: Annotated[int, Option(help="Of the GPU models that pods require.")] = Sizes.seed,
    repeats: Count = 3,
    cap: Annotated[
        float, Option(min=1, help="Seconds after which a run is rated on what it has done.")
    ] = 300,
    check: Annotated[bool, Option(help="Check the invariants on our runs.")] = True,
    yunikorn: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Your build of its scheduler.")
    ] = None,
    volcano: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Your build of vc-scheduler.")
    ] = None,
    volcano_crds: Annotated[
        Path | None, Option(exists=True, help="The manifests of that version's CRDs.")
    ] = None,
    out: Out = _RESULTS / "throughput.json",
) -> None:
    """Race the API server's limit, other schedulers and ours."""
    traced = {Name.TRACE, Name.MODELS}
    names = workload or [name for name in Name if trace or name not in traced]
    if traced.intersection(names) and not (
        trace and all((trace / each).is_file() for each in (TRACE_NODES, TRACE_PODS))
    ):
        problem = f"name a folder that has {TRACE_NODES} and {TRACE_PODS}"
        raise typer.BadParameter(problem, param_hint="--trace")
    sizes = Sizes(nodes, pods, arrivals, blockers, trace, seed)
    rivals = Rivals(yunikorn=yunikorn, volcano=volcano, volcano_crds=volcano_crds)
    programs = {Contender.YUNIKORN: yunikorn, Contender.VOLCANO: volcano and volcano_crds}
    contenders = contender or [each for each in Contender if programs.get(each, True)]
    if not all(programs.get(each, True) for each in contenders) or (volcano and not volcano_crds):
        raise typer.BadParameter(
            "YuniKorn needs --yunikorn, and Volcano --volcano and --volcano-crds"
        )
    if Contender.YUNIKORN in contenders:
        require_own_network()
    runs: list[Run] = []

    async def run_all() -> None:
        async for run in throughput.measure(names, contenders, sizes, repeats, cap, check, rivals):
            runs.append(run)
            throughput.report(runs, out)  # so that an interruption loses only one run

    anyio.run(run_all, backend_options=_UVLOOP)
    plot_rates(runs, out.with_suffix(".svg"))
    _finish(throughput.report(runs, out), out, [v for run in runs for v in run.violations or ()])


@app.command("failover")
def run_failover(
    nodes: Count = 5000,
    pods: Pods = 20_000,
    repeats: Annotated[int, Option(min=1, help="Of each signal.")] = 3,
    lease_seconds: Annotated[int, Option(min=2, max=120)] = 15,
    out: Out = _RESULTS / "failover.json",
) -> None:
    """Time a standby's first bind after SIGTERM and after SIGKILL of the leader."""
    result = anyio.run(
        failover.measure, nodes, pods, repeats, lease_seconds, backend_options=_UVLOOP
    )
    _finish(failover.report(result, out), out, result.violations)


@app.command("offline")
def run_offline(
    part: Annotated[list[offline.Part] | None, Option("--part", "-p", help="Default: all.")] = None,
    nodes: Count = Sizes.nodes,
    pods: Pods = Sizes.pods,
    members: Annotated[int, Option(min=1, help="Of the large gang.")] = 1000,
    ceiling_pods: Count = 150_000,
    idle_seconds: Annotated[float, Option(min=0.1)] = 20,
    repeats: Count = 3,
    limit_rate: Annotated[
        float | None, Option(min=1, help="The limit's pods/s here, for the targets that need it.")
    ] = None,
    profile: Annotated[bool, Option(help="Also print a profile of the decisions.")] = False,
    out: Out = _RESULTS / "offline.json",
) -> None:
    """Measure decisions, memory and stalls with no API server, and a real replica at rest."""
    scope = offline.Scope(nodes, pods, members, ceiling_pods, idle_seconds, repeats)
    result = offline.measure(part or list(offline.Part), scope, profile=profile)
    _finish(offline.report(result, limit_rate, out), out, [])


@app.command("full")
def run_full(
    case: Annotated[list[full.Case] | None, Option("--case", help="Default: all.")] = None,
    scale: Annotated[float, Option(min=0.001, help="Of every size.")] = 1,
    out: Out = _RESULTS / "full.json",
) -> None:
    """Measure the CPU of endings, preemption and reloads on a full cluster, on virtual time."""
    _finish(full.report(full.measure(case or list(full.Case), scale), out), out, [])


@app.command("commands")
def run_commands(
    nodes: Count = 5000,
    jobs: Count = 10_000,
    repeats: Count = 3,
    out: Out = _RESULTS / "commands.json",
) -> None:
    """Time `jobs`, `queues`, `nodes` and `what-if` on a full cluster with a backlog."""
    targets = anyio.run(commands.measure, nodes, jobs, repeats, backend_options=_UVLOOP)
    _finish(save(out, [], targets), out, [])


@app.command("pools")
def run_pools(pods: Count = 2000, repeats: Count = 4, out: Out = _RESULTS / "pools.json") -> None:
    """Bind pods through our pool of connections and through aiohttp's."""
    rounds = anyio.run(pools.measure, pods, repeats, backend_options=_UVLOOP)
    _finish(pools.report(rounds, out), out, [])


@app.command("replays")
def run_replays(
    logs: Annotated[
        list[Path] | None,
        Argument(exists=True, dir_okay=False, help=f"{replays.KTH}, {replays.PHILLY} or both."),
    ] = None,
    policy: Annotated[
        list[replays.Policy] | None, Option("--policy", "-p", help="Default: all.")
    ] = None,
    jobs: Annotated[int | None, Option(min=1, help="Only the first so many.")] = None,
    seeds: Annotated[int, Option(min=0, help="Of random streams of GPU gangs.")] = 20,
    out: Out = _RESULTS / "replays.json",
) -> None:
    """Replay public logs and random streams under our policies and under the classic ones."""
    logs = logs or []
    if others := {path.name for path in logs} - {replays.KTH, replays.PHILLY}:
        raise typer.BadParameter(f"no cluster is known for {', '.join(sorted(others))}")
    rows, of_streams = list[replays.Row](), streams.measure(seeds)
    for row in replays.measure(logs, policy or list(replays.Policy), jobs):
        rows.append(row)
        replays.report(rows, of_streams, out, whole=not jobs)
    if logs:
        plot_waits([row for row in rows if row.log == logs[0].name], out.with_suffix(".svg"))
    violations = [*replays.violations(rows), *streams.violations(of_streams)]
    _finish(replays.report(rows, of_streams, out, whole=not jobs), out, violations)


app.command("autoscaling")(autoscaling.compare)
app.command("history")(history.run)
app.command("moves")(moves.compare)
app.command("racks")(racks.compare)
app.command("record")(recording.run)
app.command("record-memory")(recorder_memory.run)
app.command("teams")(sharing.teams)
app.command("sharing")(sharing.cost)


def _finish(markdown: str, out: Path, violations: Sequence[str]) -> None:
    print(markdown)
    progress(f"saved {out.with_suffix('.json')} and {out.with_suffix('.md')}")
    if violations:
        print("\nInvariants broken:", *violations[:20], sep="\n")
        raise typer.Exit(1)


if __name__ == "__main__":
    app()
