"""The cache: the cluster's objects, their indexes and ledgers, and our writes in flight."""
