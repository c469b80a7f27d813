# See docs/operators/install.md. A misspelt or out-of-range value fails the install, by name.
# docs/reference/settings.md explains the values under `settings`.

image:
  # No image is published. Build the Dockerfile and push it to your own registry.
  repository: gang-reconciler
  tag: ""  # the chart's appVersion
  digest: ""  # wins over the tag
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets

fullnameOverride: ""

# One leads. The others keep a warm cache, and all serve the webhooks and the API. Each caches every
# pod and node, and uses at most about one core. The default scheduler places them.
replicas: 2
resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}
# Where the replicas run. The nodes that they schedule on are settings.nodeSelector.
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
extraEnv: []
# Set it to null where the platform picks the user, as OpenShift does.
runAsUser: 65532

priorityClass:
  create: true
  name: ""  # the release's own; with create: false, one that exists, or none

# The ConfigMap <configPrefix>-defaults. Your <configPrefix>-configs wins over it, key by key.
# An upgrade that changes only this restarts nothing, and an invalid config fails it.
config:
  create: true
  queues: ""  # the text of a queues.yaml: --set-file config.queues=queues.yaml
  data: {}  # other keys, such as admissionController.filtering.processNamespaces

webhooks:
  # Without them, anyone who can create a pod can claim to be any user.
  enabled: true
  # While no replica answers, Fail refuses new pods and workloads that name this scheduler.
  # Ignore admits them unchecked, forged users too. Unrelated pods are admitted either way.
  failurePolicy: Fail
  timeoutSeconds: 5
  # With false, the webhooks see only what names this scheduler, and no namespace can opt in.
  routing: true
  neverRoute: [kube-system]
  # Work while YuniKorn's admission controller runs: be called after it, and keep our pods from it.
  besideYuniKorn: false
  # Match nothing that does not name this scheduler. Nothing is routed, and a tenant's Bindings and
  # writes to Namespaces and claims go unchecked.
  onlyOwnObjects: false
  # Where the API server reaches the webhook port, if not through the Service: https://host:port
  url: ""
  annotations: {}  # on the webhook configurations, for a CA injector of your own
  # Replicas pick up a changed Secret without a restart.
  certificate:
    # chart: made at install, good for ten years, and kept across upgrades. To replace it, delete the
    #   Secret RELEASE-tls, upgrade, and restart the Deployment. New batch pods are refused meanwhile.
    # certManager: issued and renewed by cert-manager.
    # secret: yours. It must name RELEASE-webhook.NAMESPACE.svc.
    source: chart
    issuerRef: {}  # certManager: your issuer, in place of a self-signed one
    secretName: ""  # secret: one with tls.crt and tls.key
    caBundle: ""  # secret: the PEM of its authority

signIn:
  # Whose members may reach the API with their own kubeconfig, when settings.requireToken is on.
  # On GKE the default includes every Google account, which can then read the metrics.
  # To let someone see all namespaces, bind the ClusterRole and Role RELEASE-viewer.
  groups: [system:authenticated]

migration:
  # Also answer at the Service yunikorn-service, once YuniKorn's own is gone.
  keepService: false
  # Route nothing if YuniKorn, in this namespace, was installed with no admission controller. Helm
  # looks for its Deployments, which Argo CD and `helm template` cannot do. With those, set
  # settings.routeAllNamespaces and webhooks.routing to false yourself.
  followYuniKorn: false

uninstall:
  # Leave the placeholders for YuniKorn, or for a later install, to adopt. They have no owner, so
  # they keep their nodes until a scheduler adopts them or you run `reconciler cleanup`.
  keepPlaceholders: false

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  authorization: {}  # a token that may get /metrics: for users' names, or settings.metricsRequireToken
prometheusRule:
  enabled: false
  labels: {}
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
networkPolicy:
  enabled: false
  # Who may reach the HTTP port, beside the replicas: Prometheus, and the API server for commands.
  httpFrom: []
  webhookFrom: []  # the API server's addresses; empty means any

# Each becomes a RECONCILER_ variable. One that is null is left to the ConfigMap or its default.
settings:
  schedulerName: yunikorn
  otherSchedulerNames: ''
  nodeSelector: ''
  nodeScoring: null
  accelerators: ''
  modelLabel: nvidia.com/gpu.product
  topologyLevels: ''
  uniqueAppIds: null
  trustedNamespaces: kube-system
  disableGangs: null
  invalidGangs: reject
  maxGangMembers: 20000
  maxUnboundPlaceholders: 20000
  gangGatherSeconds: 0.5
  gangJobGatherSeconds: 10
  gangBackoffSeconds: 2
  gangReplacementGraceSeconds: 30
  placeholderLingerSeconds: 15
  placeholderStuckSeconds: 5
  placeholderImage: null
  placeholderRunAsUser: null
  placeholderRunAsGroup: null
  placeholderFsGroup: null
  reservationDelaySeconds: 2
  reservationTimeoutSeconds: 300
  reservationMaxShare: 0.25
  reservationHorizon: 7d
  nodeWarmupSeconds: 120
  autoscaler: auto
  scaleUpTimeout: 20m
  preemptionRetrySeconds: 5
  volumeBindTimeoutSeconds: null
  requireCsiNode: true
  configPrefix: yunikorn
  bindAddress: 0.0.0.0
  httpPort: 9080
  webhookPort: 9089
  routeAllNamespaces: false
  requireToken: true
  metricsRequireToken: false
  leaseSeconds: 15
  logLevel: null
  concurrentWrites: 64
  statusWritesPerSecond: 500
