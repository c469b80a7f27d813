"""Telling each pending pod of a gang why it waits, or letting it wait for room on its own."""

from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.policy import admission, volumes
from reconciler.policy.gangs import attempts, vetting
from reconciler.policy.gangs.extras import line_up_extras
from reconciler.policy.gangs.look import Look
from reconciler.policy.gangs.readiness import GATHERING, WAITING_FOR_GANG
from reconciler.state.reports import UNSCHEDULABLE, Wait
from reconciler.state.seats import Seat

# A wait that is normally over within this time is not written before.
_BRIEF_SECONDS = 1.0
_SECONDS_PER_SEAT = 0.005  # more, for a gang that takes longer to bind
_LONGEST_SECONDS = 6.0  # also for gathering: a busy Job controller leaves gaps of 4.5 s


def tell_pods(look: Look, wait: Wait | None, doomed: set[Pod]) -> None:
    board, gang, roster, now = look.board, look.gang, look.roster, look.now
    shared = _tell_members(look, wait)
    in_slots = {pod for each in look.slots for pod in (*each.members, *dict(each.blocked))}
    extras = [pod for pod in roster.pending if pod not in in_slots and pod not in doomed]
    free_to_go = False
    if gang.declaration is None and vetting.awaits_declaration(board, gang, roster, now):
        detail = f"0 pods of application {gang.app.name} have {keys.TASK_GROUPS}"
        shared = Wait(WAITING_FOR_GANG, "Waiting for a declaration", detail, warning=False)
    else:
        if not board.cache.tuning.disable_gangs:
            vetting.warn_of_oddities(board, gang, roster, now)
        unattended = gang.secured and not any(seat.member for seat in gang.seats)
        free_to_go = attempts.has_started(gang, roster) or (unattended and not doomed)
    line_up_extras(board, gang, roster, extras if free_to_go else [], now)
    for pod in () if free_to_go else extras:
        _hold(look, pod, shared)


def _tell_members(look: Look, wait: Wait | None) -> Wait:
    """Returns what to tell the pods that only wait for the others."""
    board, gang = look.board, look.gang
    ask = board.backlog.asks.get(gang.app)
    detail = f"{len(gang.seats)} of {sum(each.owed for each in look.slots)} slots have a node"
    securing = Wait(WAITING_FOR_GANG, "Securing the gang's room", detail, warning=False)
    own = wait or (ask and ask.wait) or securing
    # Only the members that lack a seat may ask autoscalers for a node.
    shared = own._replace(reason=WAITING_FOR_GANG) if own.reason == UNSCHEDULABLE else own
    for each in look.slots:
        for pod, its_wait in each.blocked:
            _hold(look, pod, its_wait)
        for pod in each.members:
            seat = board.seats.of_pod.get(pod.uid)
            if (seat and seat.retries and not seat.recalled) or pod.uid in board.refusals:
                board.withdraw(pod.uid)  # it has been told what is wrong with its Binding
            elif seat is not None:
                _hold(look, pod, volumes.progress(board, seat) or _swapping(look, seat) or shared)
            elif own is not securing:
                _hold(look, pod, own)
            else:
                board.withdraw(pod.uid)
    return shared


def _swapping(look: Look, seat: Seat) -> Wait | None:
    if not (look.gang.secured and seat.placeholder):
        return None
    detail = f"pod {look.board.cache.pods[seat.placeholder].name} is still on node {seat.node}"
    return Wait(WAITING_FOR_GANG, "Waiting for its placeholder to go", detail, warning=False)


def _hold(look: Look, pod: Pod, wait: Wait) -> None:
    not_before = 0.0
    if wait.headline == GATHERING:
        not_before = look.now + _LONGEST_SECONDS
    elif wait.reason == WAITING_FOR_GANG and not wait.warning:
        usual = _BRIEF_SECONDS + len(look.gang.seats) * _SECONDS_PER_SEAT
        not_before = look.now + min(usual, _LONGEST_SECONDS)
    admission.hold_back(look.board, pod, wait, not_before)
