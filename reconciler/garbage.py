"""Keeping Python's cycle collector from stalling the event loop.

A full collection walks every object that the collector tracks. What there is one of for each bound
pod is therefore a string or a msgspec Struct with `gc=False`, and never a tuple or a dataclass.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def tune_collector() -> None:
    """Make collections rarer and shorter.

    Call it once the imports are done: what they have made lives for ever, and is left out.
    """
    gc.freeze()
    # Decoded JSON is freed by reference counts, so walking it at every 700th object is waste.
    # The second number keeps a middle collection to some tens of milliseconds.
    gc.set_threshold(20_000, 1, 50)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the collector while a command decodes a large reply, which has no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
