# Two gangs, each of a leader and three workers. It needs the LeaderWorkerSet operator.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serving
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 4
    workerTemplate:
      metadata:
        annotations: {gang-reconciler/gang: "true"}
      spec:
        schedulerName: yunikorn
        containers:
          - {name: main, image: "busybox:1.37", command: [sleep, infinity], resources: {requests: {cpu: "1"}}}
