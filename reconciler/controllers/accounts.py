"""Keeps the accounts and past usage in a ConfigMap.

With no standby, a pod that is deleted before the next start loses its time since the last write,
which is under a minute. A damaged or deleted ConfigMap is written again from memory. If it is
deleted while no replica runs, that looks like a first start.
"""

from collections.abc import Sequence
from functools import lru_cache

import structlog

from reconciler.controllers.base import Controller
from reconciler.controllers.keeper import store
from reconciler.controllers.writes import Event, Request
from reconciler.kube.errors import ApiError, Fenced, Refused
from reconciler.kube.kinds import Subject
from reconciler.model import accounts, events
from reconciler.model.accounts import DAY_SECONDS, MAX_DAYS, STATE_KEY, AccountsState, Payer, day_of
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.state.accounts import Accounts
from reconciler.state.applications import Application
from reconciler.state.ledger import Entry
from reconciler.state.replica import Replica
from reconciler.state.shares import MAX_REMEMBERED

log = structlog.get_logger()

_APART_SECONDS = 30.0
_SOON_SECONDS, _BYTES_PER_SECOND = 5.0, 10_000  # after a start or an end, while it is small
_LAG_SECONDS = 3  # in which the watch is taken to have shown a start or an end
_MOST_SKEW_SECONDS = 3600.0

_shared_payer = lru_cache(maxsize=4096)(Payer)  # or the collector would track one for each pod


