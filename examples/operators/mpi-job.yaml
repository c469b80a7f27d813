# A launcher and three workers, as one gang. It needs the MPI operator. Put in your own image and
# command: as it is, it only sleeps.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: solver
spec:
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template: &template
        metadata:
          annotations: {gang-reconciler/gang: "true"}
        spec:
          schedulerName: yunikorn
          containers:
            - {name: main, image: "busybox:1.37", command: [sleep, "60"], resources: {requests: {cpu: "1"}}}
    Worker:
      replicas: 3
      template: *template
