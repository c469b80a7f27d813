"""What only the leader knows, beside the cache. All of it is dropped with the Lease.

Allocations, commitments, the backlog and reports are shared like the cache: any controller may
change them, and each change is signalled. A table has one controller that writes it, through a
class that only it gets.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.model.pod import Pod
from reconciler.state.allocations import Allocations
from reconciler.state.applications import Application
from reconciler.state.autoscaler import ScaleUp
from reconciler.state.backlog import Backlog, Owner
from reconciler.state.cache import Cache
from reconciler.state.commitments import Commitments
from reconciler.state.gangs import GangStatus
from reconciler.state.moves import Moves
from reconciler.state.preemptions import Preemption
from reconciler.state.reports import Reports, WaitReason
from reconciler.state.reservations import Reservations
from reconciler.state.signals import Signal, Table
from reconciler.state.waits import RecentWaits


class Refusal(NamedTuple):
    """The API server's refusal to bind a pod, and until when the pod backs off."""

    wait: WaitReason
    times: int
    until: float


@dataclass(slots=True)
class LeaderState:
    cache: Cache
    allocations: Allocations
    backlog: Backlog
    reports: Reports
    gangs: Table[Application, GangStatus]
    reservations: Reservations
    commitments: Commitments  # the reservations among them
    preemptions: Table[Owner, Preemption]  # until their owners are placed
    victim_chosen: Signal[[Application]]
    refusals: Table[str, Refusal]  # by the pod's UID
    tally: Counter[str]  # counts of what was done, for metrics
    observe: Callable[[str, float], None]  # and timings
    # Running pods that are to be requeued together, the reason, and the rest of its sentence.
    requeue_wanted: Signal[[Sequence[Pod], str, str]] = field(default_factory=Signal)
    recent_waits: RecentWaits = field(default_factory=RecentWaits)
    moves: Moves = field(default_factory=Moves)
    scale_ups: Table[Owner, ScaleUp] = field(default_factory=Table)
    # Work whose request for nodes an autoscaler can still see, and until when its Bindings wait.
    withdrawing: dict[Owner | None, float] = field(default_factory=dict)
