"""Keeping a gang in one rack, zone or NVLink domain, and each of its groups on one model."""
