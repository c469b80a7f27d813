{{- define "reconciler.webhook" -}}
{{- $root := .root -}}
name: {{ .name }}.{{ include "reconciler.name" $root }}.{{ $root.Release.Namespace }}.svc
admissionReviewVersions: [v1]
sideEffects: {{ .sideEffects | default "None" }}
clientConfig:
  {{- with .caBundle }}
  caBundle: {{ . }}
  {{- end }}
  {{- if $root.Values.webhooks.url }}
  url: {{ print (trimSuffix "/" $root.Values.webhooks.url) .path | quote }}
  {{- else }}
  service:
    name: {{ include "reconciler.name" $root }}-webhook
    namespace: {{ quote $root.Release.Namespace }}
    path: {{ .path }}
  {{- end }}
{{- end }}

{{- define "reconciler.mutateOperators" -}}
{{- $root := index . 0 -}}
- {{ include "reconciler.webhook" (dict "root" $root "name" "mutate-operators" "path" "/mutate" "caBundle" (index . 1)) | indent 2 | trim }}
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  timeoutSeconds: {{ $root.Values.webhooks.timeoutSeconds }}
  {{- include "reconciler.operatorMatch" (list $root (not $root.Values.webhooks.onlyOwnObjects)) | nindent 2 }}
{{- end }}

{{- if .Values.webhooks.enabled }}
{{- include "reconciler.followYuniKorn" . }}
{{- $webhooks := .Values.webhooks }}
{{- $source := $webhooks.certificate.source }}
{{- $annotations := deepCopy $webhooks.annotations }}
{{- $caBundle := "" }}

