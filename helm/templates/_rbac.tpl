{{/* Binds the ClusterRole and the Role of one name to its ServiceAccount. Takes the root and the suffix. */}}
{{- define "reconciler.bindings" -}}
{{- $root := index . 0 -}}
{{- $suffix := index . 1 -}}
{{- $name := print (include "reconciler.name" $root) $suffix -}}
{{- range $kind, $metadata := dict "ClusterRole" "reconciler.clusterMetadata" "Role" "reconciler.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include $metadata (list $root $suffix) | nindent 2 }}
  {{- if eq $suffix "-cleanup" }}
  {{- include "reconciler.afterUninstall" 0 | nindent 2 }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}
{{- end }}

{{/* Makes an object part of the clean-up. Takes its turn: the lowest is created first. */}}
{{- define "reconciler.afterUninstall" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
