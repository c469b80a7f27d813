# Four nodes, as one gang. It needs Kubeflow Trainer. Every TrainJob of this runtime is a gang.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: whole
spec:
  mlPolicy: {numNodes: 1}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                metadata:
                  annotations: {gang-reconciler/gang: "true"}
                spec:
                  schedulerName: yunikorn
                  containers:
                    - {name: node, image: "busybox:1.37", command: [sleep, "60"], resources: {requests: {cpu: "1"}}}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: finetune
spec:
  runtimeRef: {kind: TrainingRuntime, name: whole}
  trainer: {numNodes: 4}
