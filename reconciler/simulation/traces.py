"""Reading a trace: a recording, jobs' records, Slurm's `sacct`, SWF or our CSV.

A recording and `sacct` are known by their first lines. The name of any other trace ends in `.swf`,
`.csv` or `.tsv` or, for jobs' records, in `.json`, `.jsonl`, `.ndjson`, `.log` or `.txt`. Add `.gz`
if it is gzipped. Rows can be in any order. Jobs of one moment come in the order of their ids,
`job-9` before `job-10`. A job that is larger than the cluster is skipped and named. One that is
rejected, or still waits a day after the cluster has fallen idle for good, is named as never
started. The exit code is 1 if no job starts, or if the scheduler meets a bug.

In SWF a job has field 8, or else field 5, members of one CPU, in `root.default`. Field 2 is its
submit time, 3 its real wait, 4 its run time, 9 its limit and 12 its user. Partial runs, of status 2
to 4, are added up unless another row has the whole job.

A CSV is UTF-8, with commas, semicolons, tabs or bars. Lines above its header are passed over. A
column that is not read gets a warning, or an error if it looks like a misspelling of one that is. A
GPU job tolerates the taint `nvidia.com/gpu`.
"""

import csv
import gzip
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Literal

import orjson

from reconciler.model.config.findings import quote
from reconciler.model.quantity import parse_amount
from reconciler.model.resources import Resources
from reconciler.model.task_groups import near_miss
from reconciler.sandbox.nodes import GPU
from reconciler.simulation.job_log import read_job_records
from reconciler.simulation.jobs import MAX_SECONDS, ONE_CPU, TOTALS, BadInput, Job, Skipped, torn
from reconciler.simulation.open_ends import with_likely_runs
from reconciler.simulation.recordings import Recording, is_heartbeat, read_recording
from reconciler.simulation.sacct import is_sacct_header, read_sacct

MAX_BYTES = 4 << 30
"""A trace, unpacked, which is some 40 million jobs. The whole trace is held in memory."""
COLUMNS = {
    "id": "Required, and unique.",
    "submit": "Required. When the job comes, in seconds.",
    "run": "Required. For how many seconds it runs.",
    "members": "How many pods start together. The default is 1.",
    "cpu": "Of each member, as in a pod: `500m`. The default is 1.",
    "memory": "Of each member, as in a pod: `64Gi`.",
    "gpus": "Of each member.",
    "limit": "Its time limit, in seconds.",
    "user": "The default is `nobody`.",
    "queue": "The queue that its pods ask for. Placement rules decide.",
    "priority": "Its pods' priority. The default is 0.",
    "annotations": "A JSON object of strings, which is put on each pod.",
}
"""The columns of a CSV trace, in any order and letter case. Others get a warning."""

_REQUIRED = ["id", "submit", "run"]
_HEAD_LINES = 50  # in which a header is looked for
_NUMERIC = ("submit", "run", "limit", "members", "cpu", "gpus", "priority")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_CSV_SEPARATOR = re.compile(r"[,;\t|]")
_SWF_SEPARATOR = re.compile(r"\s*+[,;|]\s*|\s+")
_SWF_SIZE = re.compile(r";\s*Max(Procs|Nodes)\s*:\s*(\d{1,18})\b", re.IGNORECASE)
_SWF_FIELDS = 18
_SWF_PARTIAL = (2, 3, 4)  # the statuses of the rows of a job that was checkpointed
_UNKNOWN = -1
_NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d+)([eE][+-]?\d+)?", re.ASCII)


@dataclass(slots=True)
class Trace:
    format: Literal["swf", "csv", "log", "sacct", "recording"]
    jobs: list[Job] = field(default_factory=list)  # by submit time, then by id
    skipped: list[Skipped] = field(default_factory=list)
    processors: int | None = None  # if its header says
    recording: Recording | None = None
    warnings: list[str] = field(default_factory=list)

    def add(self, rows: Iterable[Job | Skipped]) -> "Trace":
        for each in rows:
            if isinstance(each, Job):
                self.jobs.append(each)
            else:
                self.skipped.append(each)
        self.skipped.sort(key=lambda each: each.line or 0)
        return self


