"""HTTP: probes, metrics, the API and webhooks. Reads the cache and never changes it."""
