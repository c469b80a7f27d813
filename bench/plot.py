"""The rates of a throughput run as bars: the median, with the least and the greatest."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.race import Contender, Run

_LOOKS = {
    Contender.LIMIT: ("The API server's limit", "#bbbbbb"),
    Contender.OURS: ("gang-reconciler", "#0072b2"),
    Contender.KUBE: ("kube-scheduler", "#e69f00"),
}
_BAR = 0.27


def plot_rates(runs: Sequence[Run], path: Path) -> None:
    rated = [run for run in runs if "pods_per_s" in run.figures]
    names = list(dict.fromkeys(run.workload for run in rated))
    if not names:
        return
    figure = Figure(figsize=(8, 1.2 + 0.8 * len(names)), layout="constrained")
    axes = figure.subplots()
    for place, (contender, (label, colour)) in enumerate(_LOOKS.items()):
        for row, name in enumerate(names):
            own = (run for run in rated if (run.workload, run.contender) == (name, contender))
            if not (rates := [run.figures["pods_per_s"] for run in own]):
                continue
            middle, at = median(rates), row + (place - 1) * _BAR
            whiskers = [[middle - min(rates)], [max(rates) - middle]]
            bar = axes.barh(at, middle, _BAR, xerr=whiskers, color=colour, label=label)
            axes.bar_label(bar, fmt="%.0f", padding=4, fontsize=9)
            label = None  # once in the legend
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("Pods bound a second: median, least and greatest")
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(_LOOKS), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "rates"}):
        figure.savefig(path, metadata={"Creator": None, "Date": None})