def read_trace(path: Path, most: int | None = None) -> Trace:
    """Read a trace, or raise BadInput. With `most`, it ends after that many jobs."""
    name = path.name.lower()
    opener = gzip.open if name.endswith(".gz") else open
    try:
        with opener(path, "rb") as raw:
            raw.seek(MAX_BYTES)
            if raw.read(1):
                raise BadInput(f"it is over the limit of {MAX_BYTES >> 30} GiB; split it")
        with opener(path, "rt", encoding="utf-8-sig", newline="") as lines:
            head = list(islice(lines, _HEAD_LINES))
            trace = _reader_for(name, head)(chain(head, lines))
        _refuse_namesakes(trace.jobs)
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: it is not UTF-8 text; save it as UTF-8") from error
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from error
    trace.jobs = with_likely_runs(trace.jobs)
    trace.jobs.sort(key=lambda job: (job.submit, job.sequence, _naturally(job.id)))
    if most is not None and most < len(trace.jobs):
        del trace.jobs[most:]
        last_line = max(job.line or 0 for job in trace.jobs)
        trace.skipped = [each for each in trace.skipped if (each.line or 0) < last_line]
    return trace


def _reader_for(name: str, head: list[str]) -> Callable[[Iterable[str]], Trace]:
    """Return the reader for a trace.

    A recording and `sacct` are known by their first lines, and the others by their names.
    """
    if any(map(is_heartbeat, head)):
        return _read_recording
    if any(is_sacct_header(text) and not _is_csv_header(text) for text in head):
        return _read_sacct
    if reader := _READERS.get(Path(name.removesuffix(".gz")).suffix):
        return reader
    raise BadInput(
        "it is no recording, and has no header of `sacct -P`. The name of any other trace ends in "
        ".swf, .csv, .log or .json, and then .gz if gzipped"
    )


