# A Spark driver that declares the whole gang, as the Spark operator has it do. The executors
# exist only once the driver runs, so placeholders hold their room until then.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spark
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spark
rules:
  - apiGroups: [""]
    resources: [pods, services, configmaps, persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spark
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spark}
subjects:
  - {kind: ServiceAccount, name: spark}
---
apiVersion: v1
kind: Pod
metadata:
  name: spark-pi
  labels:
    yunikorn.apache.org/app-id: spark-pi
    yunikorn.apache.org/queue: root.analytics
  annotations:
    yunikorn.apache.org/task-group-name: spark-driver
    # Spark adds 384Mi of overhead to each executor's 1g.
    yunikorn.apache.org/task-groups: |
      [{"name": "spark-driver", "minMember": 1, "minResource": {"cpu": "1", "memory": "1408Mi"}},
       {"name": "spark-executor", "minMember": 4, "minResource": {"cpu": "2", "memory": "1408Mi"}}]
    yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=300 gangSchedulingStyle=Hard
    # The sandbox runs no containers. These two tell it what Spark would do.
    sandbox.gang-reconciler/run-seconds: "6"
    sandbox.gang-reconciler/executors: |
      {"count": 4, "afterSeconds": 5,
       "metadata": {
         "labels": {"yunikorn.apache.org/app-id": "spark-pi"},
         "annotations": {"yunikorn.apache.org/task-group-name": "spark-executor",
                         "sandbox.gang-reconciler/run-seconds": "4"}},
       "spec": {
         "schedulerName": "yunikorn",
         "restartPolicy": "Never",
         "containers": [{"name": "executor", "image": "apache/spark:3.5.3",
                         "resources": {"requests": {"cpu": "2", "memory": "1408Mi"}}}]}}
spec:
  schedulerName: yunikorn
  serviceAccountName: spark
  restartPolicy: Never
  containers:
    - name: driver
      image: apache/spark:3.5.3
      command:
        - /opt/spark/bin/spark-submit
        - --master=k8s://https://kubernetes.default.svc
        - --deploy-mode=client
        - --class=org.apache.spark.examples.SparkPi
        - --conf=spark.driver.host=$(POD_IP)
        - --conf=spark.executor.instances=4
        - --conf=spark.executor.cores=2
        - --conf=spark.executor.memory=1g
        - --conf=spark.kubernetes.namespace=$(POD_NAMESPACE)
        - --conf=spark.kubernetes.driver.pod.name=spark-pi
        - --conf=spark.kubernetes.container.image=apache/spark:3.5.3
        - --conf=spark.kubernetes.scheduler.name=yunikorn
        - --conf=spark.kubernetes.executor.label.yunikorn.apache.org/app-id=spark-pi
        - --conf=spark.kubernetes.executor.annotation.yunikorn.apache.org/task-group-name=spark-executor
        - local:///opt/spark/examples/jars/spark-examples_2.12-3.5.3.jar
        - "1000"
      env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        - name: POD_NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
      resources:
        requests: {cpu: "1", memory: 1408Mi}
