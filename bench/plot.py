"""The plots that go beside the results."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.race import Contender, Run
from bench.replays import Policy, Row

_LOOKS = {
    Contender.LIMIT: ("The API server's limit", "#bbbbbb"),
    Contender.OURS: ("gang-reconciler", "#0072b2"),
    Contender.KUBE: ("kube-scheduler", "#e69f00"),
    Contender.YUNIKORN: ("YuniKorn", "#009e73"),
    Contender.VOLCANO: ("Volcano", "#cc79a7"),
}
_WAITS = {
    "meanBoundedSlowdown": ("Mean bounded slowdown", 1),
    "largeJobsMeanWait": ("Large jobs' mean wait, hours", 3600),
    "longestWait": ("Longest wait, hours", 3600),
}


def plot_rates(runs: Sequence[Run], path: Path) -> None:
    """A bar is the median of its runs, with whiskers to the least and the greatest."""
    rated = [run for run in runs if "pods_per_s" in run.figures]
    names = list(dict.fromkeys(run.workload for run in rated))
    if not names:
        return
    looks = {each: _LOOKS[each] for each in _LOOKS if any(run.contender is each for run in rated)}
    height = 0.8 / len(looks)
    figure = Figure(figsize=(8, 1.2 + 0.27 * len(looks) * len(names)), layout="constrained")
    axes = figure.subplots()
    for place, (contender, (label, colour)) in enumerate(looks.items()):
        for row, name in enumerate(names):
            own = (run for run in rated if (run.workload, run.contender) == (name, contender))
            if not (rates := [run.figures["pods_per_s"] for run in own]):
                continue
            middle, at = median(rates), row + (place - (len(looks) - 1) / 2) * height
            whiskers = [[middle - min(rates)], [max(rates) - middle]]
            bar = axes.barh(at, middle, height, xerr=whiskers, color=colour, label=label)
            axes.bar_label(bar, fmt="%.0f", padding=4, fontsize=9)
            label = None  # once in the legend
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("Pods bound a second")
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(looks), frameon=False)
    _save(figure, path)


def plot_waits(rows: Sequence[Row], path: Path) -> None:
    """First-come-first-served is left out, since it would flatten the other bars."""
    rows = [row for row in rows if row.policy is not Policy.FCFS]
    colours = ["#e69f00" if row.policy is Policy.EASY else "#0072b2" for row in rows]
    figure = Figure(figsize=(8, 0.9 + 0.4 * len(rows)), layout="constrained")
    for axes, (key, (title, unit)) in zip(
        figure.subplots(1, len(_WAITS), sharey=True), _WAITS.items(), strict=True
    ):
        values = [(row.summary[key] or 0) / unit for row in rows]
        bars = axes.barh([row.policy for row in rows], values, color=colours)
        axes.bar_label(bars, fmt="%.1f", padding=4, fontsize=9)
        axes.set_title(title, fontsize=10)
        axes.yaxis.set_inverted(True)
        axes.margins(x=0.2)
        axes.spines[["top", "right"]].set_visible(False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "rates"}):
        figure.savefig(path, metadata={"Creator": None, "Date": None})
