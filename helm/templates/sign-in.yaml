{{- /* How a user with no cluster-wide right finds the API and proves who they are: docs/reference/api.md. */}}
{{- if .Values.settings.requireToken }}
{{- $name := print .Values.settings.schedulerName "-sign-in" }}
{{- $service := printf "%s:http" (include "reconciler.name" .) }}
{{- $labels := include "reconciler.labels" . | fromYaml | toJson }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" (include "reconciler.name" .) "namespace" .Release.Namespace) }}
{{- range dig "groups" (list "system:authenticated") (.Values.signIn | default dict) }}
{{- $subjects = append $subjects (dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" .) }}
{{- end }}
# Never give this account a right. Its tokens only say who asked for them.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ $labels }}
automountServiceAccountToken: false
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ quote .Release.Namespace }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [serviceaccounts/token]
        resourceNames: [{{ $name }}]
  variables:
    - name: uid
      expression: request.userInfo.?uid.orValue('')
    - name: groups
      expression: request.userInfo.?groups.orValue([])
    - name: extra
      expression: request.userInfo.?extra.orValue({})
    - name: claimedExtra
      expression: object.spec.audiences.filter(a, a.startsWith('gang-reconciler:extra:'))
  validations:
    # Nothing may be left out either: an extra can narrow a user's rights, as OpenShift's scopes do.
    - message: the audiences must say exactly who asks; use `kubectl gang token`
      reason: Forbidden
      expression: >-
        object.spec.audiences.filter(a, !a.startsWith('gang-reconciler:extra:')) ==
          ['gang-reconciler',
           'gang-reconciler:user:' + request.userInfo.username,
           'gang-reconciler:uid:' + variables.uid] +
          variables.groups.map(g, 'gang-reconciler:group:' + g)
        && variables.extra.all(k, variables.extra[k].all(v,
          ('gang-reconciler:extra:' + k + ' ' + v) in variables.claimedExtra))
        && variables.claimedExtra.all(a, variables.extra.exists(k, variables.extra[k].exists(v,
          a == 'gang-reconciler:extra:' + k + ' ' + v)))
    - message: a sign-in token lasts at most 8 hours, and is bound to no object
      reason: Forbidden
      expression: object.spec.expirationSeconds <= 28800 && object.spec.?boundObjectRef.orValue(null) == null
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
# The scheduler believes only tokens that are younger than the policy.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "reconciler.clusterMetadata" (list . "-sign-in") | nindent 2 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [{{ $name }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "reconciler.clusterMetadata" (list . "-sign-in") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "reconciler.name" . }}-sign-in}
subjects: [{{ first $subjects | toJson }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "reconciler.metadata" (list . "-sign-in") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [{{ $name }}]
    verbs: [create]
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: [{{ quote $service }}, "{{ include "reconciler.name" . }}:{{ .Values.settings.httpPort }}"]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote .Values.settings.schedulerName }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "reconciler.metadata" (list . "-sign-in") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "reconciler.name" . }}-sign-in}
subjects: {{ toJson $subjects }}
---
# Commands look here first. No tenant can write in this namespace, so none can lead them astray.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: kube-public
  labels: {{ $labels }}
data:
  namespace: {{ quote .Release.Namespace }}
  service: {{ quote $service }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: kube-public
  labels: {{ $labels }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: kube-public
  labels: {{ $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ toJson $subjects }}
{{- end }}
