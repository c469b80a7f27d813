"""The releases, oldest first, and what record.py has kept of each."""

import json
from pathlib import Path

RELEASES = ("d80c25c", "4ce2dcb")
COMMIT = RELEASES[-1]
FIXTURES = Path(__file__).resolve().with_name("fixtures")


def fixture(name, release=COMMIT):
    return json.loads((FIXTURES / release / f"{name}.json").read_text())
