"""Keeping the daemon's logs out of the output of a command that runs its code."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog


@contextmanager
def without_logs() -> Iterator[None]:
    before = structlog.get_config()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("CRITICAL"))
    try:
        yield
    finally:
        structlog.configure(**before)
