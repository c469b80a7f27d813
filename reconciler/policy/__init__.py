"""Decisions, as functions of the cache and the time."""
