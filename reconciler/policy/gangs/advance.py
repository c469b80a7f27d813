"""One look at a gang: from its pods as they are now to its seats, its ask and its writes.

It may run any number of times with the same result, and a restart is just another look.
"""

from collections import Counter

from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.model.resources import scaled, total
from reconciler.policy import admission, volumes
from reconciler.policy.fit import kind_of
from reconciler.policy.gangs import attempts, placeholders, readiness, vetting
from reconciler.policy.gangs.extras import line_up_extras
from reconciler.policy.gangs.namespace_room import NamespaceRoom, namespace_room
from reconciler.policy.gangs.notices import announce
from reconciler.policy.gangs.readiness import WAITING_FOR_GANG
from reconciler.policy.gangs.roster import Roster, Slots, owed_slots, take_roster
from reconciler.policy.gangs.seating import seat_gang
from reconciler.policy.quota import beyond_queue_max
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, Need, Tier
from reconciler.state.board import Board
from reconciler.state.gangs import Gang
from reconciler.state.outbox import Write
from reconciler.state.reports import UNSCHEDULABLE, Wait

TIMED_OUT = "ResourceReservationTimeout"
_BRIEF_WAIT_SECONDS = 1.0  # a wait that is normally over by then is not written before
_PAUSE_PER_POD = 50e-6  # between looks at a gang of more than _SMALL_GANG pods
_SMALL_GANG = 200


def advance(board: Board, app: Application, now: float) -> None:
    if not (app.pods or app.placeholders):
        board.close_gang(app)
        return
    gang = board.open_gang(app)
    if now < gang.not_before:
        board.to_admit.mark_at(app, gang.not_before)
        return
    if (halted := admission.halt(board.cache)) is not None:
        board.withdraw(app)
        for pod in take_roster(app).pending:
            admission.hold_back(board, pod, halted)
        board.gang_writes.post(app, ())
        return
    look = _Look(board, gang, now)
    look.run()
    if attempts.check_clock(board, gang, look.roster, look.slots, now):
        look = _Look(board, gang, now)
        look.run()
    board.gang_writes.post(app, look.writes)
    board.to_admit.unmark(app)  # what the look itself changed, it has seen
    size = len(app.pods) + len(app.placeholders) + len(gang.seats)
    gang.not_before = now + size * _PAUSE_PER_POD if size > _SMALL_GANG else 0


