"""The reasons for which a pod can wait.

Every waiting pod has a `PodScheduled` condition with one of these reasons, and a message with
figures. A Pending pod with no condition names another scheduler in `spec.schedulerName`, or no
scheduler is running for it. A Pending pod that has a node is waiting for its kubelet, and its
events say why.
"""

from typing import NewType

Reason = NewType("Reason", str)

UNSCHEDULABLE = Reason("Unschedulable")
"""No node fits the pod, or not every member of its gang. Only this reason makes autoscalers add
nodes. [`reconciler explain`](commands.md#explain) says which rule excludes how many nodes. For a
gang, the message says how many members fit, and why the next one does not."""
WAITING_FOR_NODES = Reason("WaitingForNodes")
"""The same as `Unschedulable`, beside an autoscaler that the scheduler knows of. Other objects ask
for the pod's nodes, or the message says why none does. If it says neither, work ahead of it asks
first. Wait, or act on what the autoscaler has said."""
OVER_QUOTA = Reason("OverQuota")
"""A queue's `max` or `maxapplications`, or a user's or group's limit, is reached. Pods ahead of it
that wait for nodes count too. Wait, use another queue, or have the limit raised. Work that asks for
more than the whole limit never starts."""
OVER_RESOURCE_QUOTA = Reason("OverResourceQuota")
"""The namespace's ResourceQuota could not take the gang's missing members. Raise it, or make the
gang smaller."""
WAITING_FOR_GANG = Reason("WaitingForGang")
"""The pod could run, but the rest of its gang cannot, or its members, PodGroup or workload do not
exist yet. The message is usually one of these:

- `Gathering the gang's members`: more members are expected in the next seconds.
- `Waiting for a declaration`: the pod names a task group that no pod of its application has
  declared yet.
- `Another member of the gang is not ready`: the named member waits for a gate or a volume.
- `Securing`: every member has a node, and placeholders or volumes are being set up.
- `Backing off after a failed attempt`: the last attempt met its Hard timeout.
"""
INVALID_GANG = Reason("InvalidGang")
"""The gang's annotations or its PodGroup are faulty, or ask for what cannot be honoured. Fix what
the message names."""
NO_DOMAIN_FITS = Reason("NoDomainFits")
"""No rack, zone or single GPU model can take the gang. The capacity is there but scattered, no node
has the label, the gang is larger than any domain, or its domain is already chosen. Autoscalers know
nothing of domains, so they add no node for this reason."""
INVALID_TOPOLOGY = Reason("InvalidTopology")
"""An annotation for topology cannot be read, two contradict each other, or the segment size does
not divide the gang. Fix what the message names."""
VOLUME_NOT_READY = Reason("VolumeNotReady")
"""The named claim is missing, is being deleted, cannot be bound by the scheduler, or timed out. No
capacity is kept for the pod. See `kubectl describe pvc NAME`.

- An unbound claim with `Immediate` binding waits for its provisioner, and not for the scheduler.
- If the claim was not made for the pod's ephemeral volume, delete it: it has taken that name.
- If no available volume suits it, add a PersistentVolume of its class, size and access mode.
- After a timeout the pod is tried again when the claim binds, or when anyone changes the claim.
- If a write fails, the message has the API server's answer. Check admission policies and RBAC."""
WAITING_FOR_VOLUME = Reason("WaitingForVolume")
"""The pod has a node, and its claim is being provisioned or bound. Wait until the time in the
message. If that passes, look at the provisioner."""
DEVICES_NOT_READY = Reason("DevicesNotReady")
"""A ResourceClaim, its template or its class is missing, a selector fails, or a device did not
attach. No capacity is kept for the pod. Fix what the message names.

- A selector fails if it errs on any device that the pod could use. Guard attributes with `has()`.
- Selectors are too costly if trying them on all nodes would take about 5 s.
- A device that did not attach is avoided for up to 5 minutes. Read its driver's log.
- If no devices are known, the cluster lacks the API, or the scheduler may not list it.
- If a write fails, the message has the API server's answer. Check admission policies and RBAC."""
WAITING_FOR_DEVICES = Reason("WaitingForDevices")
"""The pod's claim is being created, or it has a node and its devices are being allocated or
attached. If that lasts, look at the controller manager or the driver."""
SCHEDULING_GATED = Reason("SchedulingGated")
"""The pod has `spec.schedulingGates`. Their owner must remove them."""
UNSUPPORTED = Reason("Unsupported")
"""The pod uses something that this scheduler cannot honour, such as `spec.workloadRef`, or is past
a [limit](limits.md). Remove that, or use another scheduler."""
INVALID_TIME_LIMIT = Reason("InvalidTimeLimit")
"""Its time limit cannot be read, or is above its queue's `time-limit.max`. Correct it, or use
another queue."""
HELD = Reason("Held")
"""Its job is held. `reconciler release` lets it start."""
QUEUE_HELD = Reason("QueueHeld")
"""Its queue, or one above it, has the property `state: held`. Ask an operator."""
DEPENDENCY = Reason("Dependency")
"""Its job is to start after others. The message says if one of them is missing or did not complete,
or if they form a circle. Wait, run that job again, or correct `gang-reconciler/after`."""
SUSPENDED = Reason("Suspended")
"""Its owner or Kueue has suspended its job. Resume it."""
REQUEUED = Reason("Requeued")
"""Its job is being requeued, and old pods of it are still stopping. Wait for their grace period."""
JOB_ENDED = Reason("JobEnded")
"""Its job has ended, or the driver that created it is gone. Delete the pod."""
TIME_LIMIT_REACHED = Reason("TimeLimitReached")
"""Its task has reached its time limit and is not started again, or the pods before it have and are
still stopping. Submit it again with a longer limit."""
WAITING_FOR_OWNER = Reason("WaitingForOwner")
"""The scheduler has seen the pod, and not yet its workload. That lasts at most 2 s."""
NO_PODS = Reason("NoPods")
"""The job has no pod that waits or runs: its controller is between two tries, or cannot create
pods. Only a job has this reason. If it lasts, see `kubectl describe` for the workload."""
STRANDED = Reason("Stranded")
"""The pod was accepted, and no queue takes it since the config changed. Restore the queue, or give
the pod another."""
APPLICATION_REJECTED = Reason("ApplicationRejected")
"""No open queue takes the pod, or its gang annotations are invalid. A pod that its owner would only
create again stays Pending, and any other fails. Fix what the message names."""
SCHEDULER_ERROR = Reason("SchedulerError")
"""The API server refuses or fails the pod's Binding, or the scheduler met a bug when it tried the
pod. If the message quotes the server, look for an admission policy or webhook. Otherwise report the
traceback in the scheduler's log."""
BINDING_PAUSED = Reason("BindingPaused")
"""An operator has set the ConfigMap key `reconciler.pauseBinding`. Ask them."""
NO_VALID_CONFIG = Reason("NoValidConfig")
"""The queue config is invalid, and there is no earlier good one. Run `reconciler validate` on the
ConfigMap."""
IN_LINE = Reason("InLine")
"""Nothing stops the pod, and it is about to be tried. Only `explain` gives this reason. Ask
again."""
