apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "reconciler.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "reconciler.selector" . | nindent 6 }}
{{- if .Values.priorityClass.create }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .Values.priorityClass.name | default (include "reconciler.name" .) | quote }}
  labels:
    {{- include "reconciler.labels" . | nindent 4 }}
value: 1000000000  # the highest below the system's own
description: For the batch scheduler's replicas, which must not give way to the pods they schedule.
{{- end }}