{{- if eq $source "chart" }}
{{- /* It is made here because the Secret and the caBundles must come from one generation. */}}
{{- $host := include "reconciler.webhookHost" . }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (include "reconciler.tlsSecret" .) }}
{{- $data := $stored.data }}
{{- if ne (dig "data" "host" "" $stored) (b64enc $host) }}
{{- $isAddress := not (empty (include "reconciler.webhookHostIsAddress" .)) }}
{{- $authority := genCA (include "reconciler.name" .) 3650 }}
{{- $issued := genSignedCert "webhook" (ternary (list $host) list $isAddress) (ternary list (list $host) $isAddress) 3650 $authority }}
{{- $data = dict "host" (b64enc $host) "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
{{- end }}
{{- $caBundle = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "reconciler.metadata" (list . "-tls") | nindent 2 }}
data:
  {{- toYaml $data | nindent 2 }}
{{- else if eq $source "certManager" }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/%s" .Release.Namespace (include "reconciler.name" .)) }}
{{- else if $webhooks.certificate.caBundle }}
{{- $caBundle = b64enc $webhooks.certificate.caBundle }}
{{- else if not $annotations }}
{{- fail "webhooks.certificate.caBundle is needed when the source is secret, unless webhooks.annotations has something inject it" }}
{{- end }}
{{- /* YuniKorn's webhook would refuse the user that this one had named before it. */}}
{{- if not $webhooks.besideYuniKorn }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "reconciler.clusterMetadata" (list . "") | nindent 2 }}
  annotations: {{ toJson $annotations }}
webhooks:
  # It sees unrelated pods, so it must fail open. The validating one catches what it missed.
  - {{ include "reconciler.webhook" (dict "root" . "name" "mutate" "path" "/mutate" "caBundle" $caBundle) | indent 4 | trim }}
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    timeoutSeconds: {{ $webhooks.timeoutSeconds }}
    {{- include "reconciler.workloadMatch" (list . "mayBecomeOurs") | nindent 4 }}
  {{- include "reconciler.mutateOperators" (list . $caBundle) | nindent 2 }}
{{- end }}
---
# Webhooks run in the order of these names, and one that was skipped is never called again. This
# one is for a pod that got our name from a later webhook, such as spark-operator's.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- $metadata := include "reconciler.clusterMetadata" (list . "") | fromYaml }}
  {{- set $metadata "name" (print "zzz-" $metadata.name) | toYaml | nindent 2 }}
  annotations: {{ toJson $annotations }}
webhooks:
  - {{ include "reconciler.webhook" (dict "root" . "name" "mutate-last" "path" "/mutate" "caBundle" $caBundle) | indent 4 | trim }}
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    timeoutSeconds: {{ $webhooks.timeoutSeconds }}
    {{- include "reconciler.workloadMatch" (list . ($webhooks.besideYuniKorn | default false | ternary "mayBecomeOurs" "lacksUser")) | nindent 4 }}
  {{- if $webhooks.besideYuniKorn }}
  {{- include "reconciler.mutateOperators" (list . $caBundle) | nindent 2 }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "reconciler.clusterMetadata" (list . "") | nindent 2 }}
  annotations: {{ toJson $annotations }}
webhooks:
  - {{ include "reconciler.webhook" (dict "root" . "name" "validate" "path" "/validate" "caBundle" $caBundle) | indent 4 | trim }}
    failurePolicy: {{ $webhooks.failurePolicy }}
    timeoutSeconds: {{ $webhooks.timeoutSeconds }}
    {{- include "reconciler.workloadMatch" (list . "isOurs") | nindent 4 }}
  - {{ include "reconciler.webhook" (dict "root" . "name" "operators" "path" "/validate" "caBundle" $caBundle) | indent 4 | trim }}
    failurePolicy: {{ $webhooks.failurePolicy }}
    timeoutSeconds: {{ $webhooks.timeoutSeconds }}
    {{- include "reconciler.operatorMatch" (list . false) | nindent 4 }}
  - {{ include "reconciler.webhook" (dict "root" . "name" "resize" "path" "/validate-resize" "caBundle" $caBundle "sideEffects" "NoneOnDryRun") | indent 4 | trim }}
    failurePolicy: {{ $webhooks.failurePolicy }}
    timeoutSeconds: {{ $webhooks.timeoutSeconds }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/resize]
        operations: [UPDATE]
    matchConditions:
      - name: runs-under-this-scheduler
        expression: >-
          object.spec.schedulerName in {{ include "reconciler.cel.names" . }} && has(object.spec.nodeName)
  - {{ include "reconciler.webhook" (dict "root" . "name" "tenant" "path" "/validate-tenant" "caBundle" $caBundle) | indent 4 | trim }}
    failurePolicy: {{ $webhooks.failurePolicy }}
    timeoutSeconds: {{ $webhooks.timeoutSeconds }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/ephemeralcontainers, pods/status]
        operations: [UPDATE]
      {{- if not $webhooks.onlyOwnObjects }}
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [bindings, pods/binding]
        operations: [CREATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces, namespaces/finalize, namespaces/status]
        operations: [UPDATE]
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [resourceclaims/status]
        operations: [UPDATE]
      {{- end }}
    matchConditions:
      # One expression, so that the authorizer is asked last.
      - name: a-tenant-writes-what-scheduling-relies-on
        expression: |-
          {{- include "reconciler.cel.isTenantsWrite" . | nindent 10 }}
  {{- if not $webhooks.onlyOwnObjects }}
  - {{ include "reconciler.webhook" (dict "root" . "name" "claims" "path" "/validate-tenant" "caBundle" $caBundle) | indent 4 | trim }}
    failurePolicy: {{ $webhooks.failurePolicy }}
    timeoutSeconds: {{ $webhooks.timeoutSeconds }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [persistentvolumeclaims, persistentvolumeclaims/status]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: another-writes-the-schedulers-record
        {{- $record := "?metadata.?annotations[?'gang-reconciler/volume-deadline'].orValue('')" }}
        expression: >-
          !(object.{{ $record }} in ['', oldObject == null ? '' : oldObject.{{ $record }}])
          && !authorizer.group('').resource('pods').subresource('binding').check('create').allowed()
  {{- end }}
  # The config must be mendable while we are down. A bad one that gets in is not applied.
  - {{ include "reconciler.webhook" (dict "root" . "name" "config" "path" "/validate-conf" "caBundle" $caBundle) | indent 4 | trim }}
    failurePolicy: Ignore
    timeoutSeconds: 20
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE]
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ quote .Release.Namespace }}
    matchConditions:
      - name: holds-the-config
        {{- $prefix := .Values.settings.configPrefix }}
        expression: object.metadata.?name.orValue('') in ['{{ $prefix }}-defaults', '{{ $prefix }}-configs']
{{- end }}
