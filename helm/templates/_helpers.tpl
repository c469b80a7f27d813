{{- define "reconciler.name" -}}
{{- $own := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- /* Short enough for the longest suffix that we add. */ -}}
{{- .Values.fullnameOverride | default $own | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "reconciler.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: scheduler
{{- end }}

{{- define "reconciler.labels" -}}
{{ include "reconciler.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list: the root, a suffix for the name, and optionally more labels. */}}
{{- define "reconciler.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "reconciler.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- $more := gt (len .) 2 | ternary (last .) dict }}
  {{- merge (include "reconciler.labels" $root | fromYaml) $more | toYaml | nindent 2 }}
{{- end }}

{{- define "reconciler.clusterMetadata" -}}
{{- omit (include "reconciler.metadata" . | fromYaml) "namespace" | toYaml -}}
{{- end }}

{{/* A value as the text of a variable or a key. toString would write 1000000 as 1e+06. */}}
{{- define "reconciler.text" -}}
{{- kindIs "string" . | ternary . (toJson .) | quote -}}
{{- end }}

{{- define "reconciler.tlsSecret" -}}
{{- $certificate := .Values.webhooks.certificate -}}
{{- if eq $certificate.source "secret" -}}
{{- required "webhooks.certificate.secretName is needed when the source is secret" $certificate.secretName -}}
{{- else -}}
{{- include "reconciler.name" . }}{{ eq $certificate.source "chart" | ternary "-tls" "-issued" -}}
{{- end -}}
{{- end }}

{{/* The name or address that the API server expects in the certificate. */}}
{{- define "reconciler.webhookHost" -}}
{{- if .Values.webhooks.url -}}
{{- (urlParse .Values.webhooks.url).hostname -}}
{{- else -}}
{{- include "reconciler.name" . }}-webhook.{{ .Release.Namespace }}.svc
{{- end -}}
{{- end }}

{{- define "reconciler.webhookHostIsAddress" -}}
{{- if regexMatch "^[0-9.]+$|:" (include "reconciler.webhookHost" .) }}true{{ end -}}
{{- end }}

{{/* What the scheduler's pods and the clean-up's have in common. */}}
{{- define "reconciler.podSpec" -}}
# A Service named reconciler-http would otherwise set RECONCILER_HTTP_PORT.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- with .Values.runAsUser }}
  runAsUser: {{ int64 . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "reconciler.container" -}}
{{- $image := .Values.image -}}
{{- $version := $image.digest | empty | ternary (print ":" ($image.tag | default .Chart.AppVersion)) (print "@" $image.digest) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
