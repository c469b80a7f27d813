# Serve one node pool under another name, beside a running YuniKorn.
# See docs/operators/migrate.md. For production's queues, add --set-file config.queues=queues.yaml.
settings:
  schedulerName: canary
  # The ConfigMaps canary-configs and canary-defaults.
  configPrefix: canary
  nodeSelector: scheduler=canary
webhooks:
  # Name a pod's user only after YuniKorn's webhook has run, since it would refuse that.
  besideYuniKorn: true
  # Nothing of production's depends on the canary being up.
  onlyOwnObjects: true
priorityClass:
  # The replicas must not preempt production's pods.
  create: false
