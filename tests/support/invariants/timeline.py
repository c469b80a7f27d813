"""When each event happened, what the scheduler must have known, and how long it has had to act.

A change is surely known once `lag` seconds have passed, or if it came before the first leader,
which lists everything as it starts. Objects carry few times, and most in whole seconds, so each
event has an earliest and a latest time. Every doubt goes to the scheduler.
"""

import math
from bisect import bisect_right
from datetime import datetime
from functools import lru_cache


@lru_cache(maxsize=4096)
def _seconds(text):
    return datetime.fromisoformat(text).timestamp()


def _newest_stamp(obj):
    meta = obj["metadata"]
    texts = [meta.get("creationTimestamp"), obj.get("spec", {}).get("renewTime")]
    texts += [each.get("time") for each in meta.get("managedFields", ())]
    texts += [c.get("lastTransitionTime") for c in obj.get("status", {}).get("conditions", ())]
    return max((_seconds(text) for text in texts if text), default=0)


def is_home(obj, namespace):
    """Whether the object is in the scheduler's namespace."""
    its = obj["metadata"].get("namespace", "")
    return its == namespace if namespace else not its.startswith("kube-")


class Timeline:
    def __init__(self, history, namespace, times, always_running, lag, patience):
        self.lag, self.patience, self.now = lag, patience, 0
        self.earliest, self.latest = (times, times) if times else _bounds(history)
        self._renewals, self._terms = [], []  # an event, and the event that began its term
        self._read_leases(history, namespace)
        self._always_running = always_running and not self._renewals

    def known(self, event, at=None):
        """Whether the scheduler surely knew of an event at another, by default the current one."""
        at = self.now if at is None else at
        if event < 0 or (self._renewals and event < self._renewals[0] <= at):
            return True
        return event < at and self.earliest[at] - self.latest[event] >= self.lag

    def term_start(self):
        """The event at which the current leader took over, or came back from an outage."""
        count = bisect_right(self._renewals, self.now)
        return self._terms[count - 1] if count else -1

    def overdue(self, since):
        """The seconds for which one leader has been at work since then, if past `patience`."""
        if self._always_running:
            worked = self.earliest[self.now] - max(since, self.latest[0])
        elif count := bisect_right(self._renewals, self.now):
            began = self.latest[self._terms[count - 1]]
            worked = self.earliest[self._renewals[count - 1]] - max(since, began)
        else:
            return None
        return math.floor(worked) if worked > self.patience else None

    def _read_leases(self, history, namespace):
        holder, expires, term = None, 0, None
        for index, (kind, change, obj) in enumerate(history):
            if kind != "Lease" or change != "put" or not is_home(obj, namespace):
                continue
            spec = obj.get("spec", {})
            if spec.get("holderIdentity") != holder or self.earliest[index] > expires:
                holder, term = spec.get("holderIdentity"), index
            expires = self.earliest[index] + spec.get("leaseDurationSeconds", 15)
            if holder:
                self._renewals.append(index)
                self._terms.append(term)


def _bounds(history):
    earliest, dated, clock, stamps = [], [], 0, {}
    for kind, _, obj in history:
        meta, stamp = obj["metadata"], _newest_stamp(obj)
        key = kind, meta.get("namespace"), meta["name"]
        # A stamp dates this write only if the object did not have it before.
        dated.append(stamp > stamps.get(key, 0) and stamp >= math.floor(clock))
        stamps[key], clock = stamp, max(clock, stamp)
        earliest.append(clock)
    latest, bound = [], math.inf
    for time, is_dated in zip(reversed(earliest), reversed(dated), strict=True):
        bound = time + 1 if is_dated else bound
        latest.append(bound)
    return earliest, latest[::-1]


class Versions:
    """The values that one thing has had. None stands for its absence."""

    def __init__(self, timeline):
        self._timeline = timeline
        self.all = [(-1, None)]

    @property
    def current(self):
        return self.all[-1][1]

    def set(self, value):
        """Returns whether that is a change."""
        changed = value != self.current
        if changed:
            self.all.append((self._timeline.now, value))
        return changed

    def believable(self, since=None):
        """Each value that the scheduler may have gone by since that event, newest first."""
        for event, value in reversed(self.all):
            yield value
            if self._timeline.known(event, since):
                return
