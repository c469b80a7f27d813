"""Writing a job's story: its last version, and what has been seen since, make the next.

So a leader that has just taken over goes on from the stored version as it would from its own.
"""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import structs

from reconciler.model.config.user import NOBODY, User, UserInfoError, parse_user_info
from reconciler.model.history import (
    MAX_COUNT,
    JobRef,
    Requeued,
    RoleRecord,
    Run,
    Story,
    moment,
    seconds_of,
)
from reconciler.model.memo import remembered
from reconciler.model.pod import Pod
from reconciler.model.records import Requeue
from reconciler.model.resources import format_resources
from reconciler.model.wait_reasons import APPLICATION_REJECTED
from reconciler.model.workloads.base import Outcome
from reconciler.state.cache import Cache
from reconciler.state.history.archive import StoredStory
from reconciler.state.history.observed import Observed, Stay, Waiting, end_of, is_over, start_of
from reconciler.state.history.roles import MAX_ROLES, annotations_of, count_role, sort_into_roles
from reconciler.state.history.runs import at_most, extend_runs, peak
from reconciler.state.jobs.identity import POD
from reconciler.state.jobs.job import Job

MAX_RUNS = 20
"""Runs in a job's record. Past that, the nearest are joined."""
MAX_REQUEUES = 20
"""Requeues in a job's record. The last are kept."""
UNSEEN_END = "It was removed while no scheduler ran, so how it ended is not known"
_NAME_CHARACTERS, _MESSAGE_CHARACTERS = 253, 400
# By their pods' reason.
_UNSTARTED = {APPLICATION_REJECTED: "Rejected", "ResourceReservationTimeout": "TimedOut"}


def unreported(seen: Observed, last: StoredStory | None) -> list[Stay]:
    """Return the pods whose ends the story lacks. Another process has seen the same ones."""
    if last is None or last.is_own:
        return seen.ended or []
    return [stay for stay in seen.ended or () if stay.seen > last.as_of]


def report(
    cache: Cache, seen: Observed, last: StoredStory | None, unseen_from: float, now: float
) -> Story:
    """Return the story as of now. What is gone without a trace was there until `unseen_from`."""
    job = seen.job
    old, as_of = (last.story, last.as_of) if last else (_blank(seen), 0)
    present = (Stay(pod, start_of(pod, now)) for pod in job.pods.values() if not is_over(pod))
    stays = [*unreported(seen, last), *present]
    if last is None and stays:  # it may continue a job that ended before its story was written
        made = min(job.submitted, *(stay.pod.created for stay in stays))
        old = structs.replace(old, submit=moment(made))
    submit = old.submit.timestamp()
    roles, by_role = sort_into_roles(old.roles, stays, seen.declared)
    ended_at = end_of(job, now)
    runs = extend_runs(
        old.runs,
        by_role,
        _waits(seen, old, as_of, stays),
        cache.ledger.models,
        submit=submit,
        as_of=as_of,
        unseen_end=max(min(unseen_from, ended_at or now), min(as_of, now)) // 1,
        until=ended_at or now,
    )
    most = [max((run.members[n] for run in runs if run.members), default=0) for n in _kept(roles)]
    is_one_pod = job.kind == POD and not job.parents
    tasks_from = None if is_one_pod else submit
    counted = [
        count_role(roles[n], by_role[n], most[n], seen.declared, tasks_from) for n in _kept(roles)
    ]
    members, resources = peak(stays)
    is_larger = members > old.members
    partial = old.partial or len(roles) > MAX_ROLES or len(runs) > MAX_RUNS
    if len(roles) > MAX_ROLES:
        runs = [structs.replace(run, members=run.members[:MAX_ROLES]) for run in runs]
    story = structs.replace(
        old,
        start=old.start or (runs[0].start if runs else None),
        members=max(members, old.members),
        resources=format_resources(resources) if is_larger else old.resources,
        application=old.application or seen.application[:_NAME_CHARACTERS],
        roles=_without_needless_tasks(counted, max(members, old.members), job.end is not None),
        runs=at_most(runs, MAX_RUNS),
        requeues=_requeues(old.requeues, seen),
        reason="" if job.end else old.reason if seen.reason is None else seen.reason,
        partial=partial,
        as_of=datetime.fromtimestamp(round(now, 3), UTC),
    )
    if old.start is None:
        user = user_in(job.user_info)
        story = structs.replace(
            story,
            user=user.name[:_NAME_CHARACTERS],
            groups=() if user.groups == (user.name,) else user.groups,
            queue=job.queue[: 4 * _NAME_CHARACTERS],
        )
    if stays:
        story = _with_terms(cache, story, seen, stays)
    return _with_state(story, job, stays, ended_at)


def close_unseen(story: Story, at: float, now: float) -> Story:
    """Return the story of a job that is gone, and had not ended when it was last written."""
    end = moment(min(max(at, seconds_of(story.as_of) or 0), now))
    runs = (structs.replace(r, end=end) if r.start and not r.end else r for r in story.runs)
    return structs.replace(
        story,
        end=end,
        outcome=Outcome.CANCELLED.value,
        state=Outcome.CANCELLED.value,
        reason="",
        message=UNSEEN_END,
        runs=tuple(runs),
        partial=True,
        as_of=datetime.fromtimestamp(round(now, 3), UTC),
    )


