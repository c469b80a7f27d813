"""What a trace costs in three zones that scale from zero, if each gang requires a zone.

python -m bench.autoscaling TRACE.csv [JOBS]
"""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from reconciler.model import keys
from reconciler.model.tuning import Tuning
from reconciler.sandbox.cloud import ZONE, NodeGroup
from reconciler.sandbox.nodes import GPU
from reconciler.simulation.jobs import Job
from reconciler.simulation.nodes import GPU_SERVER
from reconciler.simulation.replay import replay
from reconciler.simulation.summary import summarise
from reconciler.simulation.traces import read_trace

GROUP = NodeGroup(name="gpu", allocatable=GPU_SERVER, max=1000, zones=("a", "b", "c"))


def ideal(jobs: Sequence[Job]) -> tuple[float, float]:
    """Return the busy and the idle node-hours if no job waited, and GPUs were packed with no gap.

    A node is then ordered one boot before it is needed, and stays for the delay after that.
    """
    changes = Counter[float]()
    for job in jobs:
        changes[job.submit] += (gpus := job.members * job.requests.get(GPU, 0))
        changes[job.submit + job.run] -= gpus
    overhead, in_use, busy, idle = GROUP.boot_seconds + GROUP.idle_seconds, 0, 0.0, 0.0
    last_needed: dict[int, float] = {}  # each node
    for start, end in pairwise(sorted(changes)):
        in_use += changes[start]
        for node in range(math.ceil(in_use / int(GPU_SERVER[GPU]))):
            idle += min(start - last_needed.get(node, -math.inf), overhead)
            busy, last_needed[node] = busy + end - start, end
    return busy / 3600, idle / 3600


def main(path: str, most: str | None = None) -> None:
    jobs = [
        replace(job, annotations={keys.REQUIRED_TOPOLOGY: ZONE}) if job.members > 1 else job
        for job in read_trace(Path(path), int(most) if most else None).jobs
    ]
    busy, idle = ideal(jobs)
    print(f"{len(jobs)} jobs, of which {sum(job.members > 1 for job in jobs)} are gangs")
    print(f"ideal: {busy + idle:,.0f} node-hours, {idle:,.1f} idle")
    for name, tuning in (("known", Tuning()), ("unknown", Tuning(autoscaler="none"))):
        replayed = replay(jobs, [], groups=[GROUP], tuning=tuning)
        summary, bill = summarise(replayed), replayed.bills[GROUP.name]
        gangs = [r.wait for r in replayed.results if r.job.members > 1 and r.start is not None]
        print(
            f"{name} autoscaler: {bill.bought} nodes, {bill.hours:,.0f} node-hours, "
            f"{bill.idle_hours:,.1f} idle; mean wait {summary['meanWait']:,.0f} s, of gangs "
            f"{sum(gangs) / max(len(gangs), 1):,.0f} s; {len(summary['neverStarted'])} never "
            f"started; {summary['engineFaults']} faults",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