def _naturally(name: str) -> str:
    """Return a sort key by which job-9 comes before job-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) + name


def _refuse_namesakes(jobs: list[Job]) -> None:
    first: dict[str, Job] = {}
    for job in jobs:
        if (other := first.setdefault(job.id, job)) is not job:
            raise BadInput(f"line {job.line}: the id {quote(job.id)} is on line {other.line} too")


def _read_swf(lines: Iterable[str]) -> Trace:
    trace, sizes = Trace("swf"), dict[str, int]()
    rows, parts = list[Job | Skipped](), dict[str, list[tuple[list[str], int]]]()
    for line, whole_line in enumerate(lines, 1):
        if size := _SWF_SIZE.match(text := whole_line.strip()):
            sizes.setdefault(size[1].lower(), int(size[2]))
        elif text.strip(",| \t") and not text.startswith((";", "#")):
            fields = _SWF_SEPARATOR.split(text.rstrip(",;| \t"))
            try:
                row = _swf_row(fields, line)
                if _number("field 11 (status)", fields[10]) in _SWF_PARTIAL:
                    parts.setdefault(row.id, []).append((fields, line))
                else:
                    rows.append(row)
            except ValueError as error:
                if not (_is_torn(whole_line) and len(fields) < _SWF_FIELDS):
                    raise BadInput(f"line {line}: {error}") from error
                trace.warnings.append(torn(line, error))
    summed = {row.id for row in rows} if parts else ()
    rows += (_swf_row_of_parts(each) for id_, each in parts.items() if id_ not in summed)
    trace.processors = sizes.get("procs") or sizes.get("nodes")
    return trace.add(rows)


def _is_torn(last_line: str) -> bool:
    return not last_line.endswith(("\n", "\r"))


def _swf_row_of_parts(parts: list[tuple[list[str], int]]) -> Job | Skipped:
    """Return a job whose partial runs no row sums up. The first of them has its submission."""
    fields, line = min(parts, key=lambda part: (float(part[0][1]) < 0, float(part[0][1])))
    run = min(sum(max(float(each[3]), 0) for each, _ in parts), MAX_SECONDS)
    return _swf_row([*fields[:3], repr(run), *fields[4:]], line)


def _swf_row(fields: list[str], line: int) -> Job | Skipped:
    if len(fields) != _SWF_FIELDS:
        raise ValueError(f"a job has {_SWF_FIELDS} fields, not {len(fields)}; ; starts a comment")

    def known(number: int, meaning: str, read: Callable[[str, str], float]) -> float | None:
        name, text = f"field {number} ({meaning})", fields[number - 1]
        return None if _number(name, text) == _UNKNOWN else read(name, text)

    submit, run = known(2, "submit time", _seconds), known(4, "run time", _seconds)
    members = known(8, "processors asked", _count) or known(5, "processors given", _count)
    limit = known(9, "time limit", _seconds) or None
    if submit is None or not run or not members:
        lacking = "submit time" if submit is None else "processors" if run else "run time"
        return Skipped(fields[0], line, f"it has no {lacking}")
    user = None if fields[11] == str(_UNKNOWN) else fields[11]
    job = Job(fields[0], submit, run, int(members), ONE_CPU, limit, user, "root.default", line=line)
    waited = _number("field 3 (wait time)", fields[2])
    return replace(job, started=submit + waited) if 0 <= waited <= MAX_SECONDS else job


def _is_csv_header(text: str, least: int = len(_REQUIRED)) -> bool:
    names = {name.strip('" \r\n').lower() for name in _CSV_SEPARATOR.split(text)}
    return len(names.intersection(_REQUIRED)) >= least


def _read_csv(all_lines: Iterable[str]) -> Trace:
    """Read our CSV. A title or the like above the header is skipped."""
    trace, rest = Trace("csv"), iter(all_lines)
    head = list(islice(rest, _HEAD_LINES))
    blank = next((n for n, text in enumerate(head) if _is_csv_header(text, least=2)), 0)
    lines = chain(head[blank:], rest)
    for header in lines:
        if _CSV_SEPARATOR.sub("", header).strip('" \r\n') not in ("", "sep="):  # Excel's hint
            break
        blank += 1
    else:
        raise BadInput(f"it is empty; its first line is a header such as {','.join(_REQUIRED)}")
    last = [header]

    def noted() -> Iterator[str]:
        for last[0] in chain([header], lines):
            yield last[0]

    separator = _CSV_SEPARATOR.search(header)
    rows = csv.reader(noted(), delimiter=separator[0] if separator else ",", skipinitialspace=True)
    line, points = blank + 1, dict[bool, str]()
    try:
        columns = _columns(next(rows))
        if unread := [name for name in columns if name and name not in COLUMNS]:
            trace.warnings.append(
                f"line {line}: the column(s) {', '.join(map(quote, unread[:20]))} are not read; "
                f"those that are: {', '.join(COLUMNS)}"
            )
        needed = 1 + max(map(columns.index, _REQUIRED))
        line = blank + rows.line_num + 1
        for row in rows:
            if any(row) and len(row) < needed and _is_torn(last[0]):
                trace.warnings.append(torn(line, ValueError(f"it has {len(row)} field(s)")))
            elif (cells := dict(_cells(columns, row))).get("id", "").lower() in TOTALS:
                trace.skipped.append(Skipped(cells["id"], line, "it is a sum, and no job"))
            elif cells:
                trace.jobs.append(_csv_job(cells, line))
                for name in (name for name in _NUMERIC if "." in cells.get(name, "")):
                    place = f"line {line}: {name} is {cells[name]:.80}"
                    points.setdefault(bool(_MAYBE_THOUSANDS.fullmatch(cells[name])), place)
            line = blank + rows.line_num + 1
    except UnicodeDecodeError:
        raise
    except (ValueError, csv.Error) as error:
        raise BadInput(f"line {line}: {error}") from error
    # Spreadsheets write semicolons where the comma is the decimal mark.
    if rows.dialect.delimiter == ";" and points.keys() == {True}:
        raise BadInput(
            f"{points[True]}, where the point may mark thousands or decimals; "
            "remove it, or add a 0 at the end"
        )
    return trace


def _columns(header: list[str]) -> list[str]:
    columns = [name.strip().lower() for name in header]
    absent = [name for name in COLUMNS if name not in columns]
    for name in filter(None, columns):
        # To pass over a misspelt one would replay other jobs than were meant.
        if name not in COLUMNS and (meant := near_miss(name, absent)):
            raise ValueError(f"unknown column {quote(name)}; did you mean {meant}?")
        if name in COLUMNS and columns.count(name) > 1:
            raise ValueError(f"the column {name} is there twice")
    if missing := [name for name in _REQUIRED if name not in columns]:
        known = ", ".join(COLUMNS)
        raise ValueError(f"the header lacks {' and '.join(missing)}; the columns are {known}")
    return columns


def _cells(columns: list[str], row: list[str]) -> Iterator[tuple[str, str]]:
    for name, text in zip_longest(columns, map(str.strip, row), fillvalue=""):
        if text and not name:
            raise ValueError(f"{quote(text)} is in no column; quote a value that has a separator")
        if text and name in COLUMNS:
            yield name, unicodedata.normalize("NFC", text)


def _csv_job(cells: dict[str, str], line: int) -> Job:
    if missing := [name for name in _REQUIRED if name not in cells]:
        raise ValueError(f"the job has no {' and no '.join(missing)}")
    members = _count("members", cells.get("members", "1"))
    limit = _seconds("limit", cells["limit"]) if "limit" in cells else None
    if 0 in (members, limit):
        raise ValueError(f"{'limit' if members else 'members'} is 0; leave it empty, or raise it")
    priority = _number("priority", cells.get("priority", "0"))
    if not priority.is_integer() or abs(priority) >= 2**31:
        raise ValueError(f"priority is {cells['priority']:.80}, and must be a 32-bit whole number")
    return Job(
        id=cells["id"],
        submit=_seconds("submit", cells["submit"]),
        run=_seconds("run", cells["run"]),
        members=members,
        requests=_requests(cells.get("cpu", "1"), cells.get("memory", "0"), cells.get("gpus", "0")),
        limit=limit,
        user=cells.get("user"),
        queue=cells.get("queue"),
        priority=int(priority),
        annotations=_annotations(cells["annotations"]) if "annotations" in cells else None,
        line=line,
    )


@lru_cache(maxsize=4096)
def _requests(cpu: str, memory: str, gpus: str) -> Resources:
    amounts = {"cpu": _quantity("cpu", cpu), "memory": _quantity("memory", memory)}
    return {name: n for name, n in (amounts | {GPU: _count("gpus", gpus)}).items() if n}


def _quantity(name: str, text: str) -> int:
    try:
        amount = parse_amount(name, text[:200])
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
    if amount < 0:
        raise ValueError(f"{name} is {text:.80}, and must not be negative")
    return amount


def _annotations(text: str) -> dict[str, str]:
    try:
        decoded = orjson.loads(text)
    except orjson.JSONDecodeError:
        decoded = None
    if not isinstance(decoded, dict) or not all(isinstance(v, str) for v in decoded.values()):
        raise ValueError(f"annotations is {quote(text)}, and must be a JSON object of strings")
    return decoded


def _number(name: str, text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{name} is {quote(text)}, and must be a plain number, as 1200 or 0.5 are")
    return float(text)


def _seconds(name: str, text: str) -> float:
    seconds = _number(name, text)
    if seconds < 0:
        raise ValueError(f"{name} is {text:.80}, and a time must not be negative")
    if seconds > MAX_SECONDS:
        raise ValueError(f"{name} is {quote(text)}, and the most is {MAX_SECONDS:,} seconds")
    return seconds


def _count(name: str, text: str) -> int:
    count = _number(name, text)
    if count < 0 or not count.is_integer():
        raise ValueError(f"{name} is {quote(text)}, and must be a whole number, not negative")
    return int(count)


def _read_log(lines: Iterable[str]) -> Trace:
    return Trace("log").add(read_job_records(lines))


def _read_sacct(lines: Iterable[str]) -> Trace:
    trace = Trace("sacct")
    return trace.add(read_sacct(lines, trace.warnings.append))


def _read_recording(lines: Iterable[str]) -> Trace:
    trace = Trace("recording")
    trace.recording, rows = read_recording(lines, trace.warnings.append)
    return trace.add(rows)


_READERS = {".swf": _read_swf, ".csv": _read_csv, ".tsv": _read_csv}
_READERS |= dict.fromkeys((".log", ".txt", ".json", ".jsonl", ".ndjson"), _read_log)