@remembered(1024)
def user_in(user_info: str) -> User:
    try:
        return parse_user_info(user_info)
    except UserInfoError:
        return NOBODY


def _blank(seen: Observed) -> Story:
    job = seen.job
    return Story(
        namespace=job.namespace,
        name=job.name[:_NAME_CHARACTERS],
        uid=seen.id.partition("/")[2],
        user="",
        queue="",
        submit=moment(job.submitted),
        start=None,
        end=None,
        outcome=None,
        members=0,
        resources={},
        limit=job.time_limit and min(job.time_limit, MAX_COUNT),
        priority=0,
        kind=job.kind[:_NAME_CHARACTERS],
        key="" if has_lasting_uid(job) else job.key,
    )


def has_lasting_uid(job: Job) -> bool:
    """Return whether every process gives the job the same UID, whichever pod it sees first."""
    return bool(job.origin.uid) and job.uid.startswith(job.origin.uid)


def _kept(roles: Sequence[RoleRecord]) -> range:
    return range(min(len(roles), MAX_ROLES))


def _waits(seen: Observed, old: Story, as_of: float, stays: Sequence[Stay]) -> list[Waiting]:
    """Return the job's waits since its last story.

    The stored reason lasts until this process learned of another, or the job started.
    """
    waits = [Waiting(max(each.since, as_of), each.reason) for each in seen.waits]
    if not old.reason:
        return waits
    starts = (stay.start for stay in stays if stay.start and stay.start >= as_of // 1)
    start = min(starts, default=math.inf)
    stop = [Waiting(start, "")] if start < (waits[0].since if waits else math.inf) else []
    return [Waiting(as_of, old.reason), *stop, *waits]


def _without_needless_tasks(
    roles: list[RoleRecord], members: int, has_ended: bool
) -> tuple[RoleRecord, ...]:
    """Return the roles without tasks if the job is one pod at a time, since its runs say all."""
    if members < 2 and len(roles) == 1 and roles[0].tasks:
        (role,) = roles
        if has_ended or role.tasks[0].ran is None:
            return (structs.replace(role, tasks=()),)
    return tuple(roles)


def _requeues(known: Sequence[Requeued], seen: Observed) -> tuple[Requeued, ...]:
    if (record := seen.job.record) is None:
        return tuple(known)
    by_number = {each.number: each for each in known}
    for each in filter(None, (*seen.requeues, record.earlier, record.requeue)):
        by_number[each.count] = _requeued(each)
    count = record.requeue.count if record.requeue else 0  # a later one was called off
    return tuple(by_number[n] for n in sorted(by_number) if n <= count)[-MAX_REQUEUES:]


def _requeued(requeue: Requeue) -> Requeued:
    namespace, _, name = requeue.by.partition("/")
    return Requeued(
        number=requeue.count,
        at=moment(requeue.at),
        reason=requeue.reason,
        note=requeue.note[: 2 * _MESSAGE_CHARACTERS],
        by=JobRef(namespace, name[:_NAME_CHARACTERS]) if name else None,
        pods=requeue.pods,
        whole=requeue.whole,
        lost=requeue.lost,
        moves=requeue.moves,
    )


def _with_terms(cache: Cache, story: Story, seen: Observed, stays: Sequence[Stay]) -> Story:
    """Return the story with its pods' limit, priority, grace and scheduling annotations."""
    job, first = seen.job, min((stay.pod for stay in stays), key=lambda pod: pod.age_order)
    limit = max(stay.pod.own_limit or 0 for stay in stays) or job.time_limit
    return structs.replace(
        story,
        limit=min(limit + job.extension, MAX_COUNT) if limit else story.limit,
        priority=first.priority,
        sequence=story.sequence or first.sequence,
        grace=min(max(first.grace, 0), MAX_COUNT),
        preempts=first.ours.may_preempt,
        annotations=story.annotations | annotations_of(cache, first, seen.declared),
    )


def _with_state(story: Story, job: Job, stays: Sequence[Stay], ended_at: float | None) -> Story:
    if (end := job.end) is None or ended_at is None:
        return structs.replace(story, state=job.state.value, end=None, outcome=None, message="")
    if story.end and all(stay.pod.created <= story.end.timestamp() for stay in stays):
        return story  # a process that came later has seen less of its end
    outcome = "Succeeded" if end.outcome is Outcome.COMPLETED else end.outcome.value
    if story.start is None:
        outcome = next(filter(None, (_why_unstarted(stay.pod) for stay in stays)), outcome)
    return structs.replace(
        story,
        state=job.state.value,
        end=max([moment(ended_at), story.submit, *filter(None, map(_last_of, story.runs))]),
        outcome=outcome,
        message=end.message[:_MESSAGE_CHARACTERS],
    )


def _last_of(run: Run) -> datetime | None:
    return run.end or run.start


def _why_unstarted(pod: Pod) -> str | None:
    condition = pod.ours.condition
    return _UNSTARTED.get(condition.reason) if condition and pod.phase == "Failed" else None
