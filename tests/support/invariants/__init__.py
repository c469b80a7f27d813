"""Replays a cluster's history and reports what breaks the scheduler's invariants.

A checker replays the history of the API server after every cluster test, and that of the in-memory
store after tests on virtual time. It imports nothing of `reconciler`, so a mistake in the
scheduler's arithmetic cannot hide itself. `timeline.py` says which races are excused.

I14, I15 and the truth of a reason are judged whenever a cluster on virtual time is at rest, in
tests that call `world.judge_at_rest()`. The checker tries every placement, so it does this for up
to 12 nodes and 100 pods. It leaves out work with volumes, gangs from operators, `maxapplications`,
and the order that fair share gives.
"""

from tests.support.invariants.buying import Buying
from tests.support.invariants.config import KNOWN_INVALID
from tests.support.invariants.deletions import Deletions
from tests.support.invariants.devices import Devices
from tests.support.invariants.domains import Domains
from tests.support.invariants.ending import Endings, Promises
from tests.support.invariants.finishing import Finishing
from tests.support.invariants.guarantees import Guarantees
from tests.support.invariants.job_reasons import JobReasons
from tests.support.invariants.jobs import Workload
from tests.support.invariants.moments import Moment, rests
from tests.support.invariants.moves import Moves
from tests.support.invariants.order import Order
from tests.support.invariants.placeholders import Placeholders
from tests.support.invariants.placement import Placement
from tests.support.invariants.pods import Pod
from tests.support.invariants.quorum import Quorum
from tests.support.invariants.quota import Quota
from tests.support.invariants.reasons import Reasons
from tests.support.invariants.records import Records
from tests.support.invariants.requeues import Requeues
from tests.support.invariants.securing import Securing
from tests.support.invariants.timeline import Timeline
from tests.support.invariants.topology import Topology
from tests.support.invariants.waiting import Waiting
from tests.support.invariants.windows import Windows
from tests.support.invariants.world import World

__all__ = ["INVARIANTS", "KNOWN_INVALID", "follower", "violations"]

INVARIANTS = {
    #: No Binding takes a node, queue, user or group past its limit, or breaks a hard placement
    #: rule.
    "I1",
    #: No pod of a gang is bound until all its slots are secured, except after a Soft timeout.
    "I2",
    #: A gang that has begun gets the slots that it was granted before other work does, across any
    #: crash.
    "I3",
    #: A change of leader removes no needed placeholder, leaves no duplicate, moves no pod to
    #: another queue and extends no timer.
    "I4",
    #: Nothing is reserved for a pod that a volume, a gate or a limit would stop anyway.
    "I5",
    #: Every placeholder ends.
    "I6",
    #: The scheduler deletes only its own placeholders, chosen victims, and pods that have reached a
    #: time limit. It cuts the grace period of the last short only `preemption.max-grace` after that
    #: limit. It passes a disruption budget only after `preemption.budget-patience`.
    "I7",
    #: Every waiting pod has a reason, and the reason is true. `OverQuota` means that a limit is
    #: short. `Unschedulable`, `NoDomainFits` and `WaitingForNodes` mean that none is, and that the
    #: work does not fit. A message that blames a reservation means that the work would fit
    #: otherwise. A reason about a job, such as `Suspended`, agrees with the job's own objects. A
    #: reason may lag by 10 s, and its message by 5 minutes.
    "I8",
    #: One bad object, refused write or slow volume never holds up unrelated work. Scenario tests
    #: show this, since a history does not say what would have happened without that object.
    "I9",
    #: A promised start is kept. The exceptions are that nodes or quota are lost, a pod outstays its
    #: grace period, the work is held, an operator extends a job or changes the calendar, or work
    #: that outranks it arrives or is moved to the front. It is checked on virtual time.
    "I10",
    #: The live members of a gang keep to the domains that it requires.
    "I11",
    #: Each allocation of devices is valid, no device is given twice, and none stays with a pod that
    #: waits.
    "I12",
    #: The scheduler stops a running pod, or ends its workload, only as I7 allows, or at a time
    #: limit of the pod, its workload or its queue, with its extensions.
    "I13",
    #: No work takes capacity that earlier work would have fitted, or has reserved, except on one of
    #: the documented grounds, such as backfill. Earlier means of higher priority where their queues
    #: part, or older in a `fifo` leaf.
    "I14",
    #: Work that fits its leaf's unused guarantee, and would fit without the borrowers, starts
    #: within the preemption delay, the budgets' patience, the grace period and 10 s. The exceptions
    #: are that nodes or quota are lost, or the operator has protected the borrower. It is not
    #: judged while there is a calendar.
    "I15",
    #: Nothing is bound into a window that it may not use.
    "I16",
    #: No job fails, is taken for complete or stays suspended because the scheduler requeued it.
    #: None is evicted unless the work that it makes way for then starts, which is judged at rest.
    #: A job is moved only with consent, at most once in `moves.min-interval`, and never past a
    #: disruption budget. A lone pod is never moved. A moved job starts again.
    "I17",
    #: Beside a known autoscaler, no placeholder asks for a node outside its gang's required domain,
    #: past a limit, or for work that has gone. No gang asks for longer than the timeout with no
    #: node joining. It is checked on virtual time.
    "I18",
}


