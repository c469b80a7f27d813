"""The parts of object metadata that every kind shares."""

import hashlib
import re
from datetime import UTC, datetime
from functools import lru_cache

from reconciler.model.memo import remembered

_LAST_SECOND = 253_402_300_799  # of the year 9999
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_VALUE = re.compile(f"(?:{_NAME})?")
_QUALIFIED_NAME = re.compile(rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}")


@lru_cache(maxsize=4096)
def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


@lru_cache(maxsize=16)
def format_time(seconds: float) -> str:
    """Return the time in RFC 3339.

    One that no calendar has, such as the end of an endless grace period, becomes the nearest.
    """
    return datetime.fromtimestamp(min(max(seconds, 0), _LAST_SECOND), UTC).strftime(
        "%Y-%m-%dT%H:%M:%SZ"
    )


def is_label_value(text: str) -> bool:
    return _LABEL_VALUE.fullmatch(text) is not None


def is_qualified_name(text: str) -> bool:
    """Return whether the text can be a label key, an annotation key or a resource name."""
    return _QUALIFIED_NAME.fullmatch(text) is not None


@remembered(4096)
def digest(*parts: str) -> str:
    """Return a short name for the parts that is safe in labels and object names."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]
