"""calendar.yaml: windows for maintenance, and bookings."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import NamedTuple, TypeVar

from reconciler.model.config import schema
from reconciler.model.config.amounts import as_resources, read_amounts
from reconciler.model.config.document import YamlNode, read_documents
from reconciler.model.config.findings import Findings, quote
from reconciler.model.config.schema import Section
from reconciler.model.config.tree import ROOT, Partition, is_absolute, lineage
from reconciler.model.config.values import duration, up_to_a_year
from reconciler.model.meta import is_label_value, is_qualified_name
from reconciler.model.resources import Resources

KEY = "calendar.yaml"
"""The [calendar](#calendar) of maintenance windows and bookings."""
MAX_WINDOWS = 500
"""Windows in the calendar."""
_DEFAULT_LEAD_SECONDS = 86_400.0
_SHORTEST_PERIOD_SECONDS = 60
_TIME = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)(?:(?:T| +)(\d\d?):(\d\d)(?::(\d\d)(?:\.\d*)?)?)?"
    r" *(?:(Z|UTC|GMT)|(?:UTC|GMT)?([-+])(\d\d?)(?::?([0-5]\d))?)?",
    re.IGNORECASE | re.ASCII,
)
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Window:
    name: str
    start: float
    duration: float
    every: float | None = None
    lead: float = _DEFAULT_LEAD_SECONDS  # for so long before, it keeps off work with no limit
    nodes: tuple[tuple[str, str], ...] = ()  # labels
    resources: Resources = field(default_factory=dict, hash=False)  # so much of those, or all
    queues: tuple[str, ...] = ()  # a booking's. Maintenance has none.
    evict: bool = False
    line: int = field(default=0, compare=False)

    def openings(self, after: float) -> Iterator["Opening"]:
        """Yield the times that it opens, from the first that ends after this time."""
        missed = 0
        if self.every and after >= self.start + self.duration:
            missed = math.floor((after - self.start - self.duration) / self.every) + 1
        start = self.start + missed * (self.every or 0)
        while after < start + self.duration < math.inf:
            yield Opening(self, start)
            start += self.every or math.inf

    def has_ended(self, now: float) -> bool:
        return next(self.openings(now), None) is None


class Opening(NamedTuple):
    """One occurrence of a window."""

    window: Window
    start: float

    @property
    def end(self) -> float:
        return self.start + self.window.duration

    def overlaps(self, other: "Opening") -> bool:
        return self.start < other.end and other.start < self.end


Calendar = tuple[Window, ...]


def read_calendar(text: str, partition: Partition | None, findings: Findings) -> Calendar:
    """Return the windows that have no fault. Queues are checked only against a partition."""
    documents = read_documents(text.removeprefix("\ufeff"), findings) or []
    if len(documents) > 1:
        findings.error(documents[1].line, "", "there is a second document; list all under windows")
    return windows_in(documents[0], partition, findings) if documents else ()


def windows_in(document: YamlNode, partition: Partition | None, findings: Findings) -> Calendar:
    sections = (schema.decode(document, findings, "calendar") or Section()).sections("windows")
    if len(sections) > MAX_WINDOWS:
        message = f"there are {len(sections)} windows; the most is {MAX_WINDOWS}"
        findings.error(sections[MAX_WINDOWS].line, "", message)
        return ()
    windows: dict[str, Window] = {}
    for section in sections:
        window = _Reader(section, findings).window(partition)
        if window and (earlier := windows.setdefault(window.name, window)) is not window:
            findings.error(window.line, window.name, f"line {earlier.line} has that name too")
    return tuple(windows.values())


def parse_start(text: str) -> float:
    """Return the Unix time of a date, a time and an offset, as people or YAML write them."""
    example = "such as 2027-01-12T08:00:00Z or 2027-01-12 09:00 +01:00"
    if (match := _TIME.fullmatch(text.strip())) is None:
        raise ValueError(f"{quote(text)} is not a time {example}")
    *parts, utc, sign, hours, minutes = match.groups()
    if parts[3] is None:
        raise ValueError(f"{quote(text)} has no time of day; write it {example[5:]}")
    if not (utc or sign):
        raise ValueError(f"{quote(text)} has no offset; add Z for UTC, or one such as +01:00")
    offset = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
    year, month, day, hour, minute, second = (int(each or 0) for each in parts)
    try:
        zone = timezone(-offset if sign == "-" else offset)
        return datetime(year, month, day, hour, minute, second, tzinfo=zone).timestamp()
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{quote(text)} is not a time: {error}") from None


