"""Talking to the API server. Knows nothing of scheduling."""
