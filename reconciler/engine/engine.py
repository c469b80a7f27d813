"""The engine takes objects, the answers to its writes and the time, and returns writes.

A driver runs each controller as a loop: it sleeps until `work_queue.wake` is called or
`next_deadline` comes, takes keys from `next_key`, has the engine `reconcile` them, and sends the
writes.
"""

from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from typing import Any

import structlog

from reconciler.controllers.accounts import Bookkeeper
from reconciler.controllers.base import Controller, OwnedTable
from reconciler.controllers.binding import BindingController
from reconciler.controllers.calendar.controller import CalendarController
from reconciler.controllers.charges import ChargeController
from reconciler.controllers.config import ConfigController, ConfigPublisher
from reconciler.controllers.deadlines import DeadlineController
from reconciler.controllers.devices.controller import DeviceController
from reconciler.controllers.fair_share import FairShareController
from reconciler.controllers.group_status import GroupStatusController
from reconciler.controllers.intake import IntakeController
from reconciler.controllers.jobs.controller import JobController
from reconciler.controllers.jobs.history import Historian
from reconciler.controllers.jobs.keeper import JobRecordKeeper
from reconciler.controllers.placeholders.controller import PlaceholderController
from reconciler.controllers.preemption.controller import PreemptionController
from reconciler.controllers.preemption.destinations import DestinationController
from reconciler.controllers.preemption.moves import MoveController
from reconciler.controllers.preemption.patience import Patience
from reconciler.controllers.preemption.plans import Plans
from reconciler.controllers.reservations.controller import ReservationController
from reconciler.controllers.run_times import RunTimeKeeper
from reconciler.controllers.scale_up.controller import ScaleUpController
from reconciler.controllers.scale_up.keeper import ScaleUpKeeper
from reconciler.controllers.scheduling.controller import SchedulingController
from reconciler.controllers.scheduling.deference import Deference
from reconciler.controllers.status import ConditionController, EventController, SetAsideController
from reconciler.controllers.top import TopKeeper
from reconciler.controllers.volumes import VolumeController
from reconciler.controllers.writes import Write
from reconciler.engine.informers import identity_of, informers_of
from reconciler.engine.reading import Reader
from reconciler.kube.errors import ApiError, Refused, is_outdated
from reconciler.kube.kinds import Kind
from reconciler.model.json import Json
from reconciler.scheduler.order import new_backlog
from reconciler.state.allocations import Allocations
from reconciler.state.backlog import Owner
from reconciler.state.changes import Changes
from reconciler.state.commitments import Commitments
from reconciler.state.leader import LeaderState
from reconciler.state.replica import Replica
from reconciler.state.reports import Reports
from reconciler.state.reservations import Reservation, Reservations
from reconciler.state.signals import Signal

log = structlog.get_logger()

FAULT_RETRY_SECONDS = 30.0


class CacheFault(Exception):
    """A bug of ours has cut a change short. A new engine has to list, and suspect this object."""

    def __init__(self, name: str, uid: str) -> None:
        super().__init__(name)
        self.uid = uid


class _OwnedReservations(Reservations, OwnedTable[Owner, Reservation]): ...


