"""What a recording says of a gang, with no scheduler of ours there to ask."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from msgspec import structs

from reconciler.model.declaration import DEFAULT_TIMEOUT, Declaration
from reconciler.model.history import Run, Story
from reconciler.model.pod import Pod
from reconciler.model.sizing import task_groups
from reconciler.model.sources.base import GangDemand
from reconciler.state.history.observed import Stay

_FOUNDING_SECONDS = 60  # a pod that is made later in a run is taken for a replacement
_PROMPT_SECONDS = 5


def declaration_of(demand: GangDemand, pods: Sequence[Pod]) -> Declaration:
    """Return the groups that a pod group or a workload makes of these members."""
    groups = task_groups(demand, pods, Counter(), {})
    if sum(each.min_members for each in groups.values()) < 2:  # its pods start singly
        groups = {name: replace(each, min_members=0) for name, each in groups.items()}
    return Declaration(groups, None, DEFAULT_TIMEOUT, "", "", (), ())


def with_assembly(story: Story, stays: Sequence[Stay], earlier: Iterable[Run]) -> Story:
    """Return it with the time for which each run lacked a member that was waiting.

    Another scheduler may bind a gang's members minutes apart, and the gang starts with its last.
    Executors that a running driver makes, and that are bound promptly, have delayed nothing.
    """
    minimums = Counter({role.name: role.minimum for role in story.roles})
    known = {run.start: run.assembly for run in earlier}
    bound = sorted((stay for stay in stays if stay.start), key=lambda stay: stay.start or 0)

    def assembled(run: Run) -> Run:
        if run.start is None:
            return run
        start, seconds, missing = run.start.timestamp(), known.get(run.start, 0), minimums.copy()
        first = None
        for stay in bound:
            began, made, group = stay.start or 0, stay.pod.created, stay.pod.ours.group or ""
            is_in_run = start <= began and (run.end is None or began < run.end.timestamp())
            if is_in_run and missing[group] > 0 and made <= start + _FOUNDING_SECONDS:
                missing[group] -= 1
                first = group if first is None else first
                is_follower = group != first and start < made >= began - _PROMPT_SECONDS
                seconds = max(seconds, 0 if is_follower else int(began - start))
        return structs.replace(run, assembly=seconds)

    return structs.replace(story, runs=tuple(map(assembled, story.runs)))
