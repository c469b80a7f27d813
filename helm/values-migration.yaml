# Behave as YuniKorn does, for a cluster that is moving from it.
# See docs/operators/migrate.md.
settings:
  # Route the pods of every namespace that bypassNamespaces does not exclude.
  routeAllNamespaces: true
  # Run a job with faulty gang annotations, and warn.
  invalidGangs: warn
  # Serve the API to anyone who can reach it, with the work of all namespaces.
  requireToken: false
config:
  # YuniKorn's chart has made yunikorn-defaults, and leaves it when it is uninstalled.
  create: false
webhooks:
  # Its admission controller runs until ours answers, so that no pod goes without a user.
  besideYuniKorn: true
migration:
  # yunikorn-service goes on serving the REST API and the dashboard, on ports 9080 and 9889.
  keepService: true
  followYuniKorn: true
uninstall:
  # YuniKorn needs them if you move back.
  keepPlaceholders: true
