"""Asking the autoscaler for nodes."""
