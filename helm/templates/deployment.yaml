{{- include "reconciler.followYuniKorn" . }}
{{- $name := include "reconciler.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reconciler.metadata" (list . "") | nindent 2 }}
  {{- if (.Values.migration).routedNothing }}
  annotations: {gang-reconciler/yunikorn-routed: "false"}
  {{- end }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    # A new replica has a full cache before an old one goes.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "reconciler.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "reconciler.labels" . | fromYaml) (include "reconciler.podLabels" . | fromJson) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- with .Values.priorityClass }}
      {{- if or .create .name }}
      priorityClassName: {{ .name | default $name | quote }}
      {{- end }}
      {{- end }}
      {{- include "reconciler.podSpec" . | nindent 6 }}
      topologySpreadConstraints:
        {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
        - topologyKey: {{ $key }}
          maxSkew: 1
          whenUnsatisfiable: {{ $otherwise }}
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "reconciler.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: scheduler
          {{- include "reconciler.container" . | nindent 10 }}
          args: [run]
          env:
            - name: RECONCILER_NAMESPACE
              value: {{ .Release.Namespace | quote }}
            {{- if .Values.webhooks.enabled }}
            - name: RECONCILER_WEBHOOK_CERT_DIR
              value: /etc/reconciler/tls
            {{- end }}
            {{- range $key, $value := .Values.settings }}
            {{- if not (kindIs "invalid" $value) }}
            - name: RECONCILER_{{ regexReplaceAll "[A-Z]" $key "_$0" | upper }}
              value: {{ include "reconciler.text" $value }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.settings.httpPort }}}
            {{- if .Values.webhooks.enabled }}
            - {name: webhook, containerPort: {{ .Values.settings.webhookPort }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            # Keep answering until the API server has dropped this pod from the Services.
            preStop:
              sleep: {seconds: 5}
          resources: {{ toJson .Values.resources }}
      {{- if .Values.webhooks.enabled }}
          volumeMounts:
            - {name: tls, mountPath: /etc/reconciler/tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ include "reconciler.tlsSecret" . | quote }}
      {{- end }}
