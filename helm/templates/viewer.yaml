# Bound to nobody. For those who read the API, the metrics or `reconciler explain`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "reconciler.clusterMetadata" (list . "-viewer") | nindent 2 }}
rules:
  - nonResourceURLs: [/ws/v1, /metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "reconciler.metadata" (list . "-viewer") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote .Values.settings.schedulerName }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