def follower(times, model_label):
    """The checker's picture of a cluster on virtual time, which can `catch_up` with its history."""
    timeline = Timeline((), None, times, always_running=True, lag=0, patience=0)
    return World(timeline, {"yunikorn"}, None, None, model_label, watches_operators=True)


def violations(
    history,
    scheduler_names=frozenset({"yunikorn"}),
    *,
    namespace=None,
    excused=(),
    deleted_by_others=None,
    times=None,
    always_running=False,
    lag=5,
    patience=10,
    linger=15,
    promises=(),
    reservations=None,
    model_label="nvidia.com/gpu.product",
    watches_operators=False,
    scale_up_timeout=None,
):
    """One line for each violation in a list of (kind, "put" or "drop", object), oldest first.

    namespace          of the scheduler's Lease and ConfigMaps; by default any but Kubernetes' own
    excused            invariants to leave out, such as {"I2"}
    deleted_by_others  UIDs of the pods that the test deleted; if None, no deletion is blamed on us
    times              each event's Unix time; by default it is read from the objects
    always_running     for a history with no Lease: a scheduler was at work from start to end
    lag                seconds for which the scheduler may be unaware of a change
    patience           seconds that a working scheduler may take over something it must do
    linger             seconds for which placeholders may wait for a gang's next pod
    promises           each as a pod's UID, the time at which it was told, and its `startsBy`
    reservations       each change, as the length of the history then and a list of `Kept`.
                       With these and `times`, the cluster is also judged whenever it is at rest.
    model_label        the node label that limits by model go by
    watches_operators  the history has every change of every workload, and not only of Jobs
    scale_up_timeout   in seconds, if the scheduler knows of an autoscaler
    """
    history = list(history)
    timeline = Timeline(history, namespace, times, always_running, lag, patience)
    world = World(
        timeline, scheduler_names, namespace, deleted_by_others, model_label, watches_operators
    )
    checks = [
        Placement(world),
        Topology(world),
        Quota(world),
        Securing(world),
        Quorum(world),
        Domains(world),
        Devices(world),
        Finishing(world, history),
        Placeholders(world, linger),
        Records(world),
        Waiting(world),
        Deletions(world),
        Endings(world),
        Promises(world, promises),
        Order(world),
        Guarantees(world),
        Reasons(world),
        JobReasons(world),
        Requeues(world),
        Moves(world),
        Windows(world),
        Buying(world, scale_up_timeout),
    ]
    found, quiet = [], {} if reservations is None else rests(times)
    for index, event in enumerate(history):
        if changed := world.apply(index, *event):
            for check in checks:
                if isinstance(changed, Pod):
                    found += check.pod_changed(changed)
                elif isinstance(changed, Workload):
                    found += check.workload_changed(changed)
                else:
                    found += check.claim_allocated(changed)
        if index in quiet:
            moment = Moment(world, *quiet[index], reservations)
            for check in checks:
                found += check.at_rest(moment)
    for check in checks:
        found += check.at_end()
    return [line for line in dict.fromkeys(found) if line.partition(":")[0] not in excused]
