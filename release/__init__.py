"""Builds what a release consists of. docs/contributing.md has the steps."""
