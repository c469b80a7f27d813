{{- if and .Values.webhooks.enabled (eq .Values.webhooks.certificate.source "certManager") }}
{{- $name := include "reconciler.name" . }}
{{- $issuer := .Values.webhooks.certificate.issuerRef }}
{{- if not $issuer }}
{{- /* A lasting authority, so that a renewal needs no new caBundle. */}}
{{- $issuer = dict "kind" "Issuer" "name" (print $name "-ca") }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "reconciler.metadata" (list . "-root") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "reconciler.metadata" (list . "-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  issuerRef: {kind: Issuer, name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "reconciler.metadata" (list . "-ca") | nindent 2 }}
spec:
  ca:
    secretName: {{ $name }}-ca
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "reconciler.metadata" (list . "") | nindent 2 }}
spec:
  secretName: {{ include "reconciler.tlsSecret" . }}
  {{ include "reconciler.webhookHostIsAddress" . | empty | ternary "dnsNames" "ipAddresses" }}: [{{ include "reconciler.webhookHost" . | quote }}]
  issuerRef: {{ toJson $issuer }}
{{- end }}
