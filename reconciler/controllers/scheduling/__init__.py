"""Granting room."""
