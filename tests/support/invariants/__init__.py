"""Replays a cluster's history and reports what breaks the scheduler's invariants.

Nothing here imports `reconciler`, so a mistake in its arithmetic cannot hide itself.

    I1  placement.py, topology.py, quota.py    I5  waiting.py
    I2  securing.py, quorum.py                 I6  placeholders.py
    I3  finishing.py                           I7  deletions.py
    I4  placeholders.py, records.py            I8  waiting.py, reasons.py, job_reasons.py
    I10, I13  ending.py, time_limits.py        I11  domains.py
    I12  devices.py, allocations.py            I14  order.py
    I15  guarantees.py                         I16  windows.py
    I17  requeues.py                           I18  buying.py

I9 (one bad object holds up nothing else) is shown by scenario tests: a history does not say what
would have happened without that object. timeline.py says which races are excused.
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

INVARIANTS = frozenset(f"I{number}" for number in (*range(1, 9), *range(10, 19)))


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
