"""`make reference`: write the generated pages of docs/reference, or check that they are current.

A description is the string under a constant or a field, the `#:` comment above an entry of a table,
an option's or a metric's help, or the docstring of a command or of a route's handler.
"""

import argparse
import json
import sys
from pathlib import Path

from manual import openapi
from manual.pages import (
    annotations,
    api,
    commands,
    invariants,
    limits,
    metrics,
    permissions,
    queue_config,
    reasons,
    settings,
    stored,
    traces,
)
from manual.source import ROOT, Undescribed

NOTICE = "Generated from the code by `make reference`. Do not edit."
PAGES = {
    "annotations.md": annotations,
    "api.md": api,
    "commands.md": commands,
    "invariants.md": invariants,
    "limits.md": limits,
    "metrics.md": metrics,
    "permissions.md": permissions,
    "queue-config.md": queue_config,
    "reasons.md": reasons,
    "settings.md": settings,
    "stored.md": stored,
    "traces.md": traces,
}
OPENAPI = "openapi.json"


def generate(name: str) -> str:
    if name == OPENAPI:
        document = json.dumps(openapi.document(), indent=2)
        return f'{{"x-notice": "{NOTICE}",{document.removeprefix("{")}\n'
    return "\n\n".join((f"<!-- {NOTICE} -->", *filter(None, PAGES[name].blocks()))) + "\n"


def update(folder: Path, *, check: bool) -> list[str]:
    """Write the files that have changed, unless this is only a check. Return the problems."""
    problems = []
    for name in (*PAGES, OPENAPI):
        try:
            text, path = generate(name), folder / name
        except Undescribed as error:
            problems.append(f"{name}: {error}")
            continue
        if path.exists() and path.read_text() == text:
            continue
        if check:
            problems.append(f"{name} is stale: run `make reference`")
        else:
            path.write_text(text)
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m manual", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if stale")
    problems = update(ROOT / "docs/reference", check=parser.parse_args().check)
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
