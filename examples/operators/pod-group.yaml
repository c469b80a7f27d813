# A gang by coscheduling's PodGroup. It needs that CRD, and nothing else of scheduler-plugins.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: grouped
spec:
  minMember: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: grouped
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: grouped}
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - {name: main, image: "busybox:1.37", command: [sleep, "60"], resources: {requests: {cpu: "1"}}}
