"""A replay as one HTML page, with no script. Its size does not grow with the number of jobs."""

from collections import defaultdict
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from itertools import chain
from string import Template

import numpy as np

from reconciler.model.json import Json
from reconciler.simulation.charts import (
    HEIGHT,
    LEFT,
    LISTED,
    STEPS,
    WIDTH,
    chart,
    job_list,
    levels,
    mean_amounts,
    show_seconds,
    table,
    tags,
)
from reconciler.simulation.comparison import size_class, size_label
from reconciler.simulation.comparison_report import comparison_section
from reconciler.simulation.replay import JobResult, Replayed
from reconciler.simulation.summary import FIGURES, by_queue, headline, show, size_of, span_of

TIMELINE_JOBS = 200
_COLOURS = 8  # in report.html; the last is for all further queues
_ROW = 4


def render(title: str, replayed: Replayed, summary: Json) -> str:
    queues = sorted(summary["queues"], key=lambda q: -(summary["queues"][q]["utilisation"] or 0))
    colours = {queue: min(rank, _COLOURS - 1) for rank, queue in enumerate(queues)}
    names = queues if len(queues) <= _COLOURS else [*queues[: _COLOURS - 1], "other queues"]
    ran = [each for each in replayed.results if each.start is not None and not each.job.was_running]
    shown = _around_the_longest_wait(ran)
    scope = f"The {len(shown)} jobs around the longest wait" if shown != ran else "Each job"
    groups = [("all", summary), *((queue, summary["queues"][queue]) for queue in queues[:LISTED])]
    page = Template(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return page.substitute(
        title=escape(title),
        headline=escape(headline(summary)),
        figures=table(
            ["Queue", *(figure.title for figure in FIGURES.values())],
            ([queue, *(show(name, each[name]) for name in FIGURES)] for queue, each in groups),
        ),
        resource=escape(summary["resource"]),
        legend="".join(f'<li class="c{n}">{escape(name)}</li>' for n, name in enumerate(names)),
        use=_use(replayed, summary["resource"], colours),
        waits=_waits(ran, summary["resource"]),
        scope=scope,
        timeline=_timeline(shown, colours),
        left_out=job_list("Never started", summary["neverStarted"])
        + job_list("Skipped", summary["skipped"]),
        comparison=comparison_section(replayed, summary),
    )


def _use(replayed: Replayed, resource: str, colours: dict[str, int]) -> str:
    first, last = span_of(replayed)
    edges = np.linspace(first, max(last, first + 1), STEPS + 1)
    layers = np.zeros((max(colours.values()) + 1, STEPS))
    for queue, results in by_queue(replayed.results).items():
        runs = ((*run, size_of(each.job, resource)) for each in results for run in each.runs)
        layers[colours[queue]] += mean_amounts(runs, edges)
    tops = HEIGHT * (1 - layers.cumsum(axis=0) / replayed.capacity.get(resource, 1))
    step = WIDTH // STEPS
    areas = (
        f'<path class="c{colour}" d="M{LEFT} {HEIGHT}'
        + "".join(f"V{y:.1f}h{step}" for y in top)
        + f'V{HEIGHT}z"/>'
        for colour, top in reversed(list(enumerate(tops)))
    )
    return chart("Use over time", chain(levels(1, "{:.0%}"), areas), HEIGHT, first, edges[-1])


def _waits(ran: list[JobResult], resource: str) -> str:
    classes = defaultdict[int, list[float]](list)
    for each in ran:
        classes[size_class(each.job, resource)].append(each.wait)
    highest = max((np.mean(waits) for waits in classes.values()), default=0) or 1
    rows = []
    for most, waits in sorted(classes.items()):
        sizes = size_label(most)
        median, high, longest = np.percentile(waits, (50, 95, 100))
        cells = [
            sizes,
            f"{len(waits):,}",
            *map(show_seconds, (median, high, longest, np.mean(waits))),
        ]
        bar = f'<td class="bar"><div style="width:{np.mean(waits) / highest:.1%}"></div></td>'
        rows.append(f"<tr>{tags('td', cells)}{bar}</tr>")
    header = tags("th", ["Size", "Jobs", "Median", "95th percentile", "Longest", "Mean", ""])
    return f"<table><tr>{header}</tr>{''.join(rows)}</table>"


def _around_the_longest_wait(ran: list[JobResult]) -> list[JobResult]:
    worst = max(range(len(ran)), key=lambda index: ran[index].wait, default=0)
    first = max(0, min(worst - TIMELINE_JOBS // 4, len(ran) - TIMELINE_JOBS))
    return ran[first : first + TIMELINE_JOBS]


def _timeline(results: list[JobResult], colours: dict[str, int]) -> str:
    if not results:
        return ""
    first = results[0].job.submit
    last = max(first + 1, *(each.runs[-1][1] for each in results))
    height = max(_ROW, min(HEIGHT // len(results), 4 * _ROW))

    def bar(kind: str, row: int, start: float, end: float) -> str:
        x, width = (WIDTH * seconds / (last - first) for seconds in (start - first, end - start))
        size = f'width="{max(width, 1):.1f}" height="{height - 1}"'
        return f'<rect class="{kind}" x="{LEFT + x:.1f}" y="{row * height}" {size}/>'

    def rows() -> Iterator[str]:
        for row, each in enumerate(results):
            job, (start, end) = each.job, each.runs[-1]
            note = (
                f"{job.id[:80]} in {each.queue}: {job.members} member(s), "
                f"waited {show_seconds(each.wait)}, ran {show_seconds(end - start)}"
            )
            yield f"<g><title>{escape(note)}</title>{bar('wait', row, job.submit, start)}"
            yield from (bar("lost", row, *run) for run in each.preempted[-10:])
            yield f"{bar(f'c{colours[each.queue]}', row, start, end)}</g>"

    return chart("Timeline", rows(), height * len(results), first, last)
