"""`reconciler explain`: ask the scheduler why a pod waits."""

import json
import logging
import time
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.quantity import format_amount
from reconciler.model.resources import describe

_NAMED_NODES = 5


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def explain(
    pod: Annotated[str, typer.Argument(metavar="POD", help="NAME, pod/NAME or NAMESPACE/NAME.")],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="By default, the kubeconfig's.")
    ] = None,
    output: Annotated[Output, typer.Option("--output", "-o")] = Output.TEXT,
    url: Annotated[
        str | None, typer.Option(help="The scheduler's address, instead of a kubeconfig.")
    ] = None,
    kubeconfig: Annotated[Path | None, typer.Option(help="By default, KUBECONFIG.")] = None,
    scheduler_name: Annotated[str, typer.Option(help="The name of its Lease.")] = "yunikorn",
    scheduler_namespace: Annotated[
        str | None, typer.Option(help="Where its Lease is. By default, all are searched.")
    ] = None,
    token: Annotated[
        str | None, typer.Option(envvar="RECONCILER_TOKEN", help="If the scheduler requires one.")
    ] = None,
) -> None:
    """Say why a pod is pending: what blocks it, who is ahead, and when its timeout ends."""
    # Imported here, so that the other commands start without the Kubernetes client.
    import anyio

    from reconciler.web import client

    logging.getLogger().setLevel(logging.ERROR)  # the library warns of a missing kubeconfig
    prefix, _, name = pod.strip().rpartition("/")
    if not name:
        raise typer.BadParameter("it has no name", param_hint="POD")
    if prefix not in ("", "pod", "pods"):
        if namespace not in (None, prefix):
            raise typer.BadParameter(f"{prefix} is not pod or {namespace}", param_hint="POD")
        namespace = prefix
    namespace = namespace or client.current_namespace(kubeconfig)
    path = f"/ws/v1/reconciler/explain/{quote(namespace, safe='')}/{quote(name, safe='')}"
    try:
        if url:
            answer = anyio.run(client.ask_at, url, path, token)
        else:
            leader = kubeconfig, scheduler_name, scheduler_namespace
            answer = anyio.run(client.ask_the_leader, *leader, path, token)
    except client.NoAnswer as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from error
    typer.echo(
        json.dumps(answer, indent=2) if output is Output.JSON else as_text(answer, time.time())
    )


def as_text(answer: Json, now: float) -> str:
    reason = f" ({answer['reason']})" if answer["reason"] else ""
    state = "another scheduler's" if answer["state"] == "foreign" else answer["state"]
    verb = "has" if state == "ended" else "is"
    lines = [f"{answer['namespace']}/{answer['pod']} {verb} {state}{reason}", answer["message"], ""]
    lines += [f"{label:<13}{text}" for label, text in _rows(answer, now)]
    # Messages quote annotations, which must not drive a terminal.
    printable = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in each) for each in lines)
    return "\n".join(printable).rstrip()


def _rows(answer: Json, now: float) -> Iterator[tuple[str, str]]:
    if app := answer["application"]:
        yield "Application", f"{app['id']}, of user {app['user']} in queue {app['queue']}"
    if answer["state"] != "waiting":
        return
    yield "Asks for", describe(answer["asks"])
    if answer["node"]:
        yield "Node", f"{answer['node']} is held for it"
    for limit in answer["limits"]:
        yield "Limit", _limit(limit)
    if nodes := answer["nodes"]:
        yield "Nodes", f"{nodes['fitting']} of {nodes['total']} fit"
        yield from (("", f"{each['nodes']} excluded: {each['rule']}") for each in nodes["excluded"])
    if slots := answer["slots"]:
        counts = "{owed} of {total} owed; {placed} have a node, and {fitting} more would fit"
        yield "Gang slots", counts.format_map(slots)
    if line := answer["line"]:
        yield "In line", f"number {line['position']}"
        for each in line["ahead"]:
            yield "", f"after {_owner(each)} (queue {each['queue']}, priority {each['priority']})"
    if answer["reservation"]:
        yield "Reserved", _reservation(answer["reservation"], now)
    for each in answer["keptForOthers"]:
        yield "Kept", f"for {_owner(each)}: {_reservation(each, now)}"
    if answer["preemption"]:
        yield "Preemption", answer["preemption"]
    if timeout := answer["timeout"]:
        yield "Timeout", _timeout(timeout, now)


def _limit(limit: Json) -> str:
    resource = limit["resource"]
    most, used, kept, asked, short = (
        format_amount(resource, limit[key]) for key in ("max", "used", "kept", "asked", "short")
    )
    others = f", {kept} kept for others" if limit["kept"] else ""
    return (
        f"{limit['name']}: {resource} {short} short (asks {asked}; {used} of {most} in use{others})"
    )


def _owner(work: Json) -> str:
    kind, name = ("gang", work["application"]) if work["gang"] else ("pod", work["pod"])
    return f"{kind} {work['namespace']}/{name}"


def _reservation(reservation: Json, now: float) -> str:
    nodes = sorted(reservation["nodes"])
    places = [f"in the quota of {name}" for name in reservation["limits"]]
    if nodes:
        more = f" and {len(nodes) - _NAMED_NODES} more" if len(nodes) > _NAMED_NODES else ""
        places.insert(0, f"on {', '.join(nodes[:_NAMED_NODES])}{more}")
    until = f", until {_moment(reservation['expires'], now)}" if reservation["expires"] else ""
    where = " and ".join(places) or "on new nodes as they join"
    return f"{describe(reservation['resources'])} {where}{until}"


def _timeout(timeout: Json, now: float) -> str:
    if timeout["outcome"]:
        clock = "it has passed"
    elif timeout["ends"]:
        clock = f"it ends at {_moment(timeout['ends'], now)}"
    else:
        clock = "its clock is not running"
    return f"{timeout['style']}, {timeout['seconds']} s, attempt {timeout['attempt']}; {clock}"


def _moment(seconds: float, now: float) -> str:
    return f"{format_time(seconds)} (in {max(seconds - now, 0):.0f} s)"
