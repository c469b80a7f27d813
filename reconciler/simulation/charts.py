"""The tables and charts of the report, as HTML and SVG. All text that they take is escaped."""

import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from html import escape

import numpy as np

from reconciler.model.json import Json

LEFT, WIDTH, HEIGHT = 50, 900, 220
STEPS = 300  # of a chart over time
LISTED = 50  # rows of a table or a list
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))
_UNIX_TIME = 10**9  # a trace's clock that is past this tells the date


def mean_amounts(spans: Iterable[tuple[float, float, float]], edges: np.ndarray) -> np.ndarray:
    """Return the mean sum between each two edges, of amounts that last from a start to an end."""
    changes = [each for start, end, n in spans for each in ((start, n), (end, -n))]
    moments, amounts = np.array(sorted([(edges[0], 0), *changes])).T
    so_far = np.append(0, np.cumsum(amounts.cumsum()[:-1] * np.diff(moments)))
    return np.asarray(np.diff(np.interp(edges, moments, so_far)) / np.diff(edges))


def levels(top: float, form: str) -> Iterator[str]:
    """Yield the lines and labels of an axis from 0 to `top`."""
    for y in range(0, HEIGHT + 1, HEIGHT // 4):
        label = form.format(top * (1 - y / HEIGHT))
        yield f'<path class="grid" d="M{LEFT} {y}h{WIDTH}"/>'
        yield f'<text x="{LEFT - 6}" y="{y + 4}" text-anchor="end">{label}</text>'


def chart(name: str, shapes: Iterable[str], height: int, first: float, last: float) -> str:
    """Return the shapes with an axis of time on the trace's clock."""
    label, unit = next((each for each in _UNITS if last - first >= 3 * each[1]), _UNITS[-1])
    steps = (each * 10**power for power in range(12) for each in (1, 2, 5))
    step = next(each for each in steps if (last - first) / unit / each <= 10)
    dated = {"d": "%Y-%m-%d", "h": "%b %d %H:%M", "min": "%H:%M", "s": "%H:%M:%S"}[label]
    ticks = []
    for tick in range(math.ceil(first / unit / step) * step, int(last / unit) + 1, step):
        x, text = LEFT + WIDTH * (tick * unit - first) / (last - first), f"{tick:,} {label}"
        if first > _UNIX_TIME:
            text = datetime.fromtimestamp(tick * unit, UTC).strftime(dated)
        ticks.append(
            f'<path class="grid" d="M{x:.1f} 0v{height + 4}"/>'
            f'<text x="{x:.1f}" y="{height + 18}" text-anchor="middle">{text}</text>'
        )
    box, inside = f"0 -10 {LEFT + WIDTH + 40} {height + 36}", "".join([*ticks, *shapes])
    return f'<svg role="img" aria-label="{escape(name)}" viewBox="{box}">{inside}</svg>'


def job_list(title: str, jobs: Sequence[Json], most: int = LISTED) -> str:
    """Return a section that names each job with its reason, or nothing if there is none."""
    items = [f"{job['id']} (line {job['line']}): {job['reason']}" for job in jobs[:most]]
    items += [f"and {len(jobs) - most:,} more"] if len(jobs) > most else []
    return f'<h2>{escape(title)}</h2><ul class="jobs">{tags("li", items)}</ul>' if jobs else ""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "".join(f"<tr>{tags('td', row)}</tr>" for row in rows)
    return f"<table><tr>{tags('th', header)}</tr>{body}</table>"


def tags(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def show_seconds(seconds: float | np.floating) -> str:
    label, unit = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    return f"{seconds / unit:.{1 if unit > 1 else 0}f} {label}"
