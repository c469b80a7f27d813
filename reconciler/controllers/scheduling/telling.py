"""Telling the asks of a parked line why they wait, and which of them may ask for a node."""

from reconciler.model.resources import accumulate
from reconciler.policy.quota import shortages
from reconciler.state.backlog import Ask, Line
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Meter
from reconciler.state.reports import Wait


def note_refusal(line: Line, wait: Wait) -> None:
    if not wait.repeats(line.wait):
        line.untold = dict.fromkeys(line.asks)
    line.wait = wait
    line.untold[line.head] = None


def tell_line(state: LeaderState, line: Line) -> bool:
    """Returns False if it has to be left to `apportion_demand`."""
    if line.wait is None or not line.parked:
        return True
    untold, line.untold = line.untold, {}
    if _shares_quota(line):
        return False
    for ask in untold:
        _tell(state, ask, line.wait)
    return True


def apportion_demand(state: LeaderState) -> None:
    """Let only as many pods ask autoscalers for nodes as their quotas would let run."""
    claimed: dict[Meter, dict[str, int]] = {}
    lines = filter(_shares_quota, state.backlog.on_nodes)
    for line in sorted(lines, key=lambda line: line.head.rank):
        assert line.wait is not None
        over: Wait | None = None
        for ask in line.asks:
            if over is None and (short := shortages(ask.app, ask.requests, claimed)):
                over = short[0].wait
            if over is None:
                for meter in ask.app.account.meters:
                    accumulate(claimed.setdefault(meter, {}), ask.requests)
            _tell(state, ask, over or line.wait)


def _shares_quota(line: Line) -> bool:
    return not line.meters and line.head.app.account.limited


def _tell(state: LeaderState, ask: Ask, wait: Wait) -> None:
    earlier, ask.wait = ask.wait, wait
    if isinstance(ask.owner, str):
        state.reports.wait(ask.owner, wait)
    elif not wait.repeats(earlier):
        state.backlog.told.emit(ask)
