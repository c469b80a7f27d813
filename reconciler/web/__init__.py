"""HTTP: probes, metrics and webhooks. Reads the cache and never changes it."""
