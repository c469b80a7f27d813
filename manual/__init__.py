"""Generates docs/reference from the descriptions that stand beside the code's definitions."""
