"""What a job's story becomes in a replay: a rigid gang for each of its runs, and lone pods.

Runs that a requeue has parted are one gang, which the replay has to preempt by itself.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from reconciler.model import keys
from reconciler.model.history import Requeued, RoleRecord, Run, Story, seconds_of
from reconciler.model.resources import Resources, parse_resources, scaled, total
from reconciler.model.shape import PLACEMENT_FIELDS, make_shape
from reconciler.model.sources import catalog
from reconciler.simulation.jobs import Group, Job, Skipped

MAX_TASKS = 100_000
"""Pods of one recorded job that start singly. A job with more is skipped."""
_LEAST_RUN_SECONDS = 1  # times are in whole seconds
_SKEW_SECONDS = 60  # between the clocks that stamp a submission and a start
_ROUNDING_SECONDS = 2
# These would put a pod in another application, queue or gang than its record gives.
_METADATA_KEYS = frozenset((keys.APP_ID, keys.QUEUE, "applicationId", "queue", *catalog.KEYS))


def jobs_of(story: Story, id_: str, line: int, last: float) -> Iterator[Job | Skipped]:
    """What had not ended runs past `last`, the end of the trace. Raises ValueError."""
    if story.start is None or not story.members:
        why = f"never started ({story.outcome})" if story.end else "had not started"
        yield Skipped(id_, line, f"it {why}")
        return
    submit, start = story.submit.timestamp(), story.start.timestamp()
    end = seconds_of(story.end) or max(last, start) + _ROUNDING_SECONDS
    if not 0 <= submit <= start + _SKEW_SECONDS or end < start:
        raise ValueError("submit, start and end are not in that order")
    whole = Job(
        id=id_,
        submit=submit,
        run=max(end - start, _LEAST_RUN_SECONDS),
        members=story.members,
        requests=_split(_amounts(story.resources), story.members),
        limit=story.limit,
        user=story.user,
        queue=story.queue,
        priority=story.priority or 0,
        annotations=story.annotations,
        line=line,
        namespace=story.namespace,
        user_groups=story.groups,
        sequence=story.sequence,
        grace=story.grace,
        preempts=story.preempts,
        started=start,
    )
    runs = [run for run in story.runs if run.start]
    if sum(each.count for role in story.roles for each in role.tasks) > MAX_TASKS:
        yield Skipped(id_, line, f"it has more than {MAX_TASKS:,} pods that start singly")
        return
    groups = _groups(story.roles)
    if story.application and runs:  # its later pods have the place in line of its first
        whole = replace(whole, waits_since=seconds_of(runs[0].submit))
    gangs = (_gang(whole, story, groups, each, end) for each in _chains(runs, story.requeues))
    pieces = [*(job for each in gangs for job in each), *_tasks(whole, story, groups, end)]
    for number, piece in enumerate(pieces or [whole], 1):
        yield replace(piece, id=f"{id_}/{number}") if len(pieces) > 1 else piece


def _amounts(quantities: Mapping[str, str]) -> Resources:
    amounts = parse_resources(quantities)
    if min(amounts.values(), default=0) < 0:
        raise ValueError("resources must not be negative")
    return {name: amount for name, amount in amounts.items() if amount and name != "pods"}


def _split(amounts: Resources, members: int) -> Resources:
    return {name: -(-amount // members) for name, amount in amounts.items()}


def _groups(roles: Sequence[RoleRecord]) -> list[Group]:
    """Roles of one name have shared that group's minimum, and here each gets its own."""
    namesakes, groups = Counter(role.name for role in roles), []
    for index, role in enumerate(roles):
        placement = {key: each for key, each in role.placement.items() if key in PLACEMENT_FIELDS}
        try:
            make_shape({}, {}, placement)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise ValueError(f"roles[{index}].placement is not as in a pod: {error!r}") from error
        is_alone = bool(role.name) and namesakes[role.name] == 1
        groups.append(
            Group(
                name=role.name if is_alone else f"{role.name}-{index}",
                members=role.members,
                minimum=role.minimum if is_alone else min(role.minimum, role.members),
                requests=_amounts(role.requests),
                placement=placement,
                labels={
                    key: each for key, each in role.labels.items() if key not in _METADATA_KEYS
                },
                host_ports=role.host_ports,
            )
        )
    return groups


