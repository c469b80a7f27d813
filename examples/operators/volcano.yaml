# A gang by Volcano's PodGroup. It needs that CRD, and nothing else of Volcano.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: rendering
spec:
  minMember: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: rendering
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations: {scheduling.k8s.io/group-name: rendering}
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - {name: main, image: "busybox:1.37", command: [sleep, "60"], resources: {requests: {cpu: "1"}}}
