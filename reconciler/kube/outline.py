"""Moved to reconciler.decoding.outline."""

from reconciler.decoding.outline import outline as outline
