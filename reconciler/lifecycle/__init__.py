"""Installing and uninstalling: the work of `reconciler preflight` and `reconciler cleanup`."""
