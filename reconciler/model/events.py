"""The kinds of Kubernetes event that the scheduler sends.

An event is about a pod, unless its entry says otherwise. Those of a gang go to its oldest pod, once
for each attempt. When a pod's reason to wait changes, it also gets the event `FailedScheduling`, or
`Scheduling` if that is no cause for concern, with that reason as the action.
"""

from typing import NamedTuple


class EventKind(NamedTuple):
    reason: str
    action: str


ACCOUNTS_LOST = EventKind("AccountsLost", "Read")
"""On the accounts' ConfigMap: it was found damaged or deleted. The leader writes it again from
memory."""
HISTORY_LOST = EventKind("HistoryLost", "Read")
"""On a ConfigMap of the history: it was found damaged or deleted."""
SCHEDULED = EventKind("Scheduled", "Scheduled")
"""The pod was bound."""
BIND_FAILED = EventKind("PodBindFailure", "PodBindFailure")
"""The API server has refused the pod's Binding."""
FOREIGN_BIND = EventKind("ForeignBind", "Binding")
"""Something other than this scheduler has bound the pod."""
LIMIT_PASSED = EventKind("LimitPassed", "Charging")
"""The pod has passed a limit by `nodeName`, another's Binding or a resize."""
CONFIG_APPLIED = EventKind("ConfigApplied", "Reload")
"""On the config's ConfigMap: the config is in force."""
CONFIG_WARNING = EventKind("ConfigWarning", "Reload")
"""On the config's ConfigMap: one of the warnings of `reconciler validate`."""
CONFIG_REFUSED = EventKind("ConfigRefused", "Reload")
"""On the config's ConfigMap: it is invalid. All of it is ignored, the keys that pause too, and the
last good config stays in force. If only the calendar is invalid, only that is ignored."""
CONFIG_GONE = EventKind("ConfigGone", "Reload")
"""A ConfigMap of the config was deleted, and its last good content stands in for it. For the
default config, apply an empty one."""
UNKNOWN_RESOURCE = EventKind("ConfigWarning", "CheckNodes")
"""On the config's ConfigMap: a limit names a resource or a model that no node has. It gives the
nearest name."""
INVALID_QUOTA = EventKind("InvalidQuota", "Reload")
"""In a namespace: one of its annotations for a quota cannot be read."""
SET_ASIDE = EventKind("SetAside", "Read")
"""The object is past a [limit](limits.md), or has met a bug."""
LIMIT_REACHED = EventKind("TimeLimit", "Reached")
"""The pod has reached its time limit, and is stopped."""
LIMIT_OUTLIVED = EventKind("TimeLimit", "Deleted")
"""The pod is deleted, since it still runs `preemption.max-grace` after its queue's
`time-limit.max`."""
EXTENDED = EventKind("TimeLimit", "Extended")
"""The job's time limit was extended."""
NOT_EXTENDED = EventKind("TimeLimit", "NotExtended")
"""An extension was refused, for the cause given."""
NOT_AWAITED = EventKind("NotAwaited", "Scheduling")
"""Capacity is no longer kept for this pod of another scheduler."""
DEVICE_ALLOCATED_TWICE = EventKind("DeviceAllocatedTwice", "Binding")
"""Another scheduler has allocated one of the bound pod's devices too."""
APPLICATION_FAILED = EventKind("ApplicationFailed", "ApplicationFailed")
"""The scheduler has failed the pod: it was rejected, or met a Hard timeout."""
POD_WARNING = EventKind("Scheduling", "Scheduling")
"""Something in the pod's metadata is ignored, or it is not in the queue that it named."""
WORKLOAD_WRITE_REFUSED = EventKind("JobControl", "Refused")
"""The API server has refused a change to the pod's workload."""
NOT_RESUMED = EventKind("JobControl", "NotResumed")
"""The pod has not gone, as on an unreachable node, so its requeued workload stays suspended."""
PREEMPTING = EventKind("Preempting", "Preempting")
"""Victims are being evicted for the pod or its gang."""
DELAYED_BY_BUDGET = EventKind("Preempting", "BudgetDelay")
"""A disruption budget delays the pod's preemption, until the time given."""
EVICTION_REFUSED = EventKind("Preempting", "EvictionRefused")
"""The eviction of one of the pod's victims was refused."""
PREEMPTION_PENDING = EventKind("PreemptionPending", "BudgetDelay")
"""The pod will be preempted in spite of its disruption budget, at the time given."""
PREEMPTED = EventKind("Preempted", "Preempting")
"""The pod is a victim. The message says for what, and whether its job is requeued."""
NOT_REQUEUED = EventKind("Preempted", "NotRequeued")
"""The victim's workload could not be suspended, so its pods are only evicted."""
STALLED = EventKind("Stalled", "Preempting")
"""The pod is evicted, because its gang has lacked a member for its recovery timeout."""
CLEARED = EventKind("Cleared", "Preempting")
"""The pod is evicted for a window of the calendar."""
RESERVED = EventKind("Reservation", "Reserved")
"""Capacity is reserved for the pod or its gang."""
RESERVATION_EXPIRED = EventKind("Reservation", "ReservationExpired")
"""The reservation was given up. The message names the pods in its way."""
NODES_REQUESTED = EventKind("ScaleUp", "NodesRequested")
"""An autoscaler is asked for nodes."""
NODES_NOT_PROVIDED = EventKind("ScaleUp", "NodesNotProvided")
"""That request was given up."""
CREATING_PLACEHOLDERS = EventKind("GangScheduling", "CreatingPlaceholders")
"""The gang's first placeholders are being created."""
PLACEHOLDERS_BOUND = EventKind("GangScheduling", "PlaceholderAllocated")
"""All its placeholders are bound."""
GANG_SECURED = EventKind("GangScheduling", "GangReservationComplete")
"""Every slot of the gang is secured."""
WITHOUT_PLACEHOLDERS = EventKind("GangScheduling", "HoldingWithoutPlaceholders")
"""The gang keeps its nodes by a record on its pods: a ResourceQuota cannot take placeholders, the
missing members need devices, or the gang is being preempted."""
PLACEHOLDERS_REFUSED = EventKind("GangScheduling", "PlaceholderCreateFailed")
"""Placeholders are refused, or keep failing on their nodes."""
PLACEHOLDER_LIMIT_REACHED = EventKind("GangScheduling", "PlaceholderLimitReached")
"""Autoscalers will not see the missing members, because of
`RECONCILER_MAX_UNBOUND_PLACEHOLDERS`."""
GROUP_RESIZED = EventKind("GangScheduling", "TaskGroupResized")
"""This member's size is not the declared one. It is a warning if the member is larger."""
TASK_GROUPS_ERROR = EventKind("GangScheduling", "TaskGroupsError")
"""This pod has a faulty annotation."""
TASK_GROUPS_WARNING = EventKind("GangScheduling", "TaskGroupsWarning")
"""This pod has an undeclared group, an unknown field, a bad policy parameter or a differing
declaration."""
TOPOLOGY_WARNING = EventKind("GangScheduling", "TopologyWarning")
"""A preferred topology, or the wait for one, has no effect."""
GANG_INCOMPLETE = EventKind("GangScheduling", "GangIncomplete")
"""Slots have lost their nodes, and no other node is free."""
GANG_EXCEEDS_GRANT = EventKind("GangScheduling", "GangExceedsGrant")
"""Slots need more than the gang was granted, and wait their turn."""
GANG_BELOW_MINIMUM = EventKind("GangScheduling", "GangBelowMinimum")
"""A rigid gang that has started has lost members."""
GANG_RECOVERY_TIMEOUT = EventKind("GangScheduling", "GangRecoveryTimeout")
"""The rest of that gang is being requeued."""
GANG_YIELDED = EventKind("GangScheduling", "GangYielded")
"""The gang has given its nodes to an older one, since each had what the other needs."""
GANG_TIMED_OUT = EventKind("GangScheduling", "GangSchedulingFailed")
"""The timeout came before the gang was whole."""
PLACEHOLDERS_TIMED_OUT = EventKind("GangScheduling", "PlaceholderTimeOut")
"""The timeout has freed slots for which no member came."""
MOVING = EventKind("Moving", "Moving")
"""Running jobs are being moved, so that the pod or its gang fits. The message names them."""
MOVED = EventKind("Moved", "Preempting")
"""The pod is evicted, because its job is moved to other nodes to make way for other work."""
