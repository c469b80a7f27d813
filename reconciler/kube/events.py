"""Writing events.k8s.io/v1 Events. Which to write, and how fast, is the caller's business."""

import random
from collections import OrderedDict
from dataclasses import dataclass

import msgspec

from reconciler.clock import micro_time
from reconciler.kube.api import Api
from reconciler.kube.errors import Refused
from reconciler.kube.kinds import EVENTS, Subject

NOTE_BYTES = 1024
FIELD_BYTES = 128
SERIES_IDLE_SECONDS = 6 * 60  # as in client-go
SERIES_REMEMBERED = 4096


@dataclass(slots=True)
class _Series:
    name: str
    count: int
    last_at: float


class EventWriter:
    def __init__(self, api: Api, controller: str, instance: str) -> None:
        self._api = api
        self._controller = controller
        self._instance = _cut(instance, FIELD_BYTES)
        self._recent: OrderedDict[tuple[Subject, bool, str, str, str], _Series] = OrderedDict()

    async def write(
        self, subject: Subject, *, warning: bool, reason: str, action: str, note: str, at: float
    ) -> None:
        """Record an event at a Unix time, or count it as a repeat of a recent identical one."""
        note = _cut(note, NOTE_BYTES)
        namespace = subject.namespace or "default"
        key = (subject, warning, reason, action, note)
        series = self._recent.get(key)
        if series is not None and at - series.last_at < SERIES_IDLE_SECONDS:
            self._recent.move_to_end(key)
            if await self._extend(namespace, series, at):
                return

        name = f"{subject.name[:230].rstrip('.-')}.{random.getrandbits(64):016x}"
        # Remembered first: if the reply is lost, another try finds this event and adds no twin.
        self._recent[key] = _Series(name, 1, at)
        if len(self._recent) > SERIES_REMEMBERED:
            self._recent.popitem(last=False)
        event = {
            "metadata": {"name": name},
            "eventTime": micro_time(at),
            "type": "Warning" if warning else "Normal",
            "reason": _cut(reason, FIELD_BYTES),
            "action": _cut(action, FIELD_BYTES),
            "note": note,
            "reportingController": self._controller,
            "reportingInstance": self._instance,
            "regarding": msgspec.to_builtins(subject),
        }
        await self._api.create(EVENTS.path(namespace), event)

    async def _extend(self, namespace: str, series: _Series, at: float) -> bool:
        """Count a repeat. Returns False if the server does not have the event."""
        patch = {"series": {"count": series.count + 1, "lastObservedTime": micro_time(at)}}
        try:
            await self._api.patch(EVENTS.path(namespace, series.name), patch)
        except Refused as refusal:
            if refusal.code != 404:
                raise
            return False
        series.count += 1
        series.last_at = at
        return True


def _cut(text: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8, ending on a whole character."""
    return text.encode(errors="replace")[:limit].decode(errors="ignore")
