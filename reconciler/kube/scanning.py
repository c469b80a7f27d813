"""Moved to reconciler.decoding.scanning."""

from reconciler.decoding.scanning import tamed as tamed
