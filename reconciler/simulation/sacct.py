"""Reading what Slurm's `sacct -P` prints.

The columns can be in any order, and others are passed over. `--parsable` and `--delimiter` work
too. A job is a gang with one member for each of its nodes. Each run of a requeued job is a job,
`ID#2` and so on. Exports can be joined, also if they overlap.
"""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

from reconciler.model.config.findings import quote
from reconciler.model.resources import Resources
from reconciler.sandbox.nodes import GPU
from reconciler.simulation.jobs import (
    GPU_TOLERATION,
    MAX_SECONDS,
    TOTALS,
    BadInput,
    Group,
    Job,
    RealState,
    Skipped,
    made_of,
    torn,
)

COMMAND = (
    "sacct -a -X -D -P -S now-7days "
    "-o JobID,User,Account,Partition,Submit,Eligible,Start,End,Timelimit,State,ReqTRES,AllocTRES"
)
COLUMNS = {
    "JobID, JobIDRaw": "Required. Steps such as `12.batch` are passed over. Each task of an array "
    "is a job, and the parts of a heterogeneous job are one.",
    "Submit, Eligible": "One is required. A job is held until it was eligible.",
    "Start, End, Elapsed, ElapsedRaw": "A start and an end, or the elapsed time, are required. "
    "Times are as `2026-01-31T08:00:00`, taken for UTC, or Unix seconds.",
    "AllocTRES, ReqTRES": "Its nodes, CPUs, memory and GPUs, of any type.",
    "AllocNodes, NNodes, ReqNodes, AllocCPUS, NCPUS, ReqCPUS, ReqMem, AllocGRES, ReqGRES": "Stand "
    "in for what those lack. Some column must give a size.",
    "Timelimit, TimelimitRaw": "Its time limit. `UNLIMITED` and `Partition_Limit` are none.",
    "User, UID, Account, Partition": "The account is its namespace and its user's group, and the "
    "partition its queue.",
    "State": "Tells a job that was cancelled while it waited from one that still waits.",
}
"""The columns of `sacct` that are read, in any order. Others are passed over."""
MAX_ARRAY_TASKS = 100_000
"""Waiting tasks in one row of `sacct`, such as `12_[1-500]`. A row with more is skipped."""

_JOB_ID = re.compile(r"\bjob[ _]?id(raw)?\b", re.IGNORECASE)
_TIME_COLUMN = re.compile(r"\b(start|end|elapsed(raw)?|state|alloctres)\b", re.IGNORECASE)
_DELIMITER = re.compile(r'\w"? *([^\w" \r\n]+) *"?\w')
_ROW = re.compile(r"(?!#|sacct: |```)\W*\w")  # and no comment, message or blank line
_MOST_LINES = 100  # of one row
_ID = re.compile(r"(\d+)(?:_(\d+)|_\[([^\]]*)\]?|\+(\d+))?(\.[\w+.-]+)?", re.ASCII)
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")
_DURATION = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d{1,6}):(\d\d)(?:\.\d+)?", re.ASCII)
_AMOUNT = re.compile(r"(\d{1,18}(?:\.\d+)?)([KMGTP]?)", re.ASCII | re.IGNORECASE)
_TRES_ITEM = re.compile(r"([\w/:.-]+)=", re.ASCII)
_GRES_GPU = re.compile(r"gpu(?::[^:(,]*[a-z][^:(,]*)?(?:[:=](\d+))?(?:\(|,|$)")
_NOTHING = frozenset(("", "unknown", "none", "n/a", "(null)"))
_NO_LIMIT = frozenset(("unlimited", "partition_limit", "invalid", "infinite"))
_FREE_TEXT = ("jobname", "comment", "submitline", "constraints", "workdir", "admincomment")
_SIZES = ("alloctres", "reqtres", "alloccpus", "ncpus", "reqcpus", "allocnodes", "nnodes")
_LEAST_RUN_SECONDS = 1