class _Look:
    def __init__(self, board: Board, gang: Gang, now: float) -> None:
        self.board, self.gang, self.now = board, gang, now
        self.roster: Roster = take_roster(gang.app)
        self.slots: list[Slots] = []
        self.writes: list[Write] = []

    def run(self) -> None:
        board, gang, roster, now = self.board, self.gang, self.roster, self.now
        gang.declaration = vetting.declaration_of(board, gang, roster)
        self._reject(vetting.rejections(board, gang, roster, now))
        placeholders.note_departures(board, gang, roster, now)
        inherited = attempts.resume(board, gang, roster, now)
        doomed = self._fail_timed_out_pods()

        self.slots = owed_slots(board, gang, roster, self._owes_nothing(), now)
        needs = seat_gang(board, gang, self.slots, inherited, now)
        lead = roster.lead
        room = namespace_room(board.cache, roster, self.slots, lead) if lead else NamespaceRoom()
        wait = self._ask_for_room(needs, room)
        placeholders.record_holds(board, gang, roster, room.no_placeholders, now)
        self._secure(whole=not needs and wait is None)

        self._report_and_release_extras(wait, doomed)
        self.writes += placeholders.placeholder_writes(board, gang, roster, self.slots, now)
        if not doomed:
            self.writes += attempts.record_writes(gang, roster)
        board.watch_namespace(gang.app, any(each.vacancies for each in self.slots))

    def _reject(self, causes: dict[Pod, str]) -> None:
        for pod, cause in causes.items():
            if self._is_unseated(pod):
                self.writes += admission.reject(self.board, pod, cause)
        if causes:
            self.roster.pending = [pod for pod in self.roster.pending if pod not in causes]

    def _fail_timed_out_pods(self) -> set[Pod]:
        doomed = attempts.doomed(self.gang, self.roster)
        for pod in filter(self._is_unseated, doomed):
            record = {keys.ATTEMPT: self.gang.attempt.text}
            message = attempts.timeout_message(self.gang)
            self.writes.append(admission.fail(self.board, pod, TIMED_OUT, message, record))
        return set(doomed)

    def _is_unseated(self, pod: Pod) -> bool:
        """Takes the pod's seat away. One with a Binding in flight lasts until that is settled."""
        if (seat := self.board.seats.of_pod.get(pod.uid)) is not None:
            self.board.release(seat)
        return pod.uid not in self.board.seats.of_pod

    def _owes_nothing(self) -> bool:
        attempt = self.gang.attempt
        if attempt.outcome is not None or (self.roster.lead is None and attempt.idle is None):
            return True
        if attempt.idle is None:
            return False
        # A controller may be about to send the next pods.
        due = attempt.idle + self.board.cache.tuning.placeholder_linger_seconds
        if self.now < due:
            self.board.to_admit.mark_at(self.gang.app, due)
        return self.now >= due

    def _has_begun(self) -> bool:
        gang, pods = self.gang, self.board.cache.pods
        record = attempts.recorded(gang, self.roster)
        return (
            attempts.has_started(gang, self.roster)
            or bool(gang.seats and record and record.holds)
            or any(
                seat.sent
                or seat.awaiting
                or (seat.placeholder and pods[seat.placeholder].node)
                or (seat.member and pods[seat.member].ours.nominated)
                for seat in gang.seats
            )
        )

    def _ask_for_room(self, needs: list[Need], room: NamespaceRoom) -> Wait | None:
        """Returns why the gang is not whole, if that is not simply that it waits for room."""
        board, gang, slots, now = self.board, self.gang, self.slots, self.now
        lead, begun = self.roster.lead, self._has_begun()
        wait = readiness.blocked_member(slots)
        if room.no_members and not attempts.has_started(gang, self.roster):
            wait, begun = room.no_members, False
        if not begun and (needs or gang.seats):
            wait = wait or readiness.backing_off(board, gang, slots, now)
            if needs or wait:
                needs[:] = self._give_up_seats()
            requests = total(need.occupant.shape.requests for need in needs)
            if lead and (cause := beyond_queue_max(gang.app, requests)):
                self._reject(dict.fromkeys(self.roster.pending, cause))
                self.slots, lead = [], None
            wait = wait or readiness.gathering(board, gang, self.roster, self.slots, now)
        if wait is None and any(self._is_settling(pod) for each in slots for pod in each.members):
            wait = Wait(WAITING_FOR_GANG, "Settling a binding", "1 or more are in doubt", False)
        if needs and lead and wait is None:
            ask = admission.enter(board, self._ask(needs, lead, begun), now)
            if ask.some_slot_fits or begun:
                attempts.start_clock(gang, self.roster, now)
            if begun and ask.wait is not None:
                note = f"{len(needs)} slot(s) lost their room, and go first. {ask.wait.message}"
                announce(board, gang, lead, "GangIncomplete", note, now, warning=True)
        else:
            board.withdraw(gang.app)
        if gang.seats:
            attempts.start_clock(gang, self.roster, now)
        return wait

    def _is_settling(self, pod: Pod) -> bool:
        seat = self.board.seats.of_pod.get(pod.uid)
        return seat is not None and seat.recalled

    def _give_up_seats(self) -> list[Need]:
        """A gang that has not begun holds room for all its slots or for none."""
        for seat in list(self.gang.seats):
            self.board.release(seat)
        needs = []
        for each in self.slots:
            needs += [Need(pod, each.group.name) for pod in each.members]
            needs += [Need(each.template, each.group.name)] * each.vacancies
        return needs

    def _ask(self, needs: list[Need], lead: Pod, begun: bool) -> Ask:
        cache, app = self.board.cache, self.gang.app
        shapes = Counter(need.occupant.shape for need in needs)
        requests = total(scaled(shape.requests, count) for shape, count in shapes.items())
        kind = frozenset(Counter((n.group, kind_of(cache, n.occupant)) for n in needs).items())
        priority = max((pod.priority for pod in self.roster.pending), default=lead.priority)
        tier = Tier.BEGUN if begun else Tier.QUEUED
        return Ask(app, app, lead, needs, requests, priority, tier, kind, admission.age(app, lead))

    def _secure(self, whole: bool) -> None:
        board, gang = self.board, self.gang
        # Each seat is asked, because asking is what sets its volumes going.
        ready = [volumes.are_ready(board, seat) for seat in gang.seats] if whole else [False]
        gang.secured = all(ready) and placeholders.vacancies_are_secured(board, gang, self.roster)
        attempts.promise(gang, self.slots)
        if not (gang.secured and gang.seats):
            return
        for seat in gang.seats:
            if seat.member and not (seat.placeholder or seat.sent):
                board.to_bind.mark(seat)
        if not attempts.has_started(gang, self.roster):
            lead, held = self.roster.lead, sum(seat.member is None for seat in gang.seats)
            if held and gang.attempt.holds is None:
                note = f"{held} placeholder(s) are bound"
                announce(board, gang, lead, "PlaceholderAllocated", note, self.now)
            note = f"All {len(gang.seats)} slots of the gang are secured"
            announce(board, gang, lead, "GangReservationComplete", note, self.now)

    def _report_and_release_extras(self, wait: Wait | None, doomed: set[Pod]) -> None:
        board, gang, roster, now = self.board, self.gang, self.roster, self.now
        ask = board.backlog.asks.get(gang.app)
        owed = sum(each.owed for each in self.slots)
        detail = f"{len(gang.seats)} of {owed} slots have a node"
        securing = Wait(WAITING_FOR_GANG, "Securing the gang's room", detail, warning=False)
        own = wait or (ask and ask.wait) or securing
        # Only the members that lack a seat may ask autoscalers for a node.
        shared = own._replace(reason=WAITING_FOR_GANG) if own.reason == UNSCHEDULABLE else own
        in_slots = set(doomed)
        for each in self.slots:
            for pod, its_wait in each.blocked:
                in_slots.add(pod)
                self._hold(pod, its_wait)
            for pod in each.members:
                in_slots.add(pod)
                seat = board.seats.of_pod.get(pod.uid)
                if (seat is not None and seat.retries) or pod.uid in board.refusals:
                    board.withdraw(pod.uid)  # it has been told what is wrong with its Binding
                elif seat is not None or own is not securing:
                    self._hold(pod, own if seat is None else shared)
                else:
                    board.withdraw(pod.uid)
        extras = [pod for pod in roster.pending if pod not in in_slots]
        if gang.declaration is None and self._awaits_declaration():
            detail = f"0 pods of application {gang.app.name} have {keys.TASK_GROUPS}"
            shared = Wait(WAITING_FOR_GANG, "Waiting for a declaration", detail, warning=False)
        else:
            if not board.cache.tuning.disable_gangs:
                vetting.warn_of_oddities(board, gang, roster, now)
            unattended = gang.secured and not any(seat.member for seat in gang.seats)
            if attempts.has_started(gang, roster) or (unattended and not doomed):
                line_up_extras(board, gang, roster, extras, now)
                return
        line_up_extras(board, gang, roster, [], now)
        for pod in extras:
            self._hold(pod, shared)

    def _awaits_declaration(self) -> bool:
        roster = self.roster
        relying = any(pod.ours.group and not pod.ours.declaration for pod in roster.pending)
        if not relying or roster.running or self.board.cache.tuning.disable_gangs:
            return False
        if vetting.declaration_is_awaited(roster, self.now):
            self.board.to_admit.mark_at(self.gang.app, vetting.declaration_deadline(roster))
            return True
        return False

    def _hold(self, pod: Pod, wait: Wait) -> None:
        brief = wait.reason == WAITING_FOR_GANG and not wait.warning
        admission.hold_back(self.board, pod, wait, self.now + _BRIEF_WAIT_SECONDS if brief else 0)
