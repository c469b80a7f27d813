# A Ray head and three GPU workers as one gang of two task groups. As with KubeRay, every pod
# carries the task groups. It runs until it is deleted.
apiVersion: v1
kind: Service
metadata:
  name: ray-head
spec:
  selector: {app: ray, ray.io/group: headgroup}
  ports:
    - {name: gcs, port: 6379}
  clusterIP: None
---
apiVersion: v1
kind: Pod
metadata:
  name: ray-head
  labels:
    app: ray
    ray.io/group: headgroup
    yunikorn.apache.org/app-id: ray
    yunikorn.apache.org/queue: root.platform
  annotations:
    yunikorn.apache.org/task-group-name: headgroup
    yunikorn.apache.org/task-groups: |
      [{"name": "headgroup", "minMember": 1, "minResource": {"cpu": "2", "memory": "8Gi"}},
       {"name": "gpu-workers", "minMember": 3,
        "minResource": {"cpu": "4", "memory": "16Gi", "nvidia.com/gpu": "2"}}]
spec:
  schedulerName: yunikorn
  containers:
    - name: ray
      image: rayproject/ray:2.46.0
      command: [ray, start, --head, --port=6379, --num-cpus=0, --block]
      resources:
        requests: {cpu: "2", memory: 8Gi}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  name: ray-worker
spec:
  replicas: 3
  selector:
    matchLabels: {app: ray, ray.io/group: gpu-workers}
  template:
    metadata:
      labels:
        app: ray
        ray.io/group: gpu-workers
        yunikorn.apache.org/app-id: ray
        yunikorn.apache.org/queue: root.platform
      annotations:
        yunikorn.apache.org/task-group-name: gpu-workers
        yunikorn.apache.org/task-groups: |
          [{"name": "headgroup", "minMember": 1, "minResource": {"cpu": "2", "memory": "8Gi"}},
           {"name": "gpu-workers", "minMember": 3,
            "minResource": {"cpu": "4", "memory": "16Gi", "nvidia.com/gpu": "2"}}]
    spec:
      schedulerName: yunikorn
      containers:
        - name: ray
          image: rayproject/ray:2.46.0-gpu
          command: [ray, start, --address=ray-head:6379, --num-cpus=4, --num-gpus=2, --block]
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: "2"}
