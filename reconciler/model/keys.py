"""Names of the labels and annotations that we read and write."""

YUNIKORN_PREFIX = "yunikorn.apache.org/"
APP_ID = YUNIKORN_PREFIX + "app-id"
QUEUE = YUNIKORN_PREFIX + "queue"
USER_INFO = YUNIKORN_PREFIX + "user.info"
TASK_GROUPS = YUNIKORN_PREFIX + "task-groups"
TASK_GROUP_NAME = YUNIKORN_PREFIX + "task-group-name"
POLICY_PARAMETERS = YUNIKORN_PREFIX + "schedulingPolicyParameters"
ALLOW_PREEMPTION = YUNIKORN_PREFIX + "allow-preemption"
YUNIKORN_PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"
MIRROR = "kubernetes.io/config.mirror"

PREFIX = "gang-reconciler/"

# Annotations that users write.
GANG_STYLE = PREFIX + "gang-style"
TIME_LIMIT = PREFIX + "time-limit"
OPPORTUNISTIC = PREFIX + "opportunistic"
GANG = PREFIX + "gang"  # on a placeholder, a label of this name tells its gang from others
RECOVERY_TIMEOUT = PREFIX + "recovery-timeout"
HOLD = PREFIX + "hold"
REQUIRED_TOPOLOGY = PREFIX + "required-topology"
PREFERRED_TOPOLOGY = PREFIX + "preferred-topology"
TOPOLOGY_WAIT = PREFIX + "topology-wait"
SEGMENT_SIZE = PREFIX + "segment-size"
SEGMENT_TOPOLOGY = PREFIX + "segment-topology"
_TOPOLOGY = (REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY, TOPOLOGY_WAIT, SEGMENT_SIZE, SEGMENT_TOPOLOGY)
AFTER = PREFIX + "after"
EXTEND = PREFIX + "extend"  # on a running pod: by how much in all its job asks to be extended
WRITTEN_BY_USERS = (
    *(GANG, RECOVERY_TIMEOUT, GANG_STYLE, TIME_LIMIT, OPPORTUNISTIC, HOLD, AFTER, EXTEND),
    *_TOPOLOGY,
)

# Labels of a placeholder.
PLACEHOLDER = PREFIX + "placeholder"
INSTANCE = PREFIX + "instance"
ATTEMPT_NUMBER = PREFIX + "attempt"
GROUP = PREFIX + "group"
SCALE_UP = PREFIX + "scale-up"  # on one that only asks for a node: which request it is part of

# Annotations that only the scheduler writes. docs/architecture.md gives their formats.
STANDS_FOR = PREFIX + "stands-for"
RECORDED_FOR = PREFIX + "recorded-for"
RECORDED_QUEUE = PREFIX + "queue"
RECORDED_USER = PREFIX + "user"
ATTEMPT = PREFIX + "attempt"
RUN_TIME = PREFIX + "run-time"
RESERVATION = PREFIX + "reservation"
PREEMPTION = PREFIX + "preemption"
VOLUME_DEADLINE = PREFIX + "volume-deadline"
FENCE = PREFIX + "fence"
ENDS_AT = PREFIX + "ends-at"
UNTRACKED = PREFIX + "untracked"

# Annotations of a workload that only the scheduler and its webhook write.
CREATOR = PREFIX + "creator"
SUSPENSION = PREFIX + "suspension"
TIMED_OUT = PREFIX + "timed-out"

JOB_RECORD = "job finished"  # the event of a log record
