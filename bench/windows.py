"""What maintenance costs a log's cluster before it begins, with a calendar and with cordons.

All nodes have a window of 8 hours every 30 days. A cordon has to come the log's longest limit
ahead, which is 60 hours for KTH-SP2.
"""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from reconciler.model.config.calendar import Window
from reconciler.model.json import Json
from reconciler.simulation.jobs import Job
from reconciler.simulation.replay import JobResult

_EVERY, _DURATION = 30 * 86_400, 8 * 3600
_SAMPLE_SECONDS = 60


def monthly(jobs: Sequence[Job]) -> Window:
    return Window("monthly", jobs[0].submit + _EVERY, _DURATION, every=_EVERY)


def losses(results: Sequence[JobResult], window: Window, processors: int) -> Json:
    """Return the processor-hours that were idle, while jobs wanted them, ahead of the openings.

    A cordon comes the longest limit ahead. Until then both ways run the same jobs, and after it
    the cordon starts none.
    """
    ahead = max(each.job.limit or 0 for each in results)
    submit, start, end, size = np.array(
        [(r.job.submit, r.start, r.end, r.job.members) for r in results if r.start is not None]
    ).T
    opens = list(takewhile(lambda t: t < submit.max(), (o.start for o in window.openings(0))))

    def lost(opening: float, last_start: float) -> float:
        times = np.arange(opening - ahead, opening, _SAMPLE_SECONDS)[:, None]
        near = (submit < opening) & (end > opening - ahead)
        begun = (start[near] <= times) & (start[near] < last_start)
        idle = processors - (begun & (times < end[near])) @ size[near]
        waiting = (~begun & (submit[near] <= times)) @ size[near]
        return float(np.minimum(idle, waiting).sum()) * _SAMPLE_SECONDS / 3600

    return {
        "windows": len(opens),
        "jobsInWindows": sum(int(((start < t + _DURATION) & (end > t)).sum()) for t in opens),
        "hoursLost": sum(lost(each, each) for each in opens),
        "hoursLostToCordons": sum(lost(each, each - ahead) for each in opens),
    }
