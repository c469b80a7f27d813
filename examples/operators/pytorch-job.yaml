# A master and three workers, as one gang. It needs Kubeflow's training operator.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: training
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &template
        metadata:
          annotations: {gang-reconciler/gang: "true"}
        spec:
          schedulerName: yunikorn
          containers:
            - {name: pytorch, image: "busybox:1.37", command: [sleep, "60"], resources: {requests: {cpu: "1"}}}
    Worker:
      replicas: 3
      template: *template
