# A head and three workers, as one gang. It needs KubeRay, with no batch scheduler set.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: tuning
spec:
  headGroupSpec:
    rayStartParams: {}
    template: &template
      metadata:
        annotations: {gang-reconciler/gang: "true"}
      spec:
        schedulerName: yunikorn
        containers:
          - {name: ray, image: "rayproject/ray:2.46.0", resources: {requests: {cpu: "1", memory: 2Gi}}}
  workerGroupSpecs:
    - groupName: workers
      replicas: 3
      minReplicas: 3
      maxReplicas: 3
      rayStartParams: {}
      template: *template
