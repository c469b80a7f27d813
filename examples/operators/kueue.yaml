# Four plain pods that carry Kueue's pod-group marks. They are a gang with or without Kueue. With it,
# add the label kueue.x-k8s.io/queue-name: they then wait until it has lifted their scheduling gates.
apiVersion: v1
kind: List
items:
  - &pod
    apiVersion: v1
    kind: Pod
    metadata: &metadata
      name: ranks-0
      labels: {kueue.x-k8s.io/pod-group-name: ranks}
      annotations: {kueue.x-k8s.io/pod-group-total-count: "4"}
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - {name: main, image: "busybox:1.37", command: [sleep, "60"], resources: {requests: {cpu: "1"}}}
  - {<<: *pod, metadata: {<<: *metadata, name: ranks-1}}
  - {<<: *pod, metadata: {<<: *metadata, name: ranks-2}}
  - {<<: *pod, metadata: {<<: *metadata, name: ranks-3}}
