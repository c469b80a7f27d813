"""Where a request's wait is least likely to drag on, if it rests on estimates.

Of many places, the one that estimates put first is often first only by luck. Each pod there
may overrun, and the longer it has run, the longer it tends to go on. So here a pod with no limit
costs at least its age, and the costs of all the pods that are waited for add up.
"""

from collections.abc import Hashable, Iterable

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.scheduler.timeline import SOMETIME, Start, Timeline
from reconciler.state.nodes import Amounts, Scores


def safest_start(timeline: Timeline, since: float) -> Start | None:
    """Return the expected start on the nodes whose pods cost least."""
    (ending,) = (timeline.ends < SOMETIME).nonzero()
    columns, costs = timeline.columns[ending], _costs(timeline)[ending]

    def by_cost(occupant: Occupant, free: Amounts) -> tuple[Scores, Scores]:
        first = further = np.zeros(width := free.shape[1])
        for name, amount in occupant.shape.requests.items():
            used = timeline.amounts[row := timeline.nodes.rows[name]][ending]
            busy = np.bincount(columns, used, width)
            per_unit = np.bincount(columns, costs * (used > 0), width) / busy.clip(1)
            first = np.maximum(first, per_unit * (amount + busy - free[row]).clip(0))
            further = np.maximum(further, per_unit * amount)
        return first, further

    safest = timeline.plan_at(timeline.ends[ending].max(initial=timeline.now), by_cost)
    return timeline.only_on(safest).earliest_start(since) if safest.whole else None


def cost_of_waiting(timeline: Timeline, awaited: Iterable[Hashable]) -> float:
    return float(_costs(timeline)[timeline.rows_of(awaited)].sum())


def _costs(timeline: Timeline) -> Scores:
    left, age = timeline.ends - timeline.now, timeline.now - timeline.started
    return np.where(timeline.limited | timeline.evictable, left, np.maximum(left, age))
