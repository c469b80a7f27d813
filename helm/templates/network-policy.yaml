{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "reconciler.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "reconciler.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from:
        # A standby forwards to the leader.
        - podSelector:
            matchLabels:
              {{- include "reconciler.selector" . | nindent 14 }}
        {{- range .Values.networkPolicy.httpFrom }}
        - {{ toJson . }}
        {{- end }}
    {{- if .Values.webhooks.enabled }}
    - ports: [{port: webhook}]
      {{- with .Values.networkPolicy.webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
