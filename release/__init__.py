"""Builds what a release consists of. docs/releasing.md has the steps."""
