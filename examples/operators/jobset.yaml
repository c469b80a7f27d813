# Two Jobs of two pods each, as one gang. It needs the JobSet operator.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: training
spec:
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            metadata:
              annotations: {gang-reconciler/gang: "true"}
            spec:
              schedulerName: yunikorn
              restartPolicy: Never
              containers:
                - {name: main, image: "busybox:1.37", command: [sleep, "60"], resources: {requests: {cpu: "1"}}}