class Cells(dict[str, str]):
    """A row's values, by the names of their columns in lower case. `Unknown` is left out."""

    columns: Sequence[str]


class _Row(NamedTuple):
    job: Job
    whole: str  # the id of the job, without the number of a heterogeneous part
    latest: float  # the last time that it shows


def is_sacct_header(text: str) -> bool:
    return bool(_JOB_ID.search(text) and _TIME_COLUMN.search(text)) and text[:1] not in "{["


def read_sacct(lines: Iterable[str], warn: Callable[[str], None]) -> Iterator[Job | Skipped]:
    """Lines before the header are passed over."""
    runs = defaultdict[str, dict[tuple[float, float | None], Job]](dict)
    parts, last = defaultdict[str, list[str]](list), 0.0
    for line, text, layout in _rows(lines):
        try:
            found = _read_row(layout.cells(text), line)
        except (ValueError, csv.Error) as error:
            if text.endswith(("\n", "\r")):
                raise BadInput(f"line {line}: {error}") from error
            warn(torn(line, error))
            continue
        if isinstance(found, Skipped):
            yield found
        elif found is not None:
            job, last = found.job, max(last, found.latest)
            if not runs[job.id]:
                parts[found.whole].append(job.id)
            key = job.submit, job.started
            known = runs[job.id].setdefault(key, job)  # exports that overlap show a run twice
            if (job.until != math.inf, job.run) > (known.until != math.inf, known.run):
                runs[job.id][key] = job
    listed = set(parts)
    for whole, ids in parts.items():
        of_parts = [_in_turn(runs[id_].values()) for id_ in sorted(ids)]
        for number, job in enumerate(of_parts[0]):
            if len(ids) > 1:
                job = _joined([each[number] for each in of_parts if number < len(each)])
            until = last if job.until == math.inf else job.until
            if job.is_unfinished and job.started is not None:
                job = replace(job, run=max(job.run, last - job.started))
            job = replace(job, id=f"{whole}#{number + 1}" if number else whole, until=until)
            yield from _tasks_of(job, listed) if "[" in whole else [job]


class _Layout:
    """The columns of one export, and how its rows are cut into them."""

    def __init__(self, header: str) -> None:
        if (found := _DELIMITER.search(header)) is None:
            raise ValueError("its columns are padded and may be cut short, as they are without -P")
        self._delimiter = found[1]
        # `sacct` quotes nothing, but a spreadsheet that has saved its output does.
        self._has_quotes = len(found[1]) == 1 and (found[1] != "|" or '"' in header)
        self._names = [re.sub("[ _]", "", name).lower() for name in self._fields(header)]
        self._width = len(self._names)
        while not self._names[-1]:  # --parsable ends each line with a delimiter
            self._names.pop()
        _require(self._names)
        self._free = [index for index, name in enumerate(self._names) if name in _FREE_TEXT]

    def surplus(self, text: str) -> int:
        """Return how many more fields the text has than the header, if it can span lines."""
        return text.count(self._delimiter) + 1 - self._width if self._free else 0

    def continues_a_row(self, text: str) -> bool:
        return self._width - 1 in self._free and self._delimiter not in text

    def cells(self, text: str) -> Cells:
        fields, names, free = self._fields(text), self._names, self._free
        if self._delimiter == "," and len(fields) > len(names):
            fields = _with_lists_rejoined(fields)
        if min(self._width, len(fields)) > len(names) and not fields[-1].strip():
            fields.pop()
        surplus = len(fields) - len(names)
        # A job's name may have the delimiter in it. None of these columns is read.
        if surplus > 0 and free and free[-1] - free[0] < len(free):
            del fields[free[0] : free[0] + surplus]
        elif surplus < 0 or "".join(fields[len(names) :]).strip():
            advice = "; export it with another --delimiter" if surplus > 0 else ""
            raise ValueError(f"it has {len(fields)} fields, and the header {len(names)}{advice}")
        pairs = zip(names, map(str.strip, fields), strict=False)
        cells = Cells((name, text) for name, text in pairs if text.lower() not in _NOTHING)
        cells.columns = names
        return cells

    def _fields(self, text: str) -> list[str]:
        text = text.rstrip("\r\n")
        if self._has_quotes:
            return next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True))
        return text.split(self._delimiter)


