"""Moved to reconciler.decoding.objects."""

from reconciler.decoding.objects import TOO_MANY_VALUES, UNREAD, has_too_many_values

__all__ = ["TOO_MANY_VALUES", "UNREAD", "has_too_many_values"]
