"""The part of the report that puts what happened beside what we would have done."""

import math
from collections.abc import Iterable, Mapping
from html import escape
from itertools import chain, islice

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
    tags,
)
from reconciler.simulation.comparison import WAITS, compared, real_wait, verdict
from reconciler.simulation.replay import Replayed
from reconciler.simulation.summary import size_of

_SIDES = ("real", "replayed")
_LEGEND = (
    '<ul class="legend"><li class="real">what happened</li>'
    '<li class="replayed">what we would have done</li></ul>'
)
_MOST_NAMED = 5000  # of the jobs that would be refused

Spans = Iterable[tuple[float, float, float]]


def comparison_section(replayed: Replayed, summary: Json) -> str:
    """Return the section, or nothing if the trace has no real starts."""
    if not (comparison := summary.get("comparison")):
        return ""
    return "\n".join(
        (
            "<h2>What happened, and what we would have done</h2>",
            f"<ul>{tags('li', verdict(comparison))}</ul>",
            _figures(replayed, comparison, summary["resource"]) if comparison["jobs"] else "",
            job_list("Ran, and would be refused", comparison["refused"], _MOST_NAMED),
            job_list("Would be cut short", comparison["cutShort"], _MOST_NAMED),
            f"<h2>What a replay cannot know</h2><ul>{tags('li', comparison['unknowns'])}</ul>",
            "<h2>The replay</h2>",
        )
    )


def _figures(replayed: Replayed, comparison: Json, resource: str) -> str:
    busiest = sorted(comparison["queues"].items(), key=lambda each: -each[1]["jobs"])
    queues = {"all": comparison, **dict(sorted(islice(busiest, LISTED)))}
    pairs, unit = compared(replayed), 1000 if resource == "cpu" else 1
    first = min(each.job.submit for each in pairs)
    last = max(each.job.submit + max(each.wait, real_wait(each.job)) for each in pairs)
    edges = np.linspace(first, max(last, first + 1), STEPS + 1)
    waiting = (
        ((each.job.submit, each.job.submit + real_wait(each.job), 1) for each in pairs),
        ((each.job.submit, each.job.submit + each.wait, 1) for each in pairs),
    )
    sized = [(each, size_of(each.job, resource) / unit) for each in replayed.results]
    starts = ((each.job, each.job.started, size) for each, size in sized)
    running = (
        ((at, at + job.run, size) for job, at, size in starts if at is not None),
        ((*run, size) for each, size in sized if each.job.started is not None for run in each.runs),
    )
    return f"""
<h2>Waits by queue</h2>
<p>Each figure is what happened → what we would have done. The bars are the mean waits.</p>
<figure>{_paired("Queue", queues)}</figure>{_LEGEND}
<h2>Waits by job size, compared</h2>
<p>A job's size is the {escape(resource)} of all its members.</p>
<figure>{_paired("Size", comparison["sizes"])}</figure>{_LEGEND}
<h2>Jobs waiting</h2>
<p>Of those that are compared. Times of day are in UTC.</p>
<figure>{_lines("Jobs waiting", waiting, edges)}</figure>{_LEGEND}
<h2>{escape(resource)} in use</h2>
<p>By the jobs that really ran, until the last of them starts.</p>
<figure>{_lines(f"{resource} in use", running, edges)}</figure>{_LEGEND}"""


def _paired(title: str, groups: Mapping[str, Json]) -> str:
    highest = max(each[side]["meanWait"] for each in groups.values() for side in _SIDES) or 1
    rows = []
    for name, each in groups.items():
        waits = (" → ".join(show_seconds(each[side][wait]) for side in _SIDES) for wait in WAITS)
        bars = "".join(
            f'<div class="{side}" style="width:{each[side]["meanWait"] / highest:.1%}"></div>'
            for side in _SIDES
        )
        cells = tags("td", (name, f"{each['jobs']:,}", *waits))
        rows.append(f'<tr>{cells}<td class="bar">{bars}</td></tr>')
    header = tags("th", (title, "Jobs", *WAITS.values(), ""))
    return f"<table><tr>{header}</tr>{''.join(rows)}</table>"


def _lines(name: str, sides: tuple[Spans, Spans], edges: np.ndarray) -> str:
    means = [mean_amounts(spans, edges) for spans in sides]
    top = 4 * max(math.ceil(round(float(np.max(means)), 6) / 4), 1)  # so that each level is whole
    xs = LEFT + WIDTH * (np.arange(STEPS) + 0.5) / STEPS
    lines = (
        f'<polyline class="{side}" points="'
        + " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, HEIGHT * (1 - mean / top), strict=True))
        + '"/>'
        for side, mean in zip(_SIDES, means, strict=True)
    )
    return chart(name, chain(levels(top, "{:,.0f}"), lines), HEIGHT, edges[0], edges[-1])