def _rows(lines: Iterable[str]) -> Iterator[tuple[int, str, _Layout]]:
    layout: _Layout | None = None
    numbered = enumerate(lines, 1)
    for line, first in numbered:
        text = first = first.removeprefix("\ufeff")
        if not text[:1].isdigit() and is_sacct_header(text):  # also of the next export
            try:
                layout = _Layout(text)
            except (ValueError, csv.Error) as error:
                raise BadInput(f"line {line}: {error}. Export it with: {COMMAND}") from error
        elif layout and _ROW.match(text) and not layout.continues_a_row(text):
            # A name, a comment or a command may have line breaks. A row that is cut short does not
            # add up with the next.
            for _, more in islice(numbered, _MOST_LINES) if layout.surplus(text) < 0 else ():
                if layout.surplus(text := text + more) >= 0:
                    break
            yield line, first if layout.surplus(text) else text, layout


def _require(names: Sequence[str]) -> None:
    has_run = {"start", "end"} <= set(names) or "elapsed" in names or "elapsedraw" in names
    lacking = {
        "Submit": not ("submit" in names or "eligible" in names),
        "Elapsed, or Start and End": not has_run,
        "AllocTRES, NCPUS or NNodes": set(names).isdisjoint(_SIZES),
    }
    if missing := [name for name, is_lacking in lacking.items() if is_lacking]:
        raise ValueError(f"the header lacks {'; '.join(missing)}")


def _with_lists_rejoined(fields: list[str]) -> list[str]:
    """Rejoin the fields that `--delimiter=,` has split, as in `cpu=4,mem=8G` or `node[1,3]`."""
    joined: list[str] = []
    for text in fields:
        last, item = joined[-1] if joined else "", _TRES_ITEM.match(text)
        is_next_item = item and _TRES_ITEM.match(last) and f",{item[0]}" not in f",{last}"
        if is_next_item or last.count("[") > last.count("]"):
            joined[-1] += f",{text}"
        else:
            joined.append(text)
    return joined


def _read_row(cells: Cells, line: int) -> _Row | Skipped | None:
    """Return None for a step."""
    id_ = cells.get("jobid") or cells.get("jobidraw", "")
    if id_.lower() in TOTALS:
        return Skipped(id_, line, "it is a sum, and no job")
    if (parsed := _ID.fullmatch(id_)) is None:
        raise ValueError(f"JobID is {quote(id_)}, and must be as 12, 12_3, 12_[4-9] or 12+1 are")
    if parsed[5]:
        return None
    eligible, start, end = (_time(cells, name) for name in ("Eligible", "Start", "End"))
    if (submit := _time(cells, "Submit")) is None and (submit := eligible) is None:
        return Skipped(id_, line, "it has no submit time")
    elapsed, state = _seconds(cells, "Elapsed", unit=1), cells.get("state", "").upper()
    if start is None and end is not None and elapsed:
        start = end - elapsed
    if elapsed is None and start is not None and end is not None:
        elapsed = end - start
    if (elapsed or 0) < 0:
        raise ValueError("End is before Start; add the column Elapsed if the clocks were put back")
    # Older versions give a job that is cancelled while it waits a start, and no time after it.
    has_run = bool(elapsed) or (start is not None and not state.startswith(("CANC", "PEND")))
    is_open = state.startswith(("RUN", "SUSP")) if state else "end" in cells.columns
    if has_run:
        is_running = is_open and end is None
        fate, until = (RealState.RUNNING, math.inf) if is_running else (RealState.ENDED, None)
    else:
        fate, until = (RealState.WAITING, math.inf) if end is None else (RealState.WITHDRAWN, end)
    if not has_run and (eligible is None or (end or math.inf) <= eligible):
        return Skipped(id_, line, "it did not start, and is not known to have been eligible")
    if not (groups := _groups(cells)):
        return Skipped(id_, line, "it has no nodes and no CPUs")
    run, limit = max(elapsed or 0, _LEAST_RUN_SECONDS), _seconds(cells, "Timelimit", unit=60)
    account = _as_name(cells.get("account", ""))
    job = Job(
        id=id_,
        submit=submit,
        run=run,
        limit=max(limit, run) if limit else None,  # Slurm lets a job run over
        user=cells.get("user") or cells.get("uid"),
        queue=_as_name(cells.get("partition", "").partition(",")[0]) or None,
        line=line,
        namespace=account.lower() or None,
        user_groups=(account,) if account else (),
        held_until=eligible if eligible is not None and eligible > submit else None,
        started=max(start, submit) if has_run and start is not None else None,
        real_state=fate,
        until=until,
    )
    latest = max(submit, end or 0, (job.started or 0) + (elapsed or 0))
    return _Row(made_of(job, groups), parsed[1] if parsed[4] else id_, latest)


