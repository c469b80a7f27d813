{{- /* It runs when the rest is gone, so it brings its own account. */}}
{{- if not .Values.uninstall.keepPlaceholders }}
{{- $scheduler := .Values.settings.schedulerName }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "reconciler.metadata" (list . "-cleanup") | nindent 2 }}
  {{- include "reconciler.afterUninstall" -1 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "reconciler.clusterMetadata" (list . "-cleanup") | nindent 2 }}
  {{- include "reconciler.afterUninstall" -1 | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete, patch]
  # To finish a requeue: a pod gets its finalizer back, and a suspended workload is resumed.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs]
    verbs: [list, patch]
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [list, patch]
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications, sparkapplications/status]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "reconciler.metadata" (list . "-cleanup") | nindent 2 }}
  {{- include "reconciler.afterUninstall" -1 | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote $scheduler }}]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [configmaps, podtemplates]
    verbs: [list, delete]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [list, delete]
{{- include "reconciler.bindings" (list . "-cleanup") }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "reconciler.metadata" (list . "-cleanup") | nindent 2 }}
  {{- include "reconciler.afterUninstall" 1 | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        {{- $labels := set (include "reconciler.labels" . | fromYaml) "app.kubernetes.io/component" "cleanup" }}
        {{- merge $labels (include "reconciler.podLabels" . | fromJson) | toYaml | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ include "reconciler.name" . }}-cleanup
      {{- include "reconciler.podSpec" . | nindent 6 }}
      containers:
        - name: cleanup
          {{- include "reconciler.container" . | nindent 10 }}
          args:
            - cleanup
            - --namespace={{ .Release.Namespace }}
            - --scheduler-name={{ $scheduler }}
            - --wait=120
            - --purge
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
{{- end }}
