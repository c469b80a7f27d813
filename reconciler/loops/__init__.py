"""Control loops. Each decides from the cache and writes to the API server."""
