apiVersion: v1
kind: Service
metadata:
  {{- include "reconciler.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "reconciler.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.settings.httpPort }}, targetPort: http}
{{- if .Values.webhooks.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "reconciler.metadata" (list . "-webhook") | nindent 2 }}
spec:
  selector:
    {{- include "reconciler.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{- end }}
