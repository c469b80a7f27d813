"""Reading a trace: SWF, our CSV, or jobs' records. See docs/simulation.md."""

import csv
import gzip
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import Literal

import orjson

from reconciler.model.config.findings import quote
from reconciler.model.quantity import parse_amount
from reconciler.model.resources import Resources
from reconciler.model.task_groups import near_miss
from reconciler.sandbox.nodes import GPU
from reconciler.simulation.job_log import read_job_records
from reconciler.simulation.jobs import ONE_CPU, BadInput, Job, Skipped

MAX_BYTES = 4 << 30
"""A trace, unpacked, which is some 40 million jobs. The whole trace is held in memory."""
MAX_SECONDS = 10**10
"""Any time in a trace, in seconds. Unix time fits, and Unix time in milliseconds does not."""

_REQUIRED = ["id", "submit", "run"]
_COLUMNS = [*_REQUIRED, "members", "cpu", "memory", "gpus", "limit", "user", "queue"]
_COLUMNS += ["priority", "annotations"]
_NUMERIC = ("submit", "run", "limit", "members", "cpu", "gpus", "priority")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_CSV_SEPARATOR = re.compile(r"[,;\t|]")
_SWF_SEPARATOR = re.compile(r"\s*+[,;|]\s*|\s+")
_SWF_SIZE = re.compile(r";\s*Max(Procs|Nodes)\s*:\s*(\d{1,18})\b", re.IGNORECASE)
_SWF_FIELDS = 18
_UNKNOWN = -1
_NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d+)([eE][+-]?\d+)?", re.ASCII)


@dataclass(slots=True)
class Trace:
    format: Literal["swf", "csv", "log"]
    jobs: list[Job] = field(default_factory=list)  # by submit time, then by id
    skipped: list[Skipped] = field(default_factory=list)
    processors: int | None = None  # if its header says


def read_trace(path: Path, most: int | None = None) -> Trace:
    """With `most`, the trace ends after that many jobs."""
    name = path.name.lower()
    reader = _READERS.get(Path(name.removesuffix(".gz")).suffix)
    if reader is None:
        raise BadInput(
            f"{path}: a trace's name ends in .swf, .csv, .log or .json, and then .gz if gzipped"
        )
    opener = gzip.open if name.endswith(".gz") else open
    try:
        with opener(path, "rb") as raw:
            raw.seek(MAX_BYTES)
            if raw.read(1):
                raise BadInput(f"it is over the limit of {MAX_BYTES >> 30} GiB; split it")
        with opener(path, "rt", encoding="utf-8-sig", newline="") as lines:
            trace = reader(lines)
        _refuse_namesakes(trace.jobs)
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: it is not UTF-8 text; save it as UTF-8") from error
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from error
    trace.jobs.sort(key=lambda job: (job.submit, job.sequence, _naturally(job.id)))
    if most is not None and most < len(trace.jobs):
        del trace.jobs[most:]
        last_line = max(job.line or 0 for job in trace.jobs)
        trace.skipped = [each for each in trace.skipped if (each.line or 0) < last_line]
    return trace


def _naturally(name: str) -> str:
    """A key by which job-9 comes before job-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) + name


def _refuse_namesakes(jobs: list[Job]) -> None:
    first: dict[str, Job] = {}
    for job in jobs:
        if (other := first.setdefault(job.id, job)) is not job:
            raise BadInput(f"line {job.line}: the id {quote(job.id)} is on line {other.line} too")


def _read_swf(lines: Iterable[str]) -> Trace:
    trace, sizes = Trace("swf"), dict[str, int]()
    for line, text in enumerate(map(str.strip, lines), 1):
        if size := _SWF_SIZE.match(text):
            sizes.setdefault(size[1].lower(), int(size[2]))
        elif text.strip(",| \t") and not text.startswith((";", "#")):
            try:
                row = _swf_row(_SWF_SEPARATOR.split(text.rstrip(",;| \t")), line)
            except ValueError as error:
                raise BadInput(f"line {line}: {error}") from error
            if isinstance(row, Job):
                trace.jobs.append(row)
            else:
                trace.skipped.append(row)
    trace.processors = sizes.get("procs") or sizes.get("nodes")
    return trace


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
    return Job(
        fields[0], submit, run, int(members), ONE_CPU, limit, user, "root.default", line=line
    )


def _read_csv(lines: Iterable[str]) -> Trace:
    trace, lines, blank = Trace("csv"), iter(lines), 0
    for header in lines:
        if _CSV_SEPARATOR.sub("", header).strip('" \r\n') not in ("", "sep="):  # Excel's hint
            break
        blank += 1
    else:
        raise BadInput(f"it is empty; its first line is a header such as {','.join(_REQUIRED)}")
    separator = _CSV_SEPARATOR.search(header)
    rows = csv.reader(
        chain([header], lines), delimiter=separator[0] if separator else ",", skipinitialspace=True
    )
    line, points = blank + 1, dict[bool, str]()
    try:
        columns = _columns(next(rows))
        line = blank + rows.line_num + 1
        for row in rows:
            if cells := dict(_cells(columns, row)):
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
    for name in filter(None, columns):
        if name not in _COLUMNS:
            meant = near_miss(name, _COLUMNS)
            hint = f"did you mean {meant}?" if meant else f"the columns are {', '.join(_COLUMNS)}"
            raise ValueError(f"unknown column {quote(name)}; {hint}")
        if columns.count(name) > 1:
            raise ValueError(f"the column {name} is there twice")
    if missing := [name for name in _REQUIRED if name not in columns]:
        raise ValueError(f"the header lacks {' and '.join(missing)}")
    return columns


def _cells(columns: list[str], row: list[str]) -> Iterator[tuple[str, str]]:
    for name, text in zip_longest(columns, map(str.strip, row), fillvalue=""):
        if text and not name:
            raise ValueError(f"{quote(text)} is in no column; quote a value that has a separator")
        if text:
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
    trace = Trace("log")
    for each in read_job_records(lines):
        if isinstance(each, Job):
            trace.jobs.append(each)
        else:
            trace.skipped.append(each)
    trace.skipped.sort(key=lambda each: each.line or 0)
    return trace


_READERS = {".swf": _read_swf, ".csv": _read_csv, ".tsv": _read_csv}
_READERS |= dict.fromkeys((".log", ".txt", ".json", ".jsonl", ".ndjson"), _read_log)