class Bookkeeper(Controller[str]):
    """Counts usage and stores it. Every replica counts along, and only the leader writes."""

    name = "accounts"

    def __init__(self, replica: Replica, namespace: str) -> None:
        super().__init__()
        self._replica, self._cache, self._namespace = replica, replica.cache, namespace
        self._books = replica.accounts = Accounts()
        self._shares = replica.cache.apps.shares
        self._store_name = f"{replica.cache.tuning.scheduler_name}-accounts"
        self._subject: Subject | None = None  # the ConfigMap, while it exists
        self._exists = False
        self._readable: dict[str, str] = {}  # its keys that are known to be readable
        self._unreported: str | None = None
        self._soon = _SOON_SECONDS

    def begin_term(self) -> None:
        if self._unreported or not self._books.is_idle:
            self._enqueue()

    def put(self, config_map: Json) -> None:
        meta = config_map["metadata"]
        if meta["name"] != self._store_name:
            return
        self._exists = True
        self._subject = Subject("v1", "ConfigMap", meta["namespace"], meta["name"], meta["uid"])
        stored, state, days = config_map.get("binaryData") or {}, None, {}
        faults = [] if STATE_KEY in stored else [f"{STATE_KEY} is missing"]
        for key, text in stored.items():
            try:
                if key != STATE_KEY:
                    days[self._checked_day(key, text)] = text
                elif self._replica.leading is None or self._readable.get(key) != text:
                    state = self._read_state(text)
            except ValueError as error:
                faults.append(f"{key} cannot be read ({str(error)[:100]})")
        self._readable = {accounts.key_of(day): text for day, text in days.items()}
        if faults:
            self._report(f"was damaged: {'; '.join(faults[:5])}")
        if self._replica.leading is None:
            self._unreported = self._unreported if faults else None
            self._adopt(state, self._books.packed | days if faults else days)

    def drop(self, name: str) -> None:
        if name == self._store_name:
            self._exists = False
            self._report("was deleted")

    def reconcile(self, key: str, now: float) -> Sequence[Request | Event]:
        books, writes = self._books, list[Request | Event]()
        self._follow_the_clock_back(now)
        books.add_up(_settled(now))
        data = self._pack(now)
        self._readable = dict(data)
        size = sum(map(accounts.size_of, data.values()))
        self._soon = min(max(size / _BYTES_PER_SECOND, _SOON_SECONDS), _APART_SECONDS)
        if not books.is_idle:
            self.work_queue.enqueue_at(
                key, now + (self._soon if books.has_news else _APART_SECONDS)
            )
        instance, old = self._cache.tuning.scheduler_name, Json() if self._exists else None
        writes.append(store(instance, self._namespace, key, {"binaryData": data}, old))
        if self._unreported and self._subject:
            writes.append(Event(self._subject, *events.ACCOUNTS_LOST, self._unreported, True, now))
        self._unreported = None
        return writes

    def answered(
        self, key: str, write: Request | Event, error: ApiError | None, now: float
    ) -> None:
        if isinstance(write, Event):
            return
        if error is None or (isinstance(error, Refused) and error.code in (404, 409)):
            self._exists = not (isinstance(error, Refused) and error.code == 404)
        if error is not None:
            self._replica.tally["account faults"] += 1
            self._enqueue()
        if isinstance(error, Fenced):  # a successor counts the same
            return
        self._books.count()

    def follow(self, old: Pod | None, new: Pod | None, app: Application) -> None:
        pod, now, books = new or old, self._cache.now, self._books
        assert pod is not None
        if old is not None and (old.terminal or (old.deleting and not old.node)):
            return
        is_over = new is None or pod.terminal or (pod.deleting and not pod.node)
        ended = _time(pod.ours.finished, pod, now, is_news=old is not None) if is_over else None
        if books.through is None:
            books.through = _settled(now)
        self._follow_the_clock_back(now)
        if pod.node and (ended is None or not books.is_charged(pod)):
            ledger, account = self._cache.ledger, app.account
            entry = ledger.entries.get(pod.uid) or Entry(pod.node, pod, pod.shape.requests)
            queue = pod.ours.recorded_queue or account.queue.path
            payer = _shared_payer(queue, account.user.name, pod.namespace)
            since = _time(pod.ours.bound_at, pod, now, is_news=old is not None)
            books.start(pod, payer, ledger.charge_of(entry), since, now)
        if ended is not None:
            books.stop(pod, ended)
        if ended is not None or (pod.node and not (old and old.node)):
            self._enqueue()

    def _follow_the_clock_back(self, now: float) -> None:
        """Restart the accounts if the clock has gone back, or nothing would count until then."""
        if (self._books.through or 0) > now + _MOST_SKEW_SECONDS:
            log.warning("the clock has gone back; the accounts go on from here")
            self._books.set_back(_settled(now))
            self._enqueue()

    def _checked_day(self, key: str, text: str) -> str:
        if self._readable.get(key) != text:
            accounts.unpack_day(text)
        return accounts.day_in(key)

    def _read_state(self, text: str) -> AccountsState:
        state = accounts.unpack(text, AccountsState)
        if state.through > self._cache.now + _MOST_SKEW_SECONDS:
            raise ValueError(f"it counts up to {format_time(state.through)}, which is to come")
        return state

    def _adopt(self, state: AccountsState | None, days: dict[str, str]) -> None:
        books = self._books
        if state is not None:
            books.adopt(state.through, days)
            self._shares.restore(state)
            books.uncounted.clear()
        elif not books.packed:  # how far they count is not known, so only what comes is added
            books.adopt(self._cache.now, days)

    def _pack(self, now: float) -> dict[str, str]:
        books, shares, today = self._books, self._shares, day_of(now)

        def state(part: float) -> AccountsState:
            made = shares.state(books.through or now, int(MAX_REMEMBERED * part))
            shares.keep_only(made.shares)
            return made

        data = {STATE_KEY: accounts.pack_within(state)}
        for day, totals in books.open.items():
            books.packed[day] = accounts.pack_day(totals, self._cache.nodes.is_accelerator)
        books.open = {day: totals for day, totals in books.open.items() if day >= today}
        free = accounts.MAX_BYTES - accounts.size_of(data[STATE_KEY])
        first = day_of(now - (MAX_DAYS - 1) * DAY_SECONDS)
        for day in sorted(books.packed, reverse=True):
            free -= accounts.size_of(books.packed[day])
            if free < 0 or day < first:
                del books.packed[day]
            else:
                data[accounts.key_of(day)] = books.packed[day]
        return data

    def _report(self, what: str) -> None:
        kept = (
            "It is written again from memory"
            if self._books.through is not None
            else "What cannot be read is lost"
        )
        note = f"ConfigMap {self._store_name} {what}. {kept}"
        log.error("accounts lost", cause=note)
        self._replica.tally["account faults"] += 1
        self._books.problem, self._unreported = (self._cache.now, note), note
        self._enqueue()

    def _enqueue(self) -> None:
        self.work_queue.enqueue_at(self._store_name, self._cache.now + self._soon)


def _settled(now: float) -> float:
    return now // 1 - _LAG_SECONDS


def _time(stamp: float | None, pod: Pod, now: float, *, is_news: bool) -> float:
    """Return when to count a pod's start or end.

    It goes by the pod's own times, which are the same for every replica, also for one that starts
    later.
    """
    if not is_news:
        return min(stamp or pod.created, now)
    return min(max(stamp or now // 1, _settled(now) + 1), now)
