"""The controllers put together, for a driver to run. It does no I/O."""
