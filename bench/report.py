"""Progress goes to standard error, tables to standard output, and every figure to a JSON file."""

import os
import platform
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import orjson

_STARTED = time.monotonic()


class Target(NamedTuple):
    name: str
    measured: float
    bound: float
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.measured >= self.bound if self.at_least else self.measured <= self.bound


def progress(text: str) -> None:
    print(f"[{time.monotonic() - _STARTED:4.0f} s] {text}", file=sys.stderr, flush=True)


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values: Sequence[float]) -> str:
    """The median, with the least and the greatest."""
    if not values:
        return ""
    least, middle, greatest = (figure(pick(values)) for pick in (min, median, max))
    return middle if least == greatest else f"{middle} ({least} to {greatest})"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def targets_table(targets: Iterable[Target]) -> str:
    rows = (
        (
            each.name,
            figure(each.measured),
            f"{'at least' if each.at_least else 'at most'} {figure(each.bound)}",
            "yes" if each.met else "no",
        )
        for each in targets
    )
    return table(("Figure", "Measured", "Target", "Met"), rows)


def save(path: Path, tables: Sequence[str], targets: Sequence[Target], **data: object) -> str:
    """Write the JSON file, and the Markdown beside it. Returns the Markdown."""
    machine = {
        "cores": len(os.sched_getaffinity(0)),
        "architecture": platform.machine(),
        "python": platform.python_version(),
        "load": os.getloadavg(),
    }
    verdicts = [each._asdict() | {"met": each.met} for each in targets]
    whole = {"arguments": sys.argv[1:], "machine": machine, "targets": verdicts, **data}
    markdown = "\n\n".join([*tables, targets_table(targets)] if targets else tables)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".json").write_bytes(orjson.dumps(whole, option=orjson.OPT_INDENT_2))
    path.with_suffix(".md").write_text(markdown + "\n")
    return markdown