def _as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:63]


def _time(cells: Cells, name: str) -> float | None:
    if (text := cells.get(name.lower())) is None:
        return None
    try:
        given = None if text.isdecimal() else datetime.fromisoformat(text)
        seconds = given.replace(tzinfo=given.tzinfo or UTC).timestamp() if given else int(text)
    except (ValueError, OverflowError):
        seconds = -1
    if not 0 <= seconds <= MAX_SECONDS or not (text.isdecimal() or ":" in text):
        raise ValueError(
            f"{name} is {quote(text)}, and must be as 2026-01-31T08:00:00 is; "
            "export it with -P and without SLURM_TIME_FORMAT"
        )
    return seconds


def _seconds(cells: Cells, name: str, *, unit: int) -> float | None:
    """Read the column, or its raw form, which counts in units of so many seconds."""
    raw, text = cells.get(f"{name.lower()}raw", ""), cells.get(name.lower())
    if raw.isdecimal() and int(raw[:20]) * unit <= MAX_SECONDS:
        return int(raw) * unit
    if not (text := text or raw) or text.lower() in _NO_LIMIT:
        return None
    if parts := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = (int(each or 0) for each in parts.groups())
        total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        if total <= MAX_SECONDS and (parts[2] or not parts[1]):
            return total
    raise ValueError(f"{name} is {quote(text)}, and must be as 1-02:03:04 or 02:03:04 is")


def _amount(name: str, text: str, *, bare: str = "") -> float:
    """Slurm's suffixes are powers of 1,024. `bare` is the one that a plain number has."""
    if (found := _AMOUNT.fullmatch(text.strip())) is None:
        cut = "is cut short; use sacct -P" if text.endswith("+") else "is not as 4 or 8G is"
        raise ValueError(f"{name}: {quote(text)} {cut}")
    return float(found[1]) * 2.0 ** (10 * " KMGTP".index((found[2] or bare or " ").upper()))


def _tres(cells: Cells) -> dict[str, float]:
    name = "AllocTRES" if "alloctres" in cells else "ReqTRES"
    amounts, typed = {}, 0.0
    for item in filter(None, cells.get(name.lower(), "").lower().split(",")):
        key, equals, text = item.strip().partition("=")
        if not equals or text.endswith("+"):
            raise ValueError(f"{name}: {quote(item)} is cut short or is not as cpu=4; use sacct -P")
        if key in ("cpu", "node", "mem", "gres/gpu"):
            amounts[key] = _amount(name, text, bare="M" if key == "mem" else "")
        elif key.startswith("gres/gpu:"):
            typed += _amount(name, text)
    return {"gres/gpu": typed} | amounts  # where both are given, the typed ones are a part


