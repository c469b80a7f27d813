"""When and where a job ran, and what it waited for in between."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from msgspec import structs

from reconciler.model.history import NOT_ELIGIBLE, Run, moment, seconds_of
from reconciler.model.resources import accumulate, total
from reconciler.state.history.observed import Stay, Waiting

MAX_NODES = 16
"""Nodes that one run in a job's record names."""
_NO_RUN = Run()


@dataclass(slots=True)
class _Span:
    start: float
    end: float
    known: Run = _NO_RUN
    stays: list[tuple[int, Stay]] = field(default_factory=list)  # each with its role


def peak(stays: Sequence[Stay]) -> tuple[int, dict[str, int]]:
    """Return the most pods that were bound at once, and what they asked for."""
    steps = []
    for stay in stays:
        if stay.start is not None:
            steps.append((stay.start, 1, stay.pod.shape))
            if stay.end is not None:  # times are whole seconds, and a pod may run for less
                steps.append((max(stay.end, stay.start + 0.5), -1, stay.pod.shape))
    steps.sort(key=itemgetter(0, 1))
    bound = most = reached = 0
    for index, (_, sign, _) in enumerate(steps, 1):
        if (bound := bound + sign) > most:
            most, reached = bound, index
    counts, used = dict.fromkeys(map(itemgetter(2), steps), 0), dict[str, int]()
    for _, sign, shape in steps[:reached]:
        counts[shape] += sign
    for shape, count in counts.items():
        accumulate(used, shape.requests, count)
    return most, used


def extend_runs(
    known: Sequence[Run],
    by_role: Sequence[Sequence[Stay]],
    waits: Sequence[Waiting],
    models: Mapping[str, str],
    *,
    submit: float,
    as_of: float,
    unseen_end: float,
    until: float,
) -> list[Run]:
    """Return the runs with these stays and waits worked in, and any wait after the last run.

    `known` goes up to `as_of`. If the pods of a run that went on then are nowhere to be seen, it
    is taken to have lasted until `unseen_end`.
    """
    spans = _spans(known, by_role, as_of, unseen_end)
    last_wait = known[-1] if known and known[-1].start is None else _NO_RUN
    runs, free_from = [], submit
    for span in spans:
        waited = span.known
        if waited is _NO_RUN and span.start >= as_of // 1:
            waited, last_wait = last_wait, _NO_RUN
        runs.append(_run(span, len(by_role), _wait(waited, waits, free_from, span.start), models))
        free_from = span.end
    last_wait = _wait(last_wait, waits, free_from, until)
    return [*runs, last_wait] if last_wait.waited else runs


def at_most(runs: Sequence[Run], most: int) -> tuple[Run, ...]:
    """Return at most `most` runs, joining those that have the shortest waits between them."""
    if len(runs) <= most:
        return tuple(runs)

    def gap(index: int) -> float:
        return (seconds_of(runs[index].start) or math.inf) - (seconds_of(runs[index - 1].end) or 0)

    apart, kept = set(sorted(range(1, len(runs)), key=gap)[1 - most :]), [runs[0]]
    for index, run in enumerate(runs[1:], 1):
        if index in apart:
            kept.append(run)
            continue
        first = kept[-1]
        kept[-1] = structs.replace(
            first,
            waited=total([first.waited, run.waited]),
            end=run.end,
            members=tuple(map(max, first.members, run.members)),
            nodes=(nodes := _first({*first.nodes, *run.nodes})),
            node_count=max(first.node_count, run.node_count, len(nodes)),
            models=_first({*first.models, *run.models}),
        )
    return tuple(kept)


def _spans(
    known: Sequence[Run], by_role: Sequence[Sequence[Stay]], as_of: float, unseen_end: float
) -> list[_Span]:
    alike: dict[tuple[float, float], _Span] = {}
    for role, stays in enumerate(by_role):
        for stay in stays:
            if stay.start is not None:
                times = stay.start, math.inf if stay.end is None else stay.end
                if times not in alike:
                    alike[times] = _Span(*times)
                alike[times].stays.append((role, stay))
    earlier = []
    for run in known:
        if run.start is not None:
            start, end = run.start.timestamp(), seconds_of(run.end)
            if end is None:
                going_on = (e for s, e in alike if (s < as_of // 1 or s == start) and e >= start)
                end = max(going_on, default=unseen_end)
            earlier.append(_Span(start, max(end, start), run))
    spans: list[_Span] = []
    for span in sorted([*earlier, *alike.values()], key=lambda each: each.start):
        if spans and (span.start < spans[-1].end or span.start == spans[-1].start):
            last = spans[-1]
            last.end = max(last.end, span.end)
            last.stays += span.stays
            last.known = span.known if last.known is _NO_RUN else last.known
        else:
            spans.append(span)
    return spans


def _wait(known: Run, waits: Sequence[Waiting], begin: float, end: float) -> Run:
    """Return a run that has only waits: the known ones, and those between these times."""
    waited, eligible = known.waited, known.eligible
    for index, wait in enumerate(waits, 1):
        until = min(waits[index].since // 1 if index < len(waits) else math.inf, end // 1)
        if wait.reason and (seconds := until - max(wait.since // 1, begin)) > 0:
            waited = waited | {wait.reason: waited.get(wait.reason, 0) + int(seconds)}
            eligible = moment(until) if wait.reason in NOT_ELIGIBLE else eligible
    return Run(waited, eligible=eligible) if waited else _NO_RUN


def _run(span: _Span, roles: int, wait: Run, models: Mapping[str, str]) -> Run:
    known, by_role = span.known, [list[Stay]() for _ in range(roles)]
    for role, stay in span.stays:
        by_role[role].append(stay)
    members = [*known.members, *[0] * roles][:roles]
    nodes = {stay.pod.node for _, stay in span.stays if stay.pod.node}.union(known.nodes)
    made = min((stay.pod.created for _, stay in span.stays), default=span.start)
    return Run(
        waited=wait.waited,
        submit=known.submit or moment(made),
        eligible=wait.eligible,
        start=moment(span.start),
        end=moment(span.end) if span.end < math.inf else None,
        members=tuple(map(max, members, map(_most, by_role))),
        nodes=_first(nodes),
        node_count=max(known.node_count, len(nodes)),
        models=_first({*known.models, *filter(None, map(models.get, nodes))}),
    )


def _most(stays: Sequence[Stay]) -> int:
    return len(stays) if len(stays) < 2 else peak(stays)[0]


def _first(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(names)[:MAX_NODES])
