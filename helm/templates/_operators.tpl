{{/* An operator's workload names this scheduler, where its kind has that. Takes the root. */}}
{{- define "reconciler.cel.operatorNamesUs" -}}
{{- $is := printf ".?schedulerName.orValue('') in %s" (include "reconciler.cel.names" .) -}}
{{- $template := print ".?template.?spec" $is -}}
(object.?spec{{ $is }}
 || object.?spec.?batchScheduler.orValue('') in {{ include "reconciler.cel.names" . }}
 || object.?spec.?driver{{ $is }}
 || object.?spec.?driver{{ $template }}
 || object.?spec.?headGroupSpec{{ $template }}
 || object.?spec.?rayClusterSpec.?headGroupSpec{{ $template }}
 || object.?spec.?leaderWorkerTemplate.?workerTemplate.?spec{{ $is }}
 || object.?spec.?tasks.orValue([]).exists(task, task{{ $template }})
 || object.?spec.?replicatedJobs.orValue([]).exists(job, job.?template.?spec{{ $template }})
 || object.?spec.orValue({}).exists(k, k.endsWith('ReplicaSpecs')
   && object.spec[k].exists(role, object.spec[k][role]{{ $template }})))
{{- end }}

{{/*
The rules and conditions of a webhook for operators' workloads. Takes the root, and whether it is to
see every new one. Only a webhook that fails open may, since most are no concern of ours.
*/}}
{{- define "reconciler.operatorMatch" -}}
{{- $root := index . 0 -}}
rules:
  {{- range $group, $resources := dict
    "batch.volcano.sh" "jobs"
    "jobset.x-k8s.io" "jobsets"
    "kubeflow.org" "jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs"
    "leaderworkerset.x-k8s.io" "leaderworkersets"
    "ray.io" "rayclusters, rayjobs"
    "sparkoperator.k8s.io" "sparkapplications"
    "trainer.kubeflow.org" "trainjobs" }}
  - apiGroups: [{{ $group }}]
    apiVersions: ["*"]
    resources: [{{ $resources }}]
    operations: [CREATE, UPDATE]
  {{- end }}
matchConditions:
  - name: not-the-scheduler
    expression: request.userInfo.username != 'system:serviceaccount:{{ $root.Release.Namespace }}:{{ include "reconciler.name" $root }}'
  - name: concerns-this-scheduler
    expression: |-
      {{- $isNew := print "oldObject == null" (index . 1 | ternary "" (print " && " (include "reconciler.cel.operatorNamesUs" $root))) }}
      {{- print $isNew "\n || " (include "reconciler.cel.changesOwnMarks" $root) | nindent 6 }}
{{- end }}