class Engine:
    def __init__(
        self,
        replica: Replica,
        namespace: str,
        config_prefix: str = "yunikorn",
        suspects: Container[str] = (),
        *,
        reporting: bool = True,
    ) -> None:
        """Without `reporting` it only decides: it writes no status, accounts or history."""
        self.replica, self.cache = replica, replica.cache
        self.config = ConfigController(replica, namespace, config_prefix)  # every replica runs it
        self._run_times = RunTimeKeeper(replica.cache, namespace)
        self._top, self._bookkeeper = TopKeeper(replica, namespace), Bookkeeper(replica, namespace)
        self._patience = Patience(replica.cache.tuning.scheduler_name, namespace)
        self._job_records = JobRecordKeeper(replica.cache, namespace)
        self._historian = Historian(replica, namespace)
        self._scale_ups = ScaleUpKeeper(replica.cache.tuning.scheduler_name, namespace)
        self.cache.autoscaler.namespace = namespace
        readers = self.config, self._run_times, self._top, self._bookkeeper, self._patience
        self.informers = informers_of(
            replica.cache, (*readers, self._job_records, self._historian, self._scale_ups)
        )
        self.faulted: Signal[[Exception]] = Signal()
        self.forbidden: Signal[[]] = Signal()  # a write was refused with 403
        # A controller has missed a signal. At this time, the driver is to resign and lead again.
        self.term_spoilt: Signal[[float]] = Signal()
        self._reader = Reader(self.cache, self.informers, suspects, self._note_unreadable)
        self._reporting, self._term_began, self._is_spoilt = reporting, 0.0, False
        self._reading: tuple[Kind, Json] | None = None
        self._spoiler: CacheFault | None = None  # names the object whose signal that was
        if reporting:
            replica.cache.pod_charged.subscribe(self._bookkeeper.follow)
            self._historian.follow()
        self._publisher = ConfigPublisher(replica, self.config)

    def put(self, kind: Kind, obj: Json, now: float) -> None:
        self.cache.now, self._reading = now, (kind, obj)
        try:
            self._reader.put(kind, obj)
        except Exception as error:
            raise _cache_fault(kind, obj) from error
        finally:
            self._reading = None

    def drop(self, kind: Kind, identity: str, uid: str, now: float) -> None:
        self.cache.now = now
        try:
            self._reader.drop(kind, identity, uid)
        except Exception as error:
            raise CacheFault(f"{kind.name} {identity}", uid) from error

    def lead(self, now: float) -> list[Controller[Any]]:
        """Begin a term, and return its controllers, each with all its keys enqueued.

        They come in the order in which one thread does best to run them.
        """
        spoiler, self._spoiler = self._spoiler, None
        self.cache.now, self._term_began, self._is_spoilt = now, now, False
        for signal in vars(self.cache.changes).values():
            signal.on_fault = self._note_missed_signal
        try:
            return self._controllers()
        except Exception as error:
            if spoiler is None:
                raise
            raise spoiler from error  # no controller can be made while that object is cached

    def _controllers(self) -> list[Controller[Any]]:
        cache, replica = self.cache, self.replica
        gangs, preemptions, refusals, scale_ups = (OwnedTable[Any, Any]() for _ in range(4))
        reservations = _OwnedReservations()
        state = replica.leading = LeaderState(
            cache=cache,
            allocations=Allocations(cache),
            backlog=new_backlog(cache),
            reports=Reports(),
            gangs=gangs,
            reservations=reservations,
            commitments=Commitments(),
            preemptions=preemptions,
            victim_chosen=Signal(),
            refusals=refusals,
            tally=replica.tally,
            observe=replica.observe,
            scale_ups=scale_ups,
        )
        plans = Plans(state, preemptions, self._patience)
        destinations = DestinationController(state, plans)
        before_grants: list[Controller[Any]] = [
            CalendarController(state),
            destinations,
            IntakeController(state),
            PlaceholderController(state, gangs),
            FairShareController(state),
            MoveController(state, plans, destinations),
            PreemptionController(state, plans),
            ReservationController(state, reservations),
        ]
        deference = Deference([each.work_queue for each in before_grants])
        deciders: list[Controller[Any]] = [
            *before_grants,
            SchedulingController(state, deference, net=self._reporting),
            ScaleUpController(state, scale_ups, self._scale_ups),
            VolumeController(state),
            DeviceController(state),
            BindingController(state, refusals),
            JobController(state),
            self._job_records,
            DeadlineController(state),
            ChargeController(state),
        ]
        self._job_records.begin_term()
        controllers = [*deciders, *_senders_of(deciders)]
        if self._reporting:
            self._publisher.enqueue()
            self._top.begin_term()
            self._bookkeeper.begin_term()
            self._historian.begin_term(state)
            events = (EventController(state, warnings=each) for each in (True, False))
            controllers += [
                GroupStatusController(state),
                SetAsideController(self._reader.set_aside),
            ]
            controllers += [ConditionController(state), *events, self._publisher, self._run_times]
            controllers += [self._top, self._bookkeeper, self._historian]
        return controllers

    def resign(self) -> None:
        state, self.replica.leading = self.replica.leading, None
        self.cache.changes, self._reader.set_aside.changed = Changes(), Signal()
        self._job_records.end_term()
        self._historian.end_term()
        if state is not None:
            for allocation in list(state.allocations):
                state.allocations.remove(allocation)
        for key in [key for key, entry in self.cache.ledger.entries.items() if entry.node is None]:
            self.cache.ledger.enter(key, None)

    def reconcile(self, controller: Controller[Any], key: Hashable, now: float) -> Sequence[Write]:
        self.cache.now = now
        try:
            return controller.reconcile(key, now)
        except Exception as error:
            self.set_aside(controller, key, error, now)
            return ()

    def answered(
        self,
        controller: Controller[Any],
        key: Hashable,
        write: Write,
        error: ApiError | None,
        now: float,
    ) -> None:
        self.cache.now = now
        if error is not None:
            report = log.debug if is_outdated(error) else log.warning
            report("write failed", loop=controller.name, key=_describe(key), error=str(error))
            if isinstance(error, Refused) and error.code == 403:
                self.forbidden.emit()
        try:
            controller.answered(key, write, error, now)
        except Exception as fault:
            self.set_aside(controller, key, fault, now)

    def set_aside(
        self, controller: Controller[Any], key: Hashable, fault: Exception, now: float
    ) -> None:
        """Put off a key that has met a bug of ours, so that all other work goes on."""
        controller.set_aside(key, now + FAULT_RETRY_SECONDS)
        text = "cannot reconcile a key; trying it again later"
        self._note_fault(text, fault, loop=controller.name, key=_describe(key))

    def _note_unreadable(self, fault: Exception, identity: str) -> None:
        self._note_fault("cannot read an object", fault, object=identity)

    def _note_missed_signal(self, fault: Exception) -> None:
        """End the term after a handler has failed.

        The cache is whole, and no object is to blame. Only a controller's own state may be wrong.
        """
        self._note_fault("a controller has missed a change; all will start afresh", fault)
        if self._reading:
            self._spoiler = _cache_fault(*self._reading)
        if not self._is_spoilt:
            self._is_spoilt = True
            self.term_spoilt.emit(max(self.cache.now, self._term_began + FAULT_RETRY_SECONDS))

    def _note_fault(self, text: str, fault: Exception, **fields: str) -> None:
        self.replica.tally["faults"] += 1
        log.error(text, exc_info=fault, **fields)
        self.faulted.emit(fault)


def _cache_fault(kind: Kind, obj: Json) -> CacheFault:
    return CacheFault(f"{kind.name} {identity_of(obj)}", obj["metadata"]["uid"])


def _senders_of(controllers: Iterable[Controller[Any]]) -> Iterator[Controller[Any]]:
    for each in controllers:
        yield from each.senders
        yield from _senders_of(each.senders)


def _describe(key: object) -> str:
    """Return a name for a key in the log: a UID, or the name of what it leads to."""
    for field in ("head", "owner", "occupant", "lead", "subject"):
        key = getattr(key, field, None) or key
    return str(getattr(key, "name", key))[:200]
