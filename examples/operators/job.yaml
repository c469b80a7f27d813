# A Job whose four pods start together or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: one-line
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    metadata:
      annotations:
        gang-reconciler/gang: "true"
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources: {requests: {cpu: "1"}}
