site_name: gang-reconciler
site_description: A Kubernetes scheduler for batch work. Gangs start whole or not at all.
site_dir: build/site
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The site loads nothing from another host.
theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [assets/site.css]

plugins:
  - search:
      # So that `limit` finds gang-reconciler/time-limit, and `lease` RECONCILER_LEASE_SECONDS.
      separator: '[\s\-_/.,:=()`"]+'

# The pages also read as plain files, so no extension adds syntax of its own.
markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences

nav:
  - Tutorial:
      - Overview: index.md
      - tutorial.md
  - Tasks:
      - For users:
          - users/gang.md
          - users/spark.md
          - users/ray.md
          - users/pytorch.md
          - users/other-operators.md
          - users/sweep.md
          - users/notebook.md
          - users/checkpoints.md
          - users/pending.md
      - For operators:
          - operators/try.md
          - operators/install.md
          - operators/migrate.md
          - operators/queues.md
          - operators/spot-nodes.md
          - operators/autoscaling.md
          - operators/maintenance.md
          - operators/monitor.md
          - operators/secure.md
  - Concepts:
      - concepts/jobs.md
      - concepts/gangs.md
      - concepts/queues.md
      - concepts/order.md
      - concepts/time.md
      - concepts/preemption.md
      - concepts/topology.md
      - concepts/moves.md
      - concepts/devices.md
      - concepts/calendar.md
      - concepts/autoscalers.md
      - concepts/tenants.md
      - concepts/simulation.md
  - Reference:
      - For users:
          - Commands: reference/commands.md
          - Annotations and labels: reference/annotations.md
          - Reasons and events: reference/reasons.md
          - Limits: reference/limits.md
      - For operators:
          - Queue config: reference/queue-config.md
          - Settings: reference/settings.md
          - Metrics: reference/metrics.md
          - REST API: reference/api.md
          - Permissions: reference/permissions.md
          - Stored data: reference/stored.md
          - Traces and replays: reference/traces.md
          - reference/yunikorn.md
          - performance.md
      - For contributors:
          - architecture.md
          - Invariants: reference/invariants.md
          - contributing.md
