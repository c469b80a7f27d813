"""`reconciler explain`: ask the scheduler why a pod or a job waits."""

import time
from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.commands.asking import UsersNamespace, asks_the_scheduler
from reconciler.commands.moves import about_moves
from reconciler.commands.output import as_data, duration, printable
from reconciler.commands.story import past_job, story_of
from reconciler.model.job_reply import JobReply, read_job
from reconciler.model.json import Json
from reconciler.model.meta import format_time, parse_time
from reconciler.model.quantity import show_amount
from reconciler.model.resources import describe

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler

_NAMED_NODES = 5
_ELSEWHERE = "of another namespace"  # in which the user may not list pods
_KINDS = {
    **dict.fromkeys(("pod", "pods", "po"), "pod"),
    **dict.fromkeys(("job", "jobs", "job.batch", "jobs.batch"), "job"),
    **dict.fromkeys(("application", "applications", "app"), "application"),
    **dict.fromkeys(("deployment", "deployments", "deploy", "deployment.apps"), "deployment"),
}


class ExplainFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


@asks_the_scheduler
async def explain(
    scheduler: "Scheduler",
    subject: Annotated[
        str,
        typer.Argument(
            metavar="[KIND/]NAME", help="As `jobs` lists it, pod/NAME, app/ID or NAMESPACE/POD."
        ),
    ],
    name: Annotated[str | None, typer.Argument(hidden=True, metavar="NAME")] = None,
    namespace: UsersNamespace = None,
    output: Annotated[
        ExplainFormat, typer.Option("--output", "-o", help="The format of the output.")
    ] = ExplainFormat.TEXT,
) -> None:
    """Say why a pod or a job is pending: what blocks it, who is ahead, and when it may start.
    \f
    A bare name means the pod of that name, or else the job. A job is explained by its pod that has
    waited longest, and any member of a gang describes all of it. For a job that runs, has ended or
    has no pod, it gives the state and the cause. For one that was requeued, it says when, why and
    for whom.

    `Expected` is an estimate, and `Starts by` is a promise. The figures are current, while a pod's
    condition is rewritten only when its cause changes. The exit code is 0 whatever the pod's state.

    Each node counts under the first of these rules that it fails:

    1. `node selector or affinity`, `cordoned`, `untolerated taint`: the pod may not use it.
    2. `Insufficient cpu`, or another resource: it has too little free.
    3. `host port`, `pod affinity`, `pod anti-affinity`, `anti-affinity of running pods`,
       `topology spread`: other pods rule it out.
    4. A rule about volumes: it cannot reach or attach one of the pod's volumes.
    5. `kept for the maintenance window NAME`, `kept for the booking NAME`: the pod could still run
       there when that window opens.
    6. `kept for a job that is being moved`: it is held for the next pods of that job.
    7. `reserved for work ahead in line`: it has the capacity, but that is kept for an older or more
       important pod or gang.
    """
    from reconciler.web.client import Forbidden, NotFound

    prefix, _, name = (f"{subject}/{name}" if name else subject).strip().rpartition("/")
    if not name:
        raise typer.BadParameter("it has no name", param_hint="NAME")
    misses = list[Exception]()
    routes = _readings(prefix, name, namespace, namespace or scheduler.users_namespace())
    for route in routes:
        try:
            answer = await scheduler.ask("explain", *route)
        except (NotFound, Forbidden) as miss:
            misses.append(miss)
        else:
            story, lines = await story_of(scheduler, answer.get("job"))
            text = as_text(answer, time.time()) if output is ExplainFormat.TEXT else None
            typer.echo("\n".join([text, *lines]) if text else as_data(answer | story, output))
            return
    for route in routes:
        if past := await past_job(scheduler, *route):
            typer.echo(
                "\n".join(past[1]) if output is ExplainFormat.TEXT else as_data(past[0], output)
            )
            return
    if not prefix and isinstance(misses[0], NotFound):
        raise NotFound(f"{misses[0]}, nor a job of that name for this scheduler")
    raise misses[0]


def _readings(prefix: str, name: str, given: str | None, namespace: str) -> list[tuple[str, ...]]:
    """Return the routes that PREFIX/NAME can mean, the likeliest first.

    A namespace may be called app.
    """
    if not prefix:
        return [(namespace, name), (namespace, "job", name)]
    kind = _KINDS.get(prefix.lower())
    as_kind: list[tuple[str, ...]] = [(namespace, name)] if kind == "pod" else []
    as_kind.append((namespace, kind or prefix.lower(), name))
    as_namespace = [(prefix, name), (prefix, "job", name)] if given in (None, prefix) else []
    return [*as_kind, *as_namespace] if kind else [*as_namespace, *as_kind]


