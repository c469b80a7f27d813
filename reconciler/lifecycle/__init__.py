"""Moving in and moving out: the work of `reconciler preflight` and `reconciler cleanup`."""
