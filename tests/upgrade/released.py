"""The last release, and what record.py has kept of it."""

import json
from pathlib import Path

COMMIT = "d80c25c"
FIXTURES = Path(__file__).resolve().with_name("fixtures") / COMMIT


def fixture(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())
