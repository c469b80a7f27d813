"""API objects arrive as decoded JSON and are read without an intermediate model."""

from typing import Any

Json = dict[str, Any]
