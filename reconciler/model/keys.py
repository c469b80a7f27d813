"""Names of the labels and annotations that we read and write.

On an operator's workload, `gang`, `gang-style`, `recovery-timeout`, `opportunistic`, `movable`,
`hold` and the annotations for topology stand for every pod that lacks them. On a plain Job, put the
first six on the pod template. The webhook refuses an annotation of ours that does not exist, and
names the nearest one.
"""

YUNIKORN_PREFIX = "yunikorn.apache.org/"
APP_ID = YUNIKORN_PREFIX + "app-id"
"""The id of the pod's application, as a label or an annotation. The label wins. Without either, the
id is the label `applicationId`, or else `spark-app-selector`. An id counts only within its
namespace. Gang pods with no id form one application for each controlling owner, such as a Job."""
QUEUE = YUNIKORN_PREFIX + "queue"
"""The queue that the pod asks for, such as `root.ml`, as a label or an annotation. The label
`queue` means the same. The placement rule `provided` reads it. On a JobSet, a LeaderWorkerSet, a
Kubeflow or Ray workload or a PodGroup, it stands for the pods that name no queue."""
USER_INFO = YUNIKORN_PREFIX + "user.info"
"""The pod's user and groups, as JSON: `{"user": "ana", "groups": ["ml"]}`. ACLs, placement rules
and limits go by it. The webhook writes it, and it cannot be changed. Without it, the user is
`nobody`."""
TASK_GROUPS = YUNIKORN_PREFIX + "task-groups"
"""Declares a gang, as a JSON array of groups, on its first pod or on all of them. Where pods
disagree, the oldest one's is used, and a gang that has started keeps it. It wins over any other way
of declaring a gang. Each group has:

- `name`: required, and unique in the array.
- `minMember`: required. How many members must start together. 0 asks for nothing.
- `minResource`: required. One member's requests, such as `{"cpu": "500m", "memory": "4Gi"}`.
- `nodeSelector`, `tolerations`, `affinity`, `topologySpreadConstraints`: as in a pod's spec.
- `labels`: the members' labels, for affinity and spread rules to match.
- `annotations`: copied to placeholders.

Field names match in any letter case. An unknown or repeated field gets a warning. A misspelling is
a fault only if it leaves out a required field.
"""
TASK_GROUP_NAME = YUNIKORN_PREFIX + "task-group-name"
"""The group of `task-groups` that the pod is a member of. A pod with no group, or an undeclared
one, waits for the gang's start and is then scheduled alone."""
POLICY_PARAMETERS = YUNIKORN_PREFIX + "schedulingPolicyParameters"
"""A gang's timeout, as `key=value` pairs separated by spaces. It works with any way of declaring a
gang.

- `placeholderTimeoutInSeconds`: a whole number above 0. The default is 900.
- `gangSchedulingStyle`: what happens to waiting members at the timeout. `Soft` schedules them one
  by one, `Hard` fails them, and with `Wait` they go on waiting as a gang. The default is the
  queue's `gang.style`.
"""
ALLOW_PREEMPTION = YUNIKORN_PREFIX + "allow-preemption"
"""With `"false"`, on a pod or its PriorityClass, the pod is preempted only after other victims. It
is a preference, and no protection."""
YUNIKORN_PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"
"""Identifies a placeholder that YuniKorn made. This scheduler adopts those."""