def as_text(answer: Json, now: float) -> str:
    job = read_job(answer["job"]) if answer.get("job") else None
    rows = list(_about_the_job(answer, job, now))
    if job and "pods" in answer and answer.get("state") not in ("waiting", "binding"):
        reason = f" ({job.reason})" if job.reason not in (None, job.state) else ""
        lines = [f"{job.title} in {job.namespace} is {job.state}{reason}", job.message]
        rows = rows[1:]
    else:
        reason = f" ({answer['reason']})" if answer["reason"] else ""
        state = "another scheduler's" if answer["state"] == "foreign" else answer["state"]
        verb = "has" if state == "ended" else "is"
        lines = [f"{answer['namespace']}/{answer['pod']} {verb} {state}{reason}", answer["message"]]
    rows += _about_the_pod(answer, now) if answer["pod"] else ()
    text = [*filter(None, lines), "", *(f"{label:<13}{cell}" for label, cell in rows)]
    return "\n".join(map(printable, text)).rstrip()


def _about_the_job(answer: Json, job: JobReply | None, now: float) -> Iterator[tuple[str, str]]:
    if job is None:
        return
    yield "Job", f"{job.title}, which is {job.state}"
    times = {"Submitted": job.submitted, "Started": job.started, "Ended": job.finished}
    yield from ((label, _past(at, now)) for label, at in times.items() if at)
    if last := job.requeue:
        often = f"{last.count} times, last " if last.count > 1 else ""
        yield "Evicted" if last.lost else "Requeued", f"{often}at {_past(last.at, now)}"
        yield "", last.message
        if last.for_job and last.for_job.name:
            yield "", f"to make way for job {last.for_job.namespace}/{last.for_job.name}"
    if job.time_limit:
        until = f", until {_moment(job.ends_by, now)}" if job.ends_by else ""
        yield "Time limit", f"{duration(job.time_limit)}{until}"
    if pods := answer.get("pods"):
        absent = f", {job.pods.absent} not made yet" if job.pods.absent else ""
        yield "Pods", "{waiting} waiting, {bound} bound, {ended} ended".format_map(pods) + absent
    if others := answer.get("namesakes"):
        yield "Namesakes", ", ".join(each["ref"] for each in others)


def _about_the_pod(answer: Json, now: float) -> Iterator[tuple[str, str]]:
    if app := answer["application"]:
        yield "Application", f"{app['id']}, of user {app['user']} in queue {app['queue']}"
    for index, (label, count) in enumerate((answer["spread"] or {}).items()):
        yield "" if index else "Spread", f"over {count} domain(s) of {label}"
    if answer["state"] != "waiting":
        return
    yield from _when(answer, now)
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
    if moves := answer.get("moves"):
        yield from (("" if n else "Moves", line) for n, line in enumerate(about_moves(moves)))
    if asked := answer.get("scaleUp"):
        yield "Autoscaler", asked["message"]
        if asked["stage"] == "asking":
            how = ", all at once" if asked["atomic"] else ""
            yield "", f"for {asked['members']} pod(s){how}; {asked['lacking']} still lack room"
            yield "", f"given up at {_moment(parse_time(asked['until']), now)}, unless a node joins"
    if timeout := answer["timeout"]:
        yield "Timeout", _timeout(timeout, now)


def _when(answer: Json, now: float) -> Iterator[tuple[str, str]]:
    expected, promised, unknown = (
        answer["expectedStart"],
        answer["startsBy"],
        answer["startUnknown"],
    )
    if expected:
        yield "Expected", f"{_moment(parse_time(expected), now)}, by {answer['startRestsOn']}"
    elif unknown:
        yield "Expected", f"unknown: {unknown}"
    if by := answer["backfillBy"]:
        yield "Backfill", f"it would run now with a time limit of {duration(parse_time(by) - now)}"
    if promised:
        yield "Starts by", _moment(parse_time(promised), now)
    elif expected and unknown:
        yield "Starts by", f"no promise: {unknown}"
    for index, each in enumerate(answer["waitsFor"]):
        ends = [
            f"{label} {duration(parse_time(each[key]) - now)}"
            for key, label in (("expectedEnd", "expected to end in"), ("endsBy", "gone within"))
            if each[key]
        ]
        name = f"{each['namespace']}/{each['pod']}" if each["namespace"] else f"a pod {_ELSEWHERE}"
        pod = f"{name} on {each['node']}"
        yield "" if index else "Waits for", ", ".join([pod, *(ends or ["with no known end"])])


def _limit(limit: Json) -> str:
    resource = limit["resource"]
    most, used, kept, asked, short = (
        show_amount(resource, limit[key]) for key in ("max", "used", "kept", "asked", "short")
    )
    others = f", {kept} kept for others" if limit["kept"] else ""
    return (
        f"{limit['name']}: {resource} {short} short (asks {asked}; {used} of {most} in use{others})"
    )


def _owner(work: Json) -> str:
    gang = work["job"]["name"] if work.get("job") else work["application"]
    kind, name = ("gang", gang) if work["gang"] else ("pod", work["pod"])
    return f"{kind} {work['namespace']}/{name}" if work["namespace"] else f"a {kind} {_ELSEWHERE}"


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


def _past(seconds: float, now: float) -> str:
    return f"{format_time(seconds)} ({duration(now - seconds)} ago)"


def _moment(seconds: float, now: float) -> str:
    return f"{format_time(seconds)} (in {duration(seconds - now)})"
