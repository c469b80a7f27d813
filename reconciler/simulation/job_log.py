"""The records of finished jobs in the scheduler's log, as the jobs of a trace."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from reconciler.model.keys import JOB_RECORD
from reconciler.model.resources import parse_resources
from reconciler.simulation.jobs import BadInput, Job, Skipped

_MARK = re.compile(rf'"event"\s*:\s*"{JOB_RECORD}"')
_LEAST_RUN_SECONDS = 1  # times are in whole seconds


class _Record(BaseModel):
    namespace: str
    name: str
    uid: str
    user: str
    queue: str
    submit: AwareDatetime
    start: AwareDatetime | None
    end: AwareDatetime
    outcome: str
    members: Annotated[int, Field(ge=0)]
    resources: dict[str, Annotated[str, Field(max_length=200)]]
    limit: Annotated[int, Field(gt=0, lt=2**31)] | None
    priority: Annotated[int, Field(ge=-(2**31), lt=2**31)] = 0


def read_job_records(lines: Iterable[str]) -> Iterator[Job | Skipped]:
    """Other lines are passed over, and so is what kubectl's --prefix and --timestamps put first."""
    seen, namesakes = set[tuple[str, float]](), Counter[str]()
    for line, text in enumerate(lines, 1):
        if not _MARK.search(text):
            continue
        try:
            record = _Record.model_validate_json(text[max(text.find("{"), 0) :])
            if (identity := (record.uid, record.end.timestamp())) in seen:
                continue  # saved logs often overlap
            seen.add(identity)
            namesakes[name := f"{record.namespace}/{record.name}"] += 1
            yield _job(record, f"{name}#{namesakes[name]}" if namesakes[name] > 1 else name, line)
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] != "json_invalid":
                raise BadInput(f"line {line}: {first['loc'][0]}: {first['msg']}") from error
            yield Skipped("?", line, f"its record is cut short or garbled: {first['ctx']['error']}")
        except ValueError as error:
            raise BadInput(f"line {line}: {error}") from error
    if not seen:
        raise BadInput(
            f'it has no line with a whole record whose event is "{JOB_RECORD}". The leader logs '
            "those, at the level info; give `kubectl logs` --tail=-1 if you select by label. "
            "If this is no log, end its name in .swf or .csv"
        )


def _job(record: _Record, id_: str, line: int) -> Job | Skipped:
    if record.start is None or not record.members:
        return Skipped(id_, line, f"it never started ({record.outcome})")
    if (
        not 0 <= record.submit.timestamp() <= record.start.timestamp() + 60
        or record.end < record.start
    ):
        raise ValueError("submit, start and end are not in that order")
    amounts = parse_resources(record.resources)
    if min(amounts.values(), default=0) < 0:
        raise ValueError("resources must not be negative")
    return Job(
        id=id_,
        submit=record.submit.timestamp(),
        run=max((record.end - record.start).total_seconds(), _LEAST_RUN_SECONDS),
        members=record.members,
        requests={n: -(-a // record.members) for n, a in amounts.items() if a and n != "pods"},
        limit=record.limit,
        user=record.user,
        queue=record.queue,
        priority=record.priority,
        line=line,
    )
