{{/*
With migration.followYuniKorn, turns routing off if YuniKorn was installed with no admission
controller, since it then routed nothing. Once YuniKorn is gone, our Deployment remembers.
It changes .Values, so each template that reads those values includes it first.
*/}}
{{- define "reconciler.followYuniKorn" -}}
{{- if (.Values.migration).followYuniKorn -}}
{{- $find := dict -}}
{{- range $role, $name := dict "scheduler" "yunikorn-scheduler" "admission" "yunikorn-admission-controller" "ours" (include "reconciler.name" .) -}}
{{- $_ := set $find $role (lookup "apps/v1" "Deployment" $.Release.Namespace $name) -}}
{{- end -}}
{{- $remembered := dig "metadata" "annotations" "gang-reconciler/yunikorn-routed" "" $find.ours -}}
{{- if and (not $find.admission) (or $find.scheduler (eq $remembered "false")) -}}
{{- $_ := set .Values.migration "routedNothing" true -}}
{{- $_ := set .Values.settings "routeAllNamespaces" false -}}
{{- $_ := set .Values.webhooks "routing" false -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* Whether the release has the Service yunikorn-service. One that is somebody else's is left alone. */}}
{{- define "reconciler.hasYuniKornsService" -}}
{{- if (.Values.migration).keepService -}}
{{- $found := lookup "v1" "Service" .Release.Namespace "yunikorn-service" -}}
{{- if or (not $found) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) .Release.Name) }}true{{ end -}}
{{- end -}}
{{- end }}

{{/* The labels that the release's pods have beside the standard ones. */}}
{{- define "reconciler.podLabels" -}}
{{- /* YuniKorn's webhook takes every pod that lacks its own label. */ -}}
{{- $spared := .Values.webhooks.besideYuniKorn | default false | ternary (dict "app" "yunikorn") dict -}}
{{- merge $spared .Values.podLabels | toJson -}}
{{- end }}
