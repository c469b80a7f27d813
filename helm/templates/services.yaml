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
{{- if include "reconciler.hasYuniKornsService" . }}
---
# With the label and the port names that YuniKorn's ServiceMonitor and Ingress go by.
apiVersion: v1
kind: Service
metadata:
  name: yunikorn-service
  namespace: {{ quote .Release.Namespace }}
  labels:
    app: yunikorn
spec:
  selector:
    {{- include "reconciler.selector" . | nindent 4 }}
  ports:
    - {name: yunikorn-core, port: 9080, targetPort: http}
    - {name: yunikorn-service, port: 9889, targetPort: http}
{{- end }}
