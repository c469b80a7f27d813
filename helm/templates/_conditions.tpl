{{/*
CEL that tells the API server which requests the webhooks need to see. What is left out here
cannot be blocked or slowed by an outage of ours.

Each part takes a dict: `root`, and `at`, the path from the object to its pod template.
*/}}

{{/*
The request is a create, or changes the scheduler's name or a label or annotation that we read.
The API server fails a condition that costs too much, so the keys of a very large map are not gone
through: any change to it counts.
*/}}
{{- define "reconciler.cel.isNews" -}}
{{- $watched := "k.matches('^(gang-reconciler|(internal[.])?yunikorn[.]apache[.]org)/')" -}}
{{- if .at -}}
{{- /* A template that loses a scheduler's label starts to be routed. */ -}}
{{- $watched = printf "(%s || k in ['app', 'app.kubernetes.io/name'])" $watched -}}
{{- end -}}
(oldObject == null || object{{ .at }}.spec.schedulerName != oldObject{{ .at }}.spec.schedulerName
{{- if .at }}
 || {{ include "reconciler.cel.changesOwnMarks" . }}
{{- end }}
{{- range $part := list "labels" "annotations" }}
{{- $new := printf "object%s.?metadata.?%s.orValue({})" $.at $part }}
{{- $old := printf "oldObject%s.?metadata.?%s.orValue({})" $.at $part }}
 || {{ $new }} != {{ $old }} && (size({{ $new }}) + size({{ $old }}) > 500
 || {{ $new }}.exists(k, {{ $watched }} && !(k in {{ $old }} && {{ $old }}[k] == {{ $new }}[k]))
 || {{ $old }}.exists(k, {{ $watched }} && !(k in {{ $new }})))
{{- end }})
{{- end }}

{{/* The request adds, changes or removes an annotation of ours on the object's own metadata. */}}
{{- define "reconciler.cel.changesOwnMarks" -}}
{{- $new := "object.metadata.?annotations.orValue({})" -}}
{{- $old := "(oldObject == null ? {} : oldObject.metadata.?annotations.orValue({}))" -}}
({{ $new }} != {{ $old }} && (size({{ $new }}) + size({{ $old }}) > 500
 || {{ $new }}.exists(k, k.startsWith('gang-reconciler/') && !(k in {{ $old }} && {{ $old }}[k] == {{ $new }}[k]))
 || {{ $old }}.exists(k, k.startsWith('gang-reconciler/') && !(k in {{ $new }}))))
{{- end }}

{{/* The names that this scheduler serves. Takes the root. */}}
{{- define "reconciler.cel.names" -}}
{{- $others := .Values.settings.otherSchedulerNames | default "" | nospace | splitList "," | compact -}}
{{- prepend $others .Values.settings.schedulerName | toJson -}}
{{- end }}

{{/* Whether the webhooks see pods and workloads that do not name this scheduler. Takes the root. */}}
{{- define "reconciler.routes" -}}
{{- if and .Values.webhooks.routing (not .Values.webhooks.onlyOwnObjects) }}true{{ end -}}
{{- end }}

{{- define "reconciler.cel.couldBeRouted" -}}
{{- if .root.Values.settings.routeAllNamespaces }}true{{ else }}object{{ .at }}.spec.schedulerName == 'default-scheduler'{{ end -}}
{{- end }}

{{/* It names this scheduler, or is a template that names a user and could be routed here one day. */}}
{{- define "reconciler.cel.isOurs" -}}
(object{{ .at }}.spec.schedulerName in {{ include "reconciler.cel.names" .root }}
{{- if and .at (include "reconciler.routes" .root) }}
 || {{ include "reconciler.cel.couldBeRouted" . }} && 'yunikorn.apache.org/user.info' in object{{ .at }}.?metadata.?annotations.orValue({})
{{- end }})
{{- end }}

{{- define "reconciler.cel.mayBecomeOurs" -}}
({{ include "reconciler.cel.isOurs" . }}
{{- if include "reconciler.routes" .root }}
 || {{ include "reconciler.cel.couldBeRouted" . }} && !(request.namespace in {{ toJson .root.Values.webhooks.neverRoute }})
 {{- if not .at }} && oldObject == null{{ end }}
{{- end }})
{{- end }}

{{/* It names this scheduler, and no user. */}}
{{- define "reconciler.cel.lacksUser" -}}
(object{{ .at }}.spec.schedulerName in {{ include "reconciler.cel.names" .root }}
 && !('yunikorn.apache.org/user.info' in object{{ .at }}.?metadata.?annotations.orValue({})))
{{- end }}

{{/* A part, for whichever kind the request is about. Takes the root and the part's name. */}}
{{- define "reconciler.cel.byKind" -}}
{{- $root := index . 0 -}}
{{- $part := print "reconciler.cel." (index . 1) -}}
request.kind.kind == 'Pod' ? {{ include $part (dict "root" $root "at" "") }}
: request.kind.kind == 'CronJob' ? {{ include $part (dict "root" $root "at" ".spec.jobTemplate.spec.template") }}
: {{ include $part (dict "root" $root "at" ".spec.template") }}
{{- end }}

{{/* The rules and conditions of a workload webhook. Takes the root and the part that selects. */}}
{{- define "reconciler.workloadMatch" -}}
{{- $root := index . 0 -}}
rules:
  - apiGroups: [""]
    apiVersions: [v1]
    resources: [pods, pods/status, replicationcontrollers]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [cronjobs, jobs]
    operations: [CREATE, UPDATE]
matchConditions:
  - name: not-the-scheduler-or-a-controller-that-copies-templates
    expression: >-
      !(request.userInfo.username in [
      'system:serviceaccount:{{ $root.Release.Namespace }}:{{ include "reconciler.name" $root }}',
      'system:serviceaccount:kube-system:deployment-controller',
      'system:serviceaccount:kube-system:cronjob-controller'])
  - name: concerns-this-scheduler
    expression: |-
      {{- include "reconciler.cel.byKind" . | nindent 6 }}
  - name: changes-what-it-reads
    expression: |-
      {{- include "reconciler.cel.byKind" (list $root "isNews") | nindent 6 }}
{{- end }}

{{/*
The request may change what scheduling relies on, and its caller is no kubelet and lacks the same
right in all namespaces. Takes the root.
*/}}
{{- define "reconciler.cel.isTenantsWrite" -}}
{{- $right := "authorizer.group(request.resource.group).resource(request.resource.resource).subresource(request.?subResource.orValue(''))" -}}
!('system:nodes' in request.userInfo.?groups.orValue([]))
&& (request.kind.kind == 'Pod'
  ? object.spec.schedulerName in {{ include "reconciler.cel.names" . }}
    && (request.?subResource.orValue('') == 'status'
      || 'gang-reconciler/placeholder' in oldObject.metadata.?labels.orValue({}) && object.spec != oldObject.spec)
  : request.kind.kind != 'Namespace'
    || object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({}))
&& !{{ $right }}.check(request.operation == 'CREATE' ? 'create' : 'patch').allowed()
&& !{{ $right }}.check('update').allowed()
{{- end }}
