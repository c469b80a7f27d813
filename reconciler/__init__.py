"""A Kubernetes scheduler for batch work. The modules are private."""
