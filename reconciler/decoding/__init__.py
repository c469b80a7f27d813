"""Bytes into values, within limits: for the API client, the model and the webhooks alike."""
