"""A job's story in words, for `history` and `explain`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from reconciler.commands.output import duration, printable
from reconciler.model.json import Json
from reconciler.model.meta import parse_time

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler

_NAMED_NODES = 5


def waited_and_ran(story: Json, now: float) -> tuple[float, float]:
    """Return the job's seconds with no pod bound, up to its end, and those with some."""
    end = parse_time(story["end"]) if story["end"] else now
    ran = sum(
        (parse_time(run["end"]) if "end" in run else end) - parse_time(run["start"])
        for run in story.get("runs", ())
        if "start" in run
    )
    return max(end - parse_time(story["submit"]) - ran, 0), ran


def waits_of(story: Json) -> Mapping[str, int]:
    """Return the seconds that the job has waited, by reason."""
    waits = Counter[str]()
    for run in story.get("runs", ()):
        waits.update(run.get("waited", ()))
    return waits


def moves_of(story: Json) -> int:
    return int(story["requeues"][-1].get("moves", 0)) if "requeues" in story else 0


def requeues_of(story: Json) -> int:
    return int(story["requeues"][-1]["number"]) if "requeues" in story else 0


def by_reason(waits: Mapping[str, int]) -> list[str]:
    return [f"{reason} {duration(seconds)}" for reason, seconds in Counter(waits).most_common()]


async def story_of(scheduler: "Scheduler", job: Json | None) -> tuple[Json, list[str]]:
    """Return what `explain` adds about a job that is still there, as data and as text."""
    found = await _find(scheduler, job["namespace"], uid=job["uid"]) if job else None
    return ({"story": found[0]}, ["", *_lines(*found)]) if found else ({"story": None}, [])


async def past_job(
    scheduler: "Scheduler", namespace: str, *named: str
) -> tuple[Json, list[str]] | None:
    """Return all that `explain` says of the last job with that name, or that kind and name."""
    kind, name = ("", *named)[-2:]
    found = await _find(scheduler, namespace, name=name, kind="" if kind == "job" else kind)
    if found is None:
        return None
    story = found[0]
    title = printable(f"{story['kind']} {story['name']} in {namespace} is {story['state']}")
    data = {"namespace": namespace, "pod": None, "job": None, "story": story}
    return data, [title, "", *_lines(*found)]


async def _find(scheduler: "Scheduler", namespace: str, **query: str) -> tuple[Json, float] | None:
    """Return the story of the newest such job, and the scheduler's time."""
    from reconciler.web.client import Forbidden, NotFound

    with suppress(Forbidden, NotFound):
        reply = await scheduler.ask("history", namespace=namespace, limit="1", **query)
        if reply["items"]:
            return reply["items"][0], parse_time(reply["now"])
    return None


def _lines(story: Json, now: float) -> list[str]:
    """Return a line for each thing that has happened, in order."""
    lines = [f"{time:<22}{text}" for time, _, text in sorted(_events(story, now))]
    if story.get("partial"):
        lines.append("Some details were not kept.")
    return list(map(printable, lines))


def _events(story: Json, now: float) -> Iterator[tuple[str, tuple[int, int], str]]:
    """Yield each event's time, its order within that second, and its text."""
    submitted = f"Submitted by {story['user']} to queue {story['queue']}"
    yield story["submit"], (-1, 0), submitted
    runs, idle_from = story.get("runs", ()), story["submit"]
    end = parse_time(story["end"]) if story["end"] else now
    for index, run in enumerate(runs):
        until = parse_time(run["start"]) if "start" in run else end
        if (waited := until - parse_time(idle_from)) >= 1:
            verb = "Waited" if "start" in run or story["end"] else "Has waited"
            reasons = ", ".join(by_reason(run.get("waited", {})))
            yield idle_from, (index, 0), f"{verb} {duration(waited)}{reasons and ': '}{reasons}"
        if "start" in run:
            ran = (parse_time(run["end"]) if "end" in run else end) - until
            verb = "Ran" if "end" in run or story["end"] else "Has run"
            yield run["start"], (index, 1), f"{verb} {duration(ran)} {_where(run)}"
            idle_from = run.get("end", idle_from)
    for each in story.get("requeues", ()):
        before = [run for run in runs if run.get("start", "~") < each["at"]]
        yield each["at"], (max(len(before) - 1, 0), 2), _requeue(each)
    if story["end"]:
        message = story.get("message", "")
        yield story["end"], (len(runs), 0), f"{story['state']}{message and ': '}{message}"


def _where(run: Json) -> str:
    nodes = run.get("nodes", [])[:_NAMED_NODES]
    more = run.get("nodeCount", 0) - len(nodes)
    models = ", ".join(run.get("models", ()))
    places = ", ".join(nodes) + (f" and {more} more" if more > 0 else "")
    return f"with {sum(run.get('members', ()))} pod(s) on {places}{models and f' ({models})'}"


def _requeue(requeue: Json) -> str:
    usual = "Moved" if requeue["reason"] == "Moved" else "Requeued"
    verb = "Evicted" if requeue.get("lost") else usual
    part = "" if requeue.get("whole") else f" in part, {requeue.get('pods', 0)} pod(s),"
    if by := requeue.get("by"):
        other = f"{by['namespace']}/{by['name']}" if by["namespace"] else "another namespace's work"
        part += f" for {other}"
    return f"{verb}{part.rstrip(',')}: {requeue.get('note') or requeue['reason']}"
