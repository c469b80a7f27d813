"""What a job's story becomes in a replay: a rigid gang for each of its runs, and lone pods.

Runs that a requeue has parted are one gang, which the replay has to preempt by itself.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from reconciler.model import keys
from reconciler.model.history import NOT_ELIGIBLE, Requeued, RoleRecord, Run, Story, seconds_of
from reconciler.model.resources import Resources, parse_resources
from reconciler.model.shape import PLACEMENT_FIELDS, make_shape
from reconciler.model.sources import catalog
from reconciler.simulation.jobs import Group, Job, RealState, Skipped, made_of, split

MAX_TASKS = 100_000
"""Pods of one recorded job that start singly. A job with more is skipped."""
_LEAST_RUN_SECONDS = 1  # times are in whole seconds
_SKEW_SECONDS = 60  # between the clocks that stamp a submission and a start
_ROUNDING_SECONDS = 2
# These would put a pod in another application, queue or gang than its record gives.
_METADATA_KEYS = frozenset((keys.APP_ID, keys.QUEUE, "applicationId", "queue", *catalog.KEYS))


def jobs_of(story: Story, id_: str, line: int, last: float) -> Iterator[Job | Skipped]:
    """Yield the jobs that replay a story, or raise ValueError.

    What had not ended runs past `last`, the end of the trace.
    """
    has_started = story.start is not None and story.members > 0
    if not (has_started or _could_have_started(story)):
        why = f"never started ({story.outcome})" if story.end else "had not started"
        yield Skipped(id_, line, f"it {why}")
        return
    submit = story.submit.timestamp()
    start = _time(story.start, submit)
    end = seconds_of(story.end) or max(last, start) + _ROUNDING_SECONDS
    if not 0 <= submit <= start + _SKEW_SECONDS or end < start - _SKEW_SECONDS:
        raise ValueError("submit, start and end are not in that order")
    whole = Job(
        id=id_,
        submit=submit,
        run=max(end - start, _LEAST_RUN_SECONDS),
        members=story.members,
        requests=split(_amounts(story.resources), story.members or 1),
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
    counts = (each.count for role in story.roles for each in role.tasks)
    if sum(counts if has_started else (role.waiting for role in story.roles)) > MAX_TASKS:
        yield Skipped(id_, line, f"it has more than {MAX_TASKS:,} pods that start singly")
        return
    groups = _groups(story.roles)
    # An application's later pods have the queue position of its first.
    if story.application and runs and not story.gated:
        whole = replace(whole, waits_since=seconds_of(runs[0].submit))
    gangs = (_gang(whole, story, groups, each, end) for each in _chains(runs, story.requeues))
    pieces = [*(job for each in gangs for job in each), *_tasks(whole, story, groups, end)]
    if not has_started:
        pieces = list(_unstarted(whole, story, groups, end))
    for number, piece in enumerate(pieces or [_ending(whole, story.end is None, end)], 1):
        yield replace(piece, id=f"{id_}/{number}") if len(pieces) > 1 else piece


def _could_have_started(story: Story) -> bool:
    """Return whether it has had pods that only a scheduler kept waiting."""
    is_held = story.reason in NOT_ELIGIBLE or story.state in NOT_ELIGIBLE
    has_pods = any(role.waiting for role in story.roles)
    return has_pods and not is_held and story.outcome != "Rejected"


def _ending(job: Job, is_running: bool, end: float) -> Job:
    return replace(job, real_state=RealState.RUNNING, until=end) if is_running else job


def _waiting(job: Job, story: Story, end: float) -> Job:
    """Return the job as one that never started.

    How long it would have run is not known, so it runs for as long as it really waited.
    """
    fate = RealState.WITHDRAWN if story.end else RealState.WAITING
    return replace(job, run=_LEAST_RUN_SECONDS, started=None, real_state=fate, until=end)


def _unstarted(whole: Job, story: Story, groups: Sequence[Group], end: float) -> Iterator[Job]:
    held_until = seconds_of(story.runs[-1].eligible) if story.runs else None
    whole = replace(_waiting(whole, story, end), held_until=held_until)
    gang, singles = list[Group](), list[Group]()
    for role, group in zip(story.roles, groups, strict=True):
        if minimum := role.minimum and (group.minimum or min(role.minimum, role.waiting)):
            gang.append(group._replace(members=min(role.waiting, minimum), minimum=minimum))
        else:
            singles += [group._replace(members=1, minimum=0)] * role.waiting
    if any(group.members for group in gang):
        yield made_of(whole, gang)
    yield from (made_of(whole, [group]) for group in singles)


def _amounts(quantities: Mapping[str, str]) -> Resources:
    amounts = parse_resources(quantities)
    if min(amounts.values(), default=0) < 0:
        raise ValueError("resources must not be negative")
    return {name: amount for name, amount in amounts.items() if amount and name != "pods"}


def _groups(roles: Sequence[RoleRecord]) -> list[Group]:
    """Return a group for each role.

    Roles with one name shared their task group's minimum, and here each gets its own.
    """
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
    started, submit = _time(last.start, end) + last.assembly, _time(first.submit, whole.submit)
    if story.gated and first is story.runs[0]:
        submit = whole.submit
    lengths = [
        max(_time(run.end, end) - _time(run.start, end) - run.assembly, _LEAST_RUN_SECONDS)
        for run in chain
    ]
    members, extras, is_partial = list[Group](), list[Group](), False
    is_running = last.end is None
    for role, group, count in zip(story.roles, groups, last.members, strict=False):
        # Another scheduler may have bound a part of a gang, whose other members still wait.
        lacking = min(role.waiting, max(group.minimum - count, 0)) if is_running else 0
        is_partial, count = is_partial or lacking > 0, count + lacking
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
    whole = _ending(whole, is_running, end)
    gang = replace(
        made_of(whole, members),
        submit=submit,
        run=lengths[-1],
        held_until=seconds_of(first.eligible),
        stop_seconds=min(max(stops, default=0), whole.grace),
        comes_back=ended[-1][1] is None,
        longer_runs=[sum(lengths[n:]) for n in range(len(chain) - 1)] if saves_its_work else (),
        started=started,
        ran_on=() if extras else _nodes_of(last, members),
    )
    yield _waiting(gang, story, end) if is_partial else gang
    for group in extras:
        yield replace(
            made_of(whole, [group]),
            submit=started,
            run=lengths[-1],
            started=None,
            comes_back=False,
        )


def _nodes_of(run: Run, groups: Sequence[Group]) -> Sequence[str]:
    """Return each member's node, where the run's list of nodes leaves no doubt."""
    members = sum(group.members for group in groups)
    if run.node_count == 1:
        return run.nodes * members
    return run.nodes if len(groups) == 1 and len(run.nodes) == members else ()


def _tasks(whole: Job, story: Story, groups: Sequence[Group], end: float) -> Iterator[Job]:
    """Yield a job for each pod that started singly.

    One that was requeued does not come back, since its replacement is a task too.
    """
    held_until = seconds_of(story.runs[0].eligible) if story.runs else None
    for role, group in zip(story.roles, groups, strict=True):
        one = made_of(whole, [group._replace(members=1, minimum=0)])
        for each in role.tasks:
            submit = whole.submit + each.after
            ran = end - submit - each.waited if each.ran is None else each.ran
            is_first = story.gated and submit <= _time(story.start, end) + _ROUNDING_SECONDS
            task = replace(
                _ending(one, each.ran is None and story.end is None, end),
                submit=whole.submit if is_first else submit,
                run=max(ran, _LEAST_RUN_SECONDS),
                held_until=held_until,
                comes_back=not story.requeues,
                started=submit + each.waited,
            )
            yield from [task] * each.count


def _time(time: datetime | None, otherwise: float) -> float:
    return time.timestamp() if time else otherwise