def _requeue_in(run: Run, requeues: Sequence[Requeued]) -> Requeued | None:
    """Return the requeue that has ended the run."""
    start, end = run.start, run.end
    ending = (each for each in requeues if each.whole and start and end and start <= each.at <= end)
    return next(ending, None)


def _chains(runs: Sequence[Run], requeues: Sequence[Requeued]) -> Iterator[list[Run]]:
    chain: list[Run] = []
    for run in runs:
        chain.append(run)
        if run is runs[-1] or _requeue_in(run, requeues) is None:
            yield chain
            chain = []


def _gang(
    whole: Job, story: Story, groups: Sequence[Group], chain: Sequence[Run], end: float
) -> Iterator[Job]:
    """Yield the gang or the lone pod of these runs, and then each member past a minimum."""
    first, last = chain[0], chain[-1]
    started, submit = _time(last.start, end), _time(first.submit, whole.submit)
    lengths = [max(_time(r.end, end) - _time(r.start, end), _LEAST_RUN_SECONDS) for r in chain]
    members, extras = list[Group](), list[Group]()
    for role, group, count in zip(story.roles, groups, last.members, strict=False):
        if group.minimum and (count or not role.members):
            members.append(group._replace(members=min(count, group.minimum)))
            extras += [group._replace(members=1, minimum=0)] * min(count - group.minimum, MAX_TASKS)
        elif count and not role.tasks:
            members.append(group._replace(members=count, minimum=count if count > 1 else 0))
    if not any(group.members for group in members):
        return
    ended = [(run, _requeue_in(run, story.requeues)) for run in chain]
    stops = [
        (run.end - requeue.at).total_seconds() for run, requeue in ended if requeue and run.end
    ]
    saves_its_work = max(lengths[:-1], default=-_ROUNDING_SECONDS) + _ROUNDING_SECONDS > lengths[-1]
    yield replace(
        _made_of(whole, members),
        submit=submit,
        run=lengths[-1],
        held_until=seconds_of(first.eligible),
        stop_seconds=min(max(stops, default=0), whole.grace),
        comes_back=ended[-1][1] is None,
        longer_runs=[sum(lengths[n:]) for n in range(len(chain) - 1)] if saves_its_work else (),
        started=started,
    )
    for group in extras:
        yield replace(
            _made_of(whole, [group]),
            submit=started,
            run=lengths[-1],
            started=None,
            comes_back=False,
        )


def _tasks(whole: Job, story: Story, groups: Sequence[Group], end: float) -> Iterator[Job]:
    """A task that was preempted does not come back, since its replacement is a task too."""
    held_until = seconds_of(story.runs[0].eligible) if story.runs else None
    for role, group in zip(story.roles, groups, strict=True):
        one = _made_of(whole, [group._replace(members=1, minimum=0)])
        for each in role.tasks:
            submit = whole.submit + each.after
            ran = end - submit - each.waited if each.ran is None else each.ran
            task = replace(
                one,
                submit=submit,
                run=max(ran, _LEAST_RUN_SECONDS),
                held_until=held_until,
                comes_back=False,
                started=submit + each.waited,
            )
            yield from [task] * each.count


def _made_of(job: Job, groups: Sequence[Group]) -> Job:
    members = sum(group.members for group in groups)
    requests = total(scaled(group.requests, group.members) for group in groups)
    return replace(job, groups=groups, members=members, requests=_split(requests, members))


def _time(time: datetime | None, otherwise: float) -> float:
    return time.timestamp() if time else otherwise
