"""What a piece of work costs in CPU time and memory."""

import gc
import re
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

STEP_SECONDS, STEP_MIB = 0.25, 50  # what one object may cost
RUNAWAY_SECONDS = 4 * STEP_SECONDS  # for one measurement, as CPU time doubles on a busy machine


@dataclass
class Cost:
    seconds: float = 0
    mib: float = 0  # by which resident memory rose at its peak


def peak_mib(pid="self"):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def reset_peak(pid="self"):
    """Lower the process's peak of resident memory to what it has now, and return that."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return peak_mib(pid)


@contextmanager
def measured():
    """The cost of the block, once it has ended. Memory counts that of C libraries too."""
    gc.freeze()  # or a collection of all that earlier tests have left could fall in the block
    cost, before, began = Cost(), reset_peak(), time.thread_time()
    try:
        yield cost
    finally:
        cost.seconds, cost.mib = time.thread_time() - began, peak_mib() - before
        gc.unfreeze()