def _first_count(cells: Cells, *names: str) -> float:
    """Return the first count in these columns that is not 0.

    Of a range such as `2-4`, which a waiting job may ask for, it is the lower end.
    """
    texts = ((name, cells.get(name.lower(), "0").partition("-")[0]) for name in names)
    return next(filter(None, (_amount(name, text) for name, text in texts)), 0)


def _groups(cells: Cells) -> list[Group]:
    """Return its nodes' equal shares. If the GPUs do not divide evenly, some have one more."""
    tres = _tres(cells)
    nodes = tres.get("node") or _first_count(cells, "AllocNodes", "NNodes", "ReqNodes")
    cpus = tres.get("cpu") or _first_count(cells, "AllocCPUS", "NCPUS", "ReqCPUS")
    if not (nodes or cpus):
        return []
    members = max(round(nodes), 1)
    cpus, gpus, memory = cpus or members, round(tres["gres/gpu"]), tres.get("mem")
    if memory is None and (asked := cells.get("reqmem", "").rstrip("?")):
        times = {"n": members, "c": cpus}.get(asked[-1], 1)
        memory = _amount("ReqMem", asked.rstrip("nc"), bare="M") * times
    if not gpus and (gres := cells.get("allocgres") or cells.get("reqgres")):
        gpus = sum(int(each or 1) for each in _GRES_GPU.findall(gres.lower()))
        gpus *= 1 if "allocgres" in cells else members
    share = {"cpu": math.ceil(1000 * cpus / members), "memory": math.ceil((memory or 0) / members)}
    each, larger = divmod(gpus, members)
    sizes = ((members - larger, each), (larger, each + 1))
    return [_group(count, share | {GPU: size}, members > 1) for count, size in sizes if count]


def _group(members: int, requests: Resources, is_gang: bool) -> Group:
    placement = {"tolerations": [GPU_TOLERATION]} if requests[GPU] else {}
    asked = {name: amount for name, amount in requests.items() if amount}
    return Group(f"gpus-{requests[GPU]}", members, members if is_gang else 0, asked, placement)


def _in_turn(runs: Iterable[Job]) -> list[Job]:
    """Return the runs of a job that was requeued or resized, each submitted after the last."""
    kept: list[Job] = []
    for job in sorted(runs, key=lambda job: (job.started is None, job.started, job.submit)):
        last = kept[-1] if kept else None
        if last and job.real_state is RealState.WAITING and job.submit <= last.submit:
            continue  # an earlier export's view of a job that has since started
        if last and last.started is not None and job.submit < (ended := last.started + last.run):
            job = replace(job, submit=min(ended, job.started or ended))
        kept.append(job)
    return kept


def _joined(parts: Sequence[Job]) -> Job:
    groups = (
        group._replace(name=f"part-{number}-{group.name}", minimum=group.members)
        for number, part in enumerate(parts)
        for group in part.groups
    )
    longest = max(parts, key=lambda part: part.run)
    return made_of(replace(longest, line=parts[0].line), list(groups))


def _tasks_of(job: Job, listed: set[str]) -> Iterator[Job | Skipped]:
    """Yield an array's waiting tasks that are not `listed` yet. Slurm ends a long list in `...`."""
    array, _, indexes = job.id.partition("_[")
    found = (_RANGE.fullmatch(each) for each in re.split(r"[%\]]", indexes)[0].split(","))
    ranges = [range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1)) for m in found if m]
    if not 0 < sum(map(len, ranges)) <= MAX_ARRAY_TASKS:
        yield Skipped(job.id, job.line, f"it does not list from 1 to {MAX_ARRAY_TASKS:,} tasks")
        return
    for id_ in (f"{array}_{index}" for each in ranges for index in each):
        if id_ not in listed:
            listed.add(id_)
            yield replace(job, id=id_)
