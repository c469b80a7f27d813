"""A calendar on the simulator's clock."""

from collections.abc import Iterator, Sequence

import orjson

from reconciler.model.config.calendar import Window
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.resources import format_resources
from reconciler.simulation.jobs import Job


def shifted(windows: Sequence[Window], seconds: float) -> str:
    """Return a calendar.yaml of these windows, each so much later."""
    return orjson.dumps({"windows": [_written(each, seconds) for each in windows]}).decode()


def outside(windows: Sequence[Window], jobs: Sequence[Job]) -> Iterator[str]:
    """Yield a warning for each window that does not open while the trace's jobs come and run."""
    first = min((job.submit for job in jobs), default=0)
    last = max((job.submit + job.run for job in jobs), default=0)
    for window in windows:
        if (opening := next(window.openings(first), None)) is None or opening.start > last:
            span = f"{format_time(first)} to {format_time(last)}"
            yield f"window {window.name} is outside the trace, whose clock runs from {span}"


def _written(window: Window, shift: float) -> Json:
    return {
        "name": window.name,
        "start": format_time(window.start + shift),
        "duration": f"{window.duration:f}s",
        "every": window.every and f"{window.every:f}s",
        "lead": f"{window.lead:f}s",
        "nodes": dict(window.nodes),
        "resources": format_resources(window.resources),
        "queues": window.queues or None,
        "evict": window.evict,
    }