# Annotations of a namespace.
ENABLE_YUNIKORN = YUNIKORN_PREFIX + "namespace.enableYuniKorn"
"""With `"true"`, the webhook routes the namespace's pods that name no scheduler to this one. With
any other value it does not. It goes before the ConfigMap's lists of namespaces."""
GENERATE_APP_ID = YUNIKORN_PREFIX + "namespace.generateAppId"
"""Whether the webhook gives an application id to routed pods that have none: `"true"` or `"false"`.
It goes before `labelNamespaces` and `noLabelNamespaces`."""
PARENT_QUEUE = YUNIKORN_PREFIX + "parentqueue"
"""The queue that the placement rule `tag` gives for the value `namespace.parentqueue`."""
NAMESPACE_QUOTA = YUNIKORN_PREFIX + "namespace.quota"
"""The `max` of the dynamic queue that is created for the namespace's pods, as JSON:
`{"cpu": "8", "memory": "32Gi"}`."""
NAMESPACE_GUARANTEED = YUNIKORN_PREFIX + "namespace.guaranteed"
"""The `guaranteed` of the namespace's dynamic queue, as JSON: `{"cpu": "2"}`."""
NAMESPACE_MAX_APPS = YUNIKORN_PREFIX + "namespace.maxApps"
"""The `maxapplications` of the namespace's dynamic queue."""
NAMESPACE_MAX_CPU = YUNIKORN_PREFIX + "namespace.max.cpu"
"""The most CPU for the namespace's dynamic queue, if there is no `namespace.quota`."""
NAMESPACE_MAX_MEMORY = YUNIKORN_PREFIX + "namespace.max.memory"
"""The most memory for the namespace's dynamic queue, if there is no `namespace.quota`."""

MIRROR = "kubernetes.io/config.mirror"

PREFIX = "gang-reconciler/"

# Annotations that users write.
GANG_STYLE = PREFIX + "gang-style"
"""`elastic` lets preemption take single members of the gang, and `rigid` makes it take the gang
whole. It goes before the queue property `preemption.gang-style`."""
TIME_LIMIT = PREFIX + "time-limit"
"""How long the job may run, such as `90m`, `4h` or `7d`, on its workload or its pods. The tightest
one applies, and counts from the Binding. Adding or lowering it applies at once. Raising it applies
from the next start: use `reconciler extend` for a running job. It may not be above the queue's
`time-limit.max`."""
OPPORTUNISTIC = PREFIX + "opportunistic"
"""With `"true"`, the pod may use capacity that is reserved or booked for other work. It is evicted
when that work is ready. This does not apply if preemption is off, or a disruption budget selects
the pod."""
MOVABLE = PREFIX + "movable"
"""With `"true"`, the pod may be requeued onto other nodes that are held for it, so that waiting
work or a window can have its own. With `"false"` it may not, whatever the queue property `moves`
says. All the pods that would go together must consent. The webhook refuses any other value, and the
scheduler takes one for `"false"`."""
GANG = PREFIX + "gang"
"""With `"true"`, the pods of a Job or of an operator's workload start together or not at all. A
number is the least that must start together. It cannot be changed once a pod exists. On a
placeholder, the label of this name is a hash of its gang's namespace and id."""
RECOVERY_TIMEOUT = PREFIX + "recovery-timeout"
"""How long this rigid gang may lack a member before it is requeued: a duration or `never`. Unlike
the queue's `gang.recovery-timeout`, it applies even if no other work waits."""
HOLD = PREFIX + "hold"
"""With `"true"` on any of a job's waiting pods, the job does not start. It keeps its age.
`reconciler hold` sets this."""
REQUIRED_TOPOLOGY = PREFIX + "required-topology"
"""A node label, such as `nvidia.com/gpu.clique`. All of the gang runs on nodes with the same value
of it, or waits. The last part of a level's label, such as `zone`, is enough. Like each annotation
for topology, it goes on any of the pods or on the workload, and makes the workload a gang."""
PREFERRED_TOPOLOGY = PREFIX + "preferred-topology"
"""A node label. The gang runs in one domain of it if possible, or else in as few as possible. It
combines with `required-topology`."""
TOPOLOGY_WAIT = PREFIX + "topology-wait"
"""How long the gang waits for one preferred domain, such as `10m`, from its first pod's creation.
By default it does not wait."""
SEGMENT_SIZE = PREFIX + "segment-size"
"""A number N. Each N consecutive ranks of the gang share a domain of `segment-topology`."""
SEGMENT_TOPOLOGY = PREFIX + "segment-topology"
"""The node label of the domains that `segment-size` refers to."""
_TOPOLOGY = (REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY, TOPOLOGY_WAIT, SEGMENT_SIZE, SEGMENT_TOPOLOGY)
AFTER = PREFIX + "after"
"""The jobs that must complete before this one starts, such as `prepare,job/fetch`, on a workload or
its pods. Each name means the newest such job in the namespace, under any scheduler."""
EXTEND = PREFIX + "extend"
"""On a running pod: the duration by which its job asks to be extended, in all. `reconciler extend`
sets this."""
WRITTEN_BY_USERS = (
    *(GANG, RECOVERY_TIMEOUT, GANG_STYLE, TIME_LIMIT, OPPORTUNISTIC, HOLD, AFTER, EXTEND),
    MOVABLE,
    *_TOPOLOGY,
)

