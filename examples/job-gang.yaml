# Two workers that each need a whole 8-GPU node: both start, or neither does.
# The Job creates all its pods at once, so this gang needs no placeholders.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    metadata:
      labels:
        yunikorn.apache.org/app-id: training
        yunikorn.apache.org/queue: root.research
      annotations:
        yunikorn.apache.org/task-group-name: workers
        yunikorn.apache.org/task-groups: |
          [{"name": "workers", "minMember": 2,
            "minResource": {"cpu": "8", "memory": "32Gi", "nvidia.com/gpu": "8"}}]
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, "5"]
          resources:
            requests: {cpu: "8", memory: 32Gi}
            limits: {nvidia.com/gpu: "8"}
