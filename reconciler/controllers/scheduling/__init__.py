"""Granting capacity."""