# Labels of a placeholder.
PLACEHOLDER = PREFIX + "placeholder"
"""A label of a placeholder: `"true"`."""
INSTANCE = PREFIX + "instance"
"""A label of a placeholder, and of the ConfigMaps that the scheduler writes: its name."""
ATTEMPT_NUMBER = PREFIX + "attempt"
"""A label of a placeholder: the number of its gang's attempt."""
GROUP = PREFIX + "group"
"""A label of a placeholder: its group in the gang."""
SCALE_UP = PREFIX + "scale-up"
"""A label of a placeholder, template or ProvisioningRequest that only asks for a node: a digest
of the UID of the job's first pod, or `fillers`. These are in the scheduler's namespace, and such a
placeholder names the scheduler `NAME-scale-up`. Since format 3."""

# Annotations that only the scheduler writes.
STANDS_FOR = PREFIX + "stands-for"
"""On a placeholder: the [StandsFor](stored.md#standsfor) record."""
RECORDED_FOR = PREFIX + "recorded-for"
"""On a pod with records: its UID. Records without it came with a copied manifest, and are
ignored."""
RECORDED_QUEUE = PREFIX + "queue"
"""On a bound pod: the path of its queue."""
RECORDED_USER = PREFIX + "user"
"""On a bound pod, and since format 3 on a placeholder: its application's `user.info`. Earlier
placeholders have `yunikorn.apache.org/user.info`."""
ATTEMPT = PREFIX + "attempt"
"""On two or more pods of a gang: the [Attempt](stored.md#attempt) record. It is written with their
Bindings where possible."""
RUN_TIME = PREFIX + "run-time"
"""On a bound pod: the [RunTime](stored.md#runtime) record. Since format 2."""
BOUND_AS = PREFIX + "bound-as"
"""On a bound pod that has been relabelled: the [BoundAs](stored.md#boundas) record. Since format
3."""
RESERVATION = PREFIX + "reservation"
"""On a waiting pod: the [Reserved](stored.md#reserved) record."""
PREEMPTION = PREFIX + "preemption"
"""On a preemptor, or on the last victim of a gang: the [Preempting](stored.md#preempting)
record."""
VOLUME_DEADLINE = PREFIX + "volume-deadline"
"""On a PersistentVolumeClaim or PersistentVolume: the [BindDeadline](stored.md#binddeadline)
record."""
FENCE = PREFIX + "fence"
"""On a pod, and since format 2 on a ResourceClaim: any text. It gives the object a new version, so
that an earlier write with an unknown outcome can no longer land."""
ENDS_AT = PREFIX + "ends-at"
"""On a bound pod: when it reaches its time limit, in RFC 3339. Read it through a `downwardAPI`
volume, which follows an extension. The scheduler never reads it. Since format 3."""
UNTRACKED = PREFIX + "untracked"
"""On a bound pod: its UID, while the scheduler has removed the Job controller's finalizer for a
requeue. Since format 3."""

# Annotations of a workload that only the scheduler and its webhook write.
CREATOR = PREFIX + "creator"
"""On a workload: the `user.info` of whoever created it. The webhook writes it. Since format 3."""
SUSPENSION = PREFIX + "suspension"
"""On a workload: the [Suspension](stored.md#suspension) record. Remove it to keep the workload
suspended. Since format 3."""
TIMED_OUT = PREFIX + "timed-out"
"""On a RayCluster: its generation once the scheduler had suspended it at its time limit. Since
format 3."""

JOB_RECORD = "job finished"  # the event of a log record
