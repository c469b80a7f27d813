{{- if .Values.config.create }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.settings.configPrefix }}-defaults
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "reconciler.labels" . | nindent 4 }}
{{- $data := deepCopy .Values.config.data }}
{{- with .Values.config.queues }}
{{- $_ := set $data (print (get $data "service.policyGroup" | default "queues") ".yaml") . }}
{{- end }}
{{- with $data }}
data:
  {{- range $key, $value := . }}
  {{ quote $key }}: {{ include "reconciler.text" $value }}
  {{- end }}
{{- end }}
{{- end }}
