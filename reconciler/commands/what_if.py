"""`reconciler what-if`: try a change on a copy of the live cluster."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.commands.asking import UsersNamespace, asks_the_scheduler
from reconciler.commands.listing import NONE, ListFormat, Output, some
from reconciler.commands.output import as_data, duration, fail, table, warn
from reconciler.garbage import tune_collector
from reconciler.model.json import Json

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler

_MOST_NEW_NODES = 10_000
_GRAVEST_FIRST = ["rejected", "stranded", "evicted", "preempted", "fails", "waits", "later"]
_GRAVEST_FIRST += ["relocated", "moved", "spared", "earlier", "starts"]


@asks_the_scheduler
async def what_if(
    scheduler: "Scheduler",
    queues: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new queues.yaml, or its ConfigMap.")
    ] = None,
    calendar: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new calendar.yaml, or its ConfigMap.")
    ] = None,
    filename: Annotated[
        list[Path] | None,
        typer.Option("--filename", "-f", metavar="MANIFEST", help="Work to submit."),
    ] = None,
    add_nodes: Annotated[
        list[str] | None, typer.Option(metavar="NODE=COUNT", help="So many more like that node.")
    ] = None,
    without_nodes: Annotated[
        list[str] | None, typer.Option(metavar="SELECTOR", help="Take away nodes, by label.")
    ] = None,
    all_movable: Annotated[
        bool,
        typer.Option("--all-movable", help="Have every job consent to moves, unless it declines."),
    ] = False,
    namespace: UsersNamespace = None,
    output: Output = ListFormat.TABLE,
) -> None:
    """Say what a change would do: which pods start, move, are preempted or rejected.

    It runs the scheduler here, on a listing of the cluster, and writes nothing.
    \f
    It runs two copies of the cluster, one with the change and one without, and prints the pods that
    fare differently. The options combine, and all but `--queues` and `--calendar` repeat. `-f`
    takes Pods, Jobs, Deployments, ReplicaSets and StatefulSets, with any PodGroups and claims
    beside them. They are submitted as you, and their pods are named `NAME-0` and so on. An added
    node has the devices and DaemonSet pods of its original. `CHANGE` is one of:

    - `rejected`: the pod is new, and has no open queue, or its gang is larger than its queue's
      `max`.
    - `stranded`: it was accepted, and no queue takes it any more.
    - `evicted`, `preempted`: it loses its node, or is a victim. If it has an owner, another pod
      takes its place.
    - `relocated`: it is [moved](../concepts/moves.md) to another node, to make way for other work.
    - `fails`: it meets its gang's Hard timeout.
    - `waits`, `starts`: it does not start within the time covered, or it does.
    - `later`, `earlier`: it starts at another time.
    - `moved`: it is in another queue.
    - `spared`: it would be preempted without the change.

    Warnings name the limits that ask for more than the cluster has, and the queues that are dropped
    while pods run in them. `-o json` gives the `seconds` covered, `warnings`, `engineFaults`,
    `pods` and `others`. Each pod has `namespace`, `name`, `change`, `before` and `after`. The last
    two have `queue`, `node`, `startsIn`, `lostIn` and `message`.

    The copies differ from the real cluster in these ways:

    - They look 7 days ahead, or as far as they get in 20 s. The output says how far that is.
    - A pod ends when the scheduler expects it to, or else at its limit, or else never. No new work
      arrives.
    - No other scheduler, autoscaler, volume provisioner or operator runs. A Job makes only its
      first pods, and disruption budgets stay as they were listed. Of admission, only this
      scheduler's webhook is applied.
    - Of earlier moves they know nothing, so `moves.min-interval` begins afresh.
    - Kinds that you may not list are left out, with a warning.

    If you may not list pods, nodes and namespaces in the whole cluster, the command lists your own
    namespaces, and the scheduler supplies the rest. Each pod of another namespace becomes a
    nameless stand-in, and what your change does to those is counted under `(others)`.

    - A stand-in has its pod's queue, size, priority, time limits, host ports, devices and gang. One
      that waits also has its rules about nodes.
    - It lacks the pod's labels, rules about other pods, topology, volumes, device selectors and
      disruption budgets. Others' work that waits for a user's or a group's limit, or for anything
      but capacity and quota, is left out. Where those matter, the real start can differ.
    - Classes, devices and volumes are up to 30 s old.
    - `--queues` is refused, since new rules cannot place work whose namespace and user are hidden.
    """
    # Imported here, so that the other commands start without NumPy.
    from reconciler.commands.snapshot import take_snapshot
    from reconciler.quiet import without_logs
    from reconciler.simulation import what_if as simulation
    from reconciler.simulation.jobs import BadInput
    from reconciler.simulation.manifests import read_calendar, read_queues

    if not (queues or calendar or filename or add_nodes or without_nodes or all_movable):
        raise typer.BadParameter(
            "name a change: --queues, --calendar, -f, --add-nodes, --without-nodes or --all-movable"
        )
    tune_collector()  # again, for what these imports have made
    more_nodes, began = _more_nodes(add_nodes or []), time.monotonic()
    try:
        with without_logs():
            config, warnings = read_queues(queues) if queues else (None, [])
            namespace = namespace or scheduler.users_namespace()
            objects = list(_objects(filename or [], namespace))
            windows, _, remarks = read_calendar(calendar) if calendar else (None, (), [])
            change = simulation.Scenario(
                config, objects, more_nodes, without_nodes or (), windows, all_movable
            )
            snapshot = await take_snapshot(scheduler, change, namespace)
            budget = simulation.BUDGET_SECONDS - (time.monotonic() - began)
            result = simulation.what_if(snapshot, change, budget)
    except BadInput as error:
        fail(error)
    result["warnings"][:0] = [*warnings, *remarks]
    if output in (ListFormat.JSON, ListFormat.YAML):
        typer.echo(as_data(result, output))
    else:
        typer.echo(_as_text(result, wide=output is ListFormat.WIDE))
        for each in result["warnings"]:
            warn(each)
    if faults := result["engineFaults"]:
        fail(f"the scheduler met a fault of its own, so this may be wrong:\n{faults[0]}")


def _more_nodes(options: list[str]) -> dict[str, int]:
    counts = defaultdict[str, int](int)
    for option in options:
        node, _, count = (part.strip() for part in option.partition("="))
        if not (count.isdecimal() and len(count) < 10 and 0 < int(count) <= _MOST_NEW_NODES):
            text = f"{option!r} is not NODE=COUNT, with a count from 1 to {_MOST_NEW_NODES:,}"
            raise typer.BadParameter(text, param_hint="--add-nodes")
        counts[node.removeprefix("node/")] += int(count)
    return counts


def _objects(paths: list[Path], namespace: str) -> Iterator[Json]:
    from reconciler.model.sources.catalog import APIS
    from reconciler.simulation.future import listed_kinds
    from reconciler.simulation.jobs import BadInput
    from reconciler.simulation.manifests import read_objects
    from reconciler.simulation.store import kind_of
    from reconciler.simulation.workloads import WORKLOADS

    known = {*WORKLOADS, *(kind.name for kind in listed_kinds())}
    need_an_operator = {kind for kind, api in APIS.items() if api.status is None}
    for path in paths:
        objects = read_objects(path)
        if (known - need_an_operator).isdisjoint(map(kind_of, objects)):
            raise BadInput(
                f"{path}: it has no {', '.join(WORKLOADS)}. what-if cannot tell which pods a "
                f"{objects[-1]['kind']} makes, so give those too; queues go in --queues"
            )
        for obj in objects:
            meta = obj["metadata"]
            if kind_of(obj) not in known:
                warn(f"{path}: {obj['kind']} {meta['name']} is left out")
                continue
            if kind_of(obj) in need_an_operator:
                warn(f"{path}: {obj['kind']} {meta['name']} makes no pods here")
            yield obj | {"metadata": meta | {"namespace": meta.get("namespace") or namespace}}


def _as_text(result: Json, *, wide: bool) -> str:
    span = f"in the next {duration(result['seconds'])}"
    if not (count := len(result["pods"]) + sum(each["pods"] for each in result["others"])):
        return f"No pod fares differently {span}."
    alike = defaultdict[tuple[str, ...], list[str]](list)
    for pod in sorted(result["pods"], key=lambda pod: _GRAVEST_FIRST.index(pod["change"])):
        before, after = pod["before"], pod["after"]
        queues = dict.fromkeys(each["queue"] for each in (before, after) if each and each["queue"])
        fates = _fate(before), _fate(after), after["message"] or NONE
        alike[pod["change"], pod["namespace"], "->".join(queues) or NONE, *fates].append(
            pod["name"]
        )
    rows = [
        [change, namespace, pods, *rest]
        for (change, namespace, *rest), names in alike.items()
        for pods in (names if wide else [some(names)])
    ]
    rows += (
        [each["change"], "(others)", f"({each['pods']:,})", each["queue"] or NONE, *[NONE] * 3]
        for each in result["others"]
    )
    header = ["CHANGE", "NAMESPACE", "PODS", "QUEUE", "WITHOUT IT", "WITH IT", "WHY"]
    return f"{count:,} pod(s) fare differently {span}.\n\n{table([header, *rows])}"


def _fate(fate: Json | None) -> str:
    if fate is None:
        return NONE
    steps = [] if fate["lostIn"] is None else [f"stops {_when(fate['lostIn'])}"]
    if fate["startsIn"] is not None:
        steps.append(f"starts {_when(fate['startsIn'])}")
    elif fate["message"]:
        steps.append("does not start")
    return ", ".join(steps) or "runs"


def _when(seconds: float) -> str:
    return f"in {duration(seconds)}" if seconds else "now"
