# Serve one node pool under another name, beside a running YuniKorn. See docs/canary.md.
settings:
  schedulerName: canary
  # The ConfigMaps canary-configs and canary-defaults.
  configPrefix: canary
  nodeSelector: scheduler=canary
webhooks:
  besideYuniKorn: true
  onlyOwnObjects: true
priorityClass:
  # The replicas must not preempt production's pods.
  create: false
