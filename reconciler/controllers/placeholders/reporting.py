"""Reports why each pending pod of a gang waits, or lets it wait for capacity on its own."""

from reconciler.controllers import filing
from reconciler.controllers.placeholders import vetting
from reconciler.controllers.placeholders.extras import add_extras_to_backlog
from reconciler.controllers.placeholders.readiness import GATHERING
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.model.wait_reasons import UNSCHEDULABLE, WAITING_FOR_DEVICES, WAITING_FOR_GANG
from reconciler.scheduler.placement import claims
from reconciler.state.allocations import Allocation
from reconciler.state.reports import WaitReason

# A wait that is normally over within this time is not written before.
_BRIEF_SECONDS = 1.0
_SECONDS_PER_ALLOCATION = 0.005  # more, for a gang that takes longer to bind
_LONGEST_SECONDS = 6.0  # also for gathering: a busy Job controller leaves gaps of 4.5 s


def report_pods(sync: GangSync, wait: WaitReason | None, doomed: set[Pod]) -> None:
    gang, roster = sync.gang, sync.roster
    shared = _report_members(sync, wait)
    in_slots = {pod for each in sync.slots for pod in (*each.members, *dict(each.blocked))}
    extras = [pod for pod in roster.pending if pod not in in_slots and pod not in doomed]
    free_to_go = False
    if sync.undeclared and not roster.running:
        shared = sync.undeclared
    elif gang.declaration is None and vetting.awaits_declaration(sync):
        detail = f"0 pods of application {gang.app.name} have {keys.TASK_GROUPS}"
        shared = WaitReason(WAITING_FOR_GANG, "Waiting for a declaration", detail, warning=False)
    else:
        if not sync.state.cache.tuning.disable_gangs:
            vetting.warn_of_oddities(sync)
        unattended = gang.allocated.secured and not gang.allocated.has_members
        free_to_go = sync.has_started or (unattended and not doomed)
    add_extras_to_backlog(sync, extras if free_to_go else [])
    for pod in () if free_to_go else extras:
        _report_wait(sync, pod, shared)


def _report_members(sync: GangSync, wait: WaitReason | None) -> WaitReason:
    """Report each member's reason, and return that of the pods that only wait for the others."""
    state, gang = sync.state, sync.gang
    ask = state.backlog.asks.get(gang.app)
    detail = f"{len(gang.allocations)} of {sum(each.owed for each in sync.slots)} slots have a node"
    securing = WaitReason(WAITING_FOR_GANG, "Securing the gang's room", detail, warning=False)
    own = wait or (ask and ask.wait) or securing
    # Only the members that lack an allocation may ask autoscalers for a node.
    shared = own._replace(reason=WAITING_FOR_GANG) if own.reason == UNSCHEDULABLE else own
    for each in sync.slots:
        for pod, its_wait in each.blocked:
            _report_wait(sync, pod, its_wait)
        for pod in each.members:
            allocation = state.allocations.of_pod.get(pod.uid)
            if (
                allocation and allocation.retries and not allocation.recalled
            ) or state.refusals.get(pod.uid):
                state.backlog.withdraw(pod.uid)  # its reason says what is wrong with its Binding
            elif allocation is not None:
                _report_wait(
                    sync,
                    pod,
                    claims.progress(state.cache, allocation)
                    or _swapping(sync, allocation)
                    or shared,
                )
            elif own is not securing:
                _report_wait(sync, pod, own)
            else:
                state.backlog.withdraw(pod.uid)
    return shared


def _swapping(sync: GangSync, allocation: Allocation) -> WaitReason | None:
    if not (sync.gang.allocated.secured and allocation.placeholder):
        return None
    placeholder = sync.state.cache.pods[allocation.placeholder]
    detail = f"pod {placeholder.name} is still on node {allocation.node}"
    return WaitReason(WAITING_FOR_GANG, "Waiting for its placeholder to go", detail, warning=False)


def _report_wait(sync: GangSync, pod: Pod, wait: WaitReason) -> None:
    not_before = 0.0
    if wait.headline == GATHERING or (wait.reason == WAITING_FOR_DEVICES and not wait.exact):
        not_before = sync.now + _LONGEST_SECONDS
    elif wait.reason == WAITING_FOR_GANG and not wait.warning:
        usual = _BRIEF_SECONDS + len(sync.gang.allocations) * _SECONDS_PER_ALLOCATION
        not_before = sync.now + min(usual, _LONGEST_SECONDS)
    filing.set_waiting(sync.state, pod, wait, not_before)
