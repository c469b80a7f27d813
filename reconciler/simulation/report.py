"""A replay as one HTML page, with no script. Its size does not grow with the number of jobs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import chain
from string import Template

import numpy as np

from reconciler.model.json import Json
from reconciler.simulation.replay import JobResult, Replayed
from reconciler.simulation.summary import FIGURES, by_queue, headline, show, size_of, span_of

TIMELINE_JOBS = 200
_STEPS = 300  # of the chart of use
_COLOURS = 8  # in report.html; the last is for all further queues
_LISTED = 50
_LEFT, _WIDTH, _HEIGHT, _ROW = 50, 900, 220, 4
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def render(title: str, replayed: Replayed, summary: Json) -> str:
    queues = sorted(summary["queues"], key=lambda q: -(summary["queues"][q]["utilisation"] or 0))
    colours = {queue: min(rank, _COLOURS - 1) for rank, queue in enumerate(queues)}
    names = queues if len(queues) <= _COLOURS else [*queues[: _COLOURS - 1], "other queues"]
    ran = [each for each in replayed.results if each.start is not None]
    shown = _around_the_longest_wait(ran)
    scope = f"The {len(shown)} jobs around the longest wait" if shown != ran else "Each job"
    groups = [("all", summary), *((queue, summary["queues"][queue]) for queue in queues[:_LISTED])]
    page = Template(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return page.substitute(
        title=escape(title),
        headline=escape(headline(summary)),
        figures=_table(
            ["Queue", *(figure.title for figure in FIGURES.values())],
            ([queue, *(show(name, each[name]) for name in FIGURES)] for queue, each in groups),
        ),
        resource=escape(summary["resource"]),
        legend="".join(f'<li class="c{n}">{escape(name)}</li>' for n, name in enumerate(names)),
        use=_use(replayed, summary["resource"], colours),
        waits=_waits(ran, summary["resource"]),
        scope=scope,
        timeline=_timeline(shown, colours),
        left_out=_left_out(summary),
    )


def _use(replayed: Replayed, resource: str, colours: dict[str, int]) -> str:
    first, last = span_of(replayed)
    edges = np.linspace(first, max(last, first + 1), _STEPS + 1)
    layers = np.zeros((max(colours.values()) + 1, _STEPS))
    for queue, results in by_queue(replayed.results).items():
        layers[colours[queue]] += _mean_use(results, resource, edges)
    tops = _HEIGHT * (1 - layers.cumsum(axis=0) / replayed.capacity.get(resource, 1))
    step = _WIDTH // _STEPS
    areas = (
        f'<path class="c{colour}" d="M{_LEFT} {_HEIGHT}'
        + "".join(f"V{y:.1f}h{step}" for y in top)
        + f'V{_HEIGHT}z"/>'
        for colour, top in reversed(list(enumerate(tops)))
    )
    levels = (
        f'<path class="grid" d="M{_LEFT} {y}h{_WIDTH}"/>'
        f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{1 - y / _HEIGHT:.0%}</text>'
        for y in range(0, _HEIGHT + 1, _HEIGHT // 4)
    )
    return _chart("Use over time", chain(levels, areas), _HEIGHT, first, edges[-1])


def _mean_use(results: list[JobResult], resource: str, edges: np.ndarray) -> np.ndarray:
    changes = sorted(
        (moment, sign * size_of(each.job, resource))
        for each in results
        for run in each.runs
        for moment, sign in zip(run, (1, -1), strict=True)
    )
    moments, amounts = np.array([(edges[0], 0), *changes]).T
    used_by_then = np.append(0, np.cumsum(amounts.cumsum()[:-1] * np.diff(moments)))
    return np.asarray(np.diff(np.interp(edges, moments, used_by_then)) / np.diff(edges))


def _waits(ran: list[JobResult], resource: str) -> str:
    unit = 1000 if resource == "cpu" else 1
    classes = defaultdict[int, list[float]](list)
    for each in ran:
        size = math.ceil(size_of(each.job, resource) / unit)
        classes[size and 1 << (size - 1).bit_length()].append(each.wait)
    highest = max((np.mean(waits) for waits in classes.values()), default=0) or 1
    rows = []
    for most, waits in sorted(classes.items()):
        sizes = f"{most // 2 + 1} to {most}" if most > 2 else str(most)
        median, high, longest = np.percentile(waits, (50, 95, 100))
        cells = [sizes, f"{len(waits):,}", *map(_duration, (median, high, longest, np.mean(waits)))]
        bar = f'<td class="bar"><div style="width:{np.mean(waits) / highest:.1%}"></div></td>'
        rows.append(f"<tr>{_cells('td', cells)}{bar}</tr>")
    header = _cells("th", ["Size", "Jobs", "Median", "95th percentile", "Longest", "Mean", ""])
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
    height = max(_ROW, min(_HEIGHT // len(results), 4 * _ROW))

    def bar(kind: str, row: int, start: float, end: float) -> str:
        x, width = (_WIDTH * seconds / (last - first) for seconds in (start - first, end - start))
        size = f'width="{max(width, 1):.1f}" height="{height - 1}"'
        return f'<rect class="{kind}" x="{_LEFT + x:.1f}" y="{row * height}" {size}/>'

    def rows() -> Iterator[str]:
        for row, each in enumerate(results):
            job, (start, end) = each.job, each.runs[-1]
            note = (
                f"{job.id[:80]} in {each.queue}: {job.members} member(s), "
                f"waited {_duration(each.wait)}, ran {_duration(end - start)}"
            )
            yield f"<g><title>{escape(note)}</title>{bar('wait', row, job.submit, start)}"
            yield from (bar("lost", row, *run) for run in each.preempted[-10:])
            yield f"{bar(f'c{colours[each.queue]}', row, start, end)}</g>"

    return _chart("Timeline", rows(), height * len(results), first, last)


def _chart(name: str, shapes: Iterable[str], height: int, first: float, last: float) -> str:
    """With an axis of time on the trace's clock."""
    label, unit = next((each for each in _UNITS if last - first >= 3 * each[1]), _UNITS[-1])
    steps = (each * 10**power for power in range(12) for each in (1, 2, 5))
    step = next(each for each in steps if (last - first) / unit / each <= 10)
    ticks = []
    for tick in range(math.ceil(first / unit / step) * step, int(last / unit) + 1, step):
        x = _LEFT + _WIDTH * (tick * unit - first) / (last - first)
        ticks.append(
            f'<path class="grid" d="M{x:.1f} 0v{height + 4}"/>'
            f'<text x="{x:.1f}" y="{height + 18}" text-anchor="middle">{tick:,} {label}</text>'
        )
    box = f"0 -10 {_LEFT + _WIDTH + 30} {height + 36}"
    return f'<svg role="img" aria-label="{name}" viewBox="{box}">{"".join([*ticks, *shapes])}</svg>'


def _left_out(summary: Json) -> str:
    sections = []
    for key, title in (("neverStarted", "Never started"), ("skipped", "Skipped")):
        if jobs := summary[key]:
            items = [f"{job['id']} (line {job['line']}): {job['reason']}" for job in jobs[:_LISTED]]
            items += [f"and {len(jobs) - _LISTED:,} more"] if len(jobs) > _LISTED else []
            sections.append(f"<h2>{title}</h2><ul>{_cells('li', items)}</ul>")
    return "".join(sections)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "".join(f"<tr>{_cells('td', row)}</tr>" for row in rows)
    return f"<table><tr>{_cells('th', header)}</tr>{body}</table>"


def _cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _duration(seconds: float | np.floating) -> str:
    label, unit = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    return f"{seconds / unit:.{1 if unit > 60 else 0}f} {label}"
