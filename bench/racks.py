"""The Philly trace on racks, with the compact default and without.

The cluster has 56 nodes of 8 GPUs in 7 racks, and no job asks for a domain. The replay does not
slow a job that is spread.
"""

import time
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from bench.replays import read_philly
from bench.report import figure, progress, save, table
from reconciler.model.tuning import Tuning
from reconciler.sandbox.nodes import ready_node
from reconciler.simulation.nodes import GPU_SERVER
from reconciler.simulation.replay import replay
from reconciler.simulation.summary import summarise

_RACK, _RACKS, _NODES_IN_A_RACK = "example.com/rack", 7, 8
_WAITING = ("meanBoundedSlowdown", "meanWait", "largeJobsMeanWait", "longestWait")
_HEAD = (
    *("Compact", "Gangs", "In one rack", "Mean racks", "Their mean wait, s"),
    *("Mean bounded slowdown", "Mean wait, s", "Large jobs' mean wait, s", "Longest wait, s"),
    "CPU, s",
)


def compare(
    trace: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="philly.csv")],
    skip: Annotated[int, typer.Option(min=0, help="Leave out the first so many jobs.")] = 0,
    jobs: Annotated[int | None, typer.Option(min=1, help="Only so many.")] = None,
    out: Path = Path("build/bench/racks.json"),
) -> None:
    """Replay the Philly trace on racks, with the compact default and without."""
    # A cluster's nodes join in no order, so those of a rack are not neighbours in the list.
    rack_of = {f"node-{n:02}": f"rack-{n % _RACKS}" for n in range(_RACKS * _NODES_IN_A_RACK)}
    nodes = [ready_node(name, GPU_SERVER, {_RACK: rack}) for name, rack in rack_of.items()]
    rows, chosen = [], read_philly(trace)[skip:][:jobs]
    for name, levels in (("yes", _RACK), ("no", "none")):
        progress(f"compact: {name}")
        began = time.process_time()
        replayed = replay(chosen, nodes, tuning=Tuning(topology_levels=levels))
        gangs = [each for each in replayed.results if len(set(each.nodes)) > 1]
        racks, summary = (
            [len({rack_of[n] for n in each.nodes}) for each in gangs],
            summarise(replayed),
        )
        of_gangs = (
            len(gangs),
            racks.count(1),
            fmean(racks or [0]),
            fmean([g.wait for g in gangs] or [0]),
        )
        figures = (*of_gangs, *(summary[key] or 0 for key in _WAITING), time.process_time() - began)
        rows.append((name, *map(figure, figures)))
    print(save(out, [table(_HEAD, rows)], [], rows=rows))