class _Reader:
    """Reads one window, and reports its faults."""

    def __init__(self, section: Section, findings: Findings) -> None:
        self._section, self._findings = section, findings
        self._name: str = section.get("name", "").strip()
        self._is_sound = not section.rejected

    def window(self, partition: Partition | None) -> Window | None:
        section = self._section
        for key in ("name", "start", "duration"):
            if key not in section and key not in section.rejected:
                self._fault(key, f"the window has no {key}")
        if "name" in section and not (self._name and is_label_value(self._name)):
            self._fault("name", "a name has 1 to 63 letters, digits or - _ . as in firmware-r7")
        start, length = self._read("start", parse_start), self._read("duration", up_to_a_year)
        every, lead = self._read("every", up_to_a_year), self._read("lead", duration)
        if every and length and (every <= length or every < _SHORTEST_PERIOD_SECONDS):
            self._fault("every", "every must be longer than the duration, and at least 1m")
        lead = _DEFAULT_LEAD_SECONDS if lead is None else lead
        if every and length and 0 < every - length <= lead:
            message = "work with no time limit can never start on its nodes; set a shorter lead"
            self._findings.warn(section.at("every"), self._name, message)
        queues = tuple(dict.fromkeys(self._queues(partition)))
        labels, resources = self._labels(), self._resources()
        if not (self._is_sound and start is not None and length):
            return None
        return Window(
            name=self._name,
            start=start,
            duration=length,
            every=every,
            lead=lead,
            nodes=tuple(sorted(labels.items())),
            resources=resources,
            queues=queues,
            evict=section.get("evict", False),
            line=section.line,
        )

    def _fault(self, key: str, message: str) -> None:
        self._is_sound = False
        self._findings.error(self._section.at(key), self._name[:63], message)

    def _read(self, key: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(self._section[key]) if key in self._section else None
        except ValueError as error:
            self._fault(key, f"{key}: {error}")
            return None

    def _labels(self) -> Mapping[str, str]:
        labels = self._section.section("nodes")
        for key, value in labels.items():
            if not (is_qualified_name(key) and is_label_value(value)):
                self._fault("nodes", f"nodes: no node can have the label {quote(f'{key}={value}')}")
        return labels

    def _resources(self) -> Resources:
        written = self._section.section("resources")
        resources = as_resources(read_amounts(written, self._name, "resources", self._findings))
        if written and "queues" not in self._section:
            self._fault("resources", "resources are for a booking, which needs queues")
        elif any("@" in name for name in resources):
            self._fault("resources", "resources: name the model by its label, under nodes")
        elif len(resources) < len(written) or not all(resources.values()):
            self._fault("resources", "resources: each needs one amount, above 0")
        return resources

    def _queues(self, partition: Partition | None) -> Iterator[str]:
        if self._section.get("queues") == []:
            self._fault("queues", "queues is empty; leave it out for maintenance")
        for written in self._section.get("queues", ()):
            name = written.strip().lower()
            path = name if is_absolute(name) else f"{ROOT}.{name}"
            if partition is not None and path not in partition.queues:
                self._check_dynamic(path, partition)
            yield path

    def _check_dynamic(self, path: str, partition: Partition) -> None:
        hint = self._findings.suggest(path, partition.queues)
        above = next(filter(None, map(partition.queues.get, lineage(path))))
        if above.leaf or not any(rule.create for rule in partition.rules):
            self._fault("queues", f"there is no queue {quote(path)}{hint}")
        else:
            message = f"queue {quote(path)} is not in the config, so a rule must create it{hint}"
            self._findings.warn(self._section.at("queues"), self._name, message)
