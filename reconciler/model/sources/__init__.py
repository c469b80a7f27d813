"""Gangs that are declared other than by YuniKorn's annotations. A source is one file here.

YuniKorn's annotations win over pod groups, and those over the workload, though a group of one does
not cancel `gang-reconciler/gang`. Such a gang is an application of its own, with an id such as
`training.job-3fa2c1`, whichever id its pods name.

The minimum is filled in this order:

1. Each task's `minTaskMember`. Without any, the pods that the workload cannot do without: a
   Kubeflow job's master, chief, parameter servers, launcher and `minReplicas` workers, or a Ray
   head and each group's `minReplicas`.
2. Pods that bring the devices of `minResources`.
3. A Kubeflow job's first worker, and then the oldest pods.

Members that have succeeded count towards it, unless a whole minimum of them has. Nothing is held
until the minimum exists, except for members that need others to run first: a launcher, a RayJob's
submitter, a LeaderWorkerSet's workers, a JobSet's later Jobs and exclusive followers, the pods of a
Spark driver or Flink job manager, and a Kueue group with `pod-group-fast-admission`. Each is sized
from its template as the API server will store it, but a RuntimeClass's overhead is known only once
a member exists. What `minResources` has beyond the minimum's pods is held too, in slots of one
device or of about the first pod's size, until another member shows the real size.

A pod's own queue and PriorityClass win over its group's. A group's timeouts, such as
`scheduleTimeoutSeconds`, are not read: they bound a partial hold, and there is none. Deleting a
group or its CRD harms no running pod, but its replacements then start singly.
"""
