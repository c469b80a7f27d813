"""Keeping Python's cycle collector from stalling the event loop."""

import gc


def collect_less_often() -> None:
    """Decoded JSON is freed by reference counts, so walking it at every 700th object is waste."""
    gc.set_threshold(50_000, 5, 20)


def exempt_what_exists() -> None:
    """Call it once the cache is filled, or every full collection would walk all of it."""
    gc.freeze()
