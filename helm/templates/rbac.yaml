apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "reconciler.metadata" (list . "") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "reconciler.clusterMetadata" (list . "") | nindent 2 }}
rules:
  # The nodes to place pods on, and the annotations and quotas of namespaces.
  - apiGroups: [""]
    resources: [nodes, namespaces, resourcequotas]
    verbs: [list, watch]
  # To read a Job's size and state. Patch ends it at its time limit.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, patch]
  # To verify that a pod is a DaemonSet's, and to read a service's time limit.
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: [list, watch]
  # To read priorities, and whether a class allows preemption.
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  # To choose victims within their budgets.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # To place pods where their volumes can be attached.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  # Create and delete are for placeholders, and patch sets activeDeadlineSeconds for a time limit.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, delete, patch]
  # To bind pods, and to evict victims.
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction]
    verbs: [create]
  # To say why a pod waits, and to fail one that is rejected.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # To bind claims, and to choose the node for which a volume is provisioned.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch, patch]
  # To send events.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # To find devices. Without the rights on devices, only the pods that need some wait.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  # To allocate devices. Create is for extended resources.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch, create, update, patch]
  # To write an allocation. Kubernetes checks binding from 1.36 on.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [patch]
  # To read gangs from pod groups, which a cluster need not have.
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.sigs.k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  # To write a pod group's status for its operator.
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
  # The same for Volcano's pod groups, whose status is on the object itself.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch, patch]
  # To read a JobSet's gang and state.
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  # To end a JobSet at its time limit.
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets/status]
    verbs: [patch]
  # To read a TrainJob's state.
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [list, watch]
  # To read a LeaderWorkerSet's gangs.
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  # Patch suspends and resumes a workload that is requeued, or ends it at its time limit. Without
  # it, the pods are only evicted, with the warning NotRequeued.
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs]
    verbs: [list, watch, patch]
  # The same for Ray.
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs]
    verbs: [list, watch, patch]
  # The same for the Spark operator.
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications]
    verbs: [list, watch, patch]
  # To refund a requeued attempt, and to end an application at its time limit.
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications/status]
    verbs: [patch]
  # To read a Volcano job's state.
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [list, watch]
  # To end a Volcano job at its time limit.
  - apiGroups: [bus.volcano.sh]
    resources: [commands]
    verbs: [create]
  {{- if ne .Values.settings.autoscaler "none" }}
  # To find cluster-autoscaler. Not granted with `settings.autoscaler: none`.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list]
  # To quote what an autoscaler says of waiting pods. Not granted with `settings.autoscaler: none`.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.webhooks.enabled }}
  # To learn its own user name, which its webhooks exempt. Only with `webhooks.enabled`.
  - apiGroups: [authentication.k8s.io]
    resources: [selfsubjectreviews]
    verbs: [create]
  {{- end }}
  {{- if .Values.settings.requireToken }}
  # To learn who calls its API. Only with `settings.requireToken`.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # To learn what that caller may see. Only with `settings.requireToken`.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "reconciler.metadata" (list . "") | nindent 2 }}
rules:
  # To read its config. Create and update are for what the scheduler stores.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create, update]
  # To elect the leader.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
  # To describe a gang's members in a ProvisioningRequest.
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list, watch, create, delete]
  # To ask cluster-autoscaler for all of a gang's nodes at once. Without this right and the last,
  # nodes are asked for with placeholders.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch, create, delete]
  # For the placeholders that ask for nodes in place of pods with device claims.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [create, delete]
{{- include "reconciler.bindings" (list . "") }}
