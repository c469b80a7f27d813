"""What a process loads and sets up before it does its work."""

import json
import subprocess
import sys


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_a_command_that_asks_the_scheduler_loads_none_of_the_slow_libraries():
    loaded = python("import sys, reconciler.cli, reconciler.web.client; print(*sys.modules)")
    assert "aiohttp" in loaded.stdout.split()
    assert not {"numpy", "structlog", "pydantic"} & set(loaded.stdout.split())


def test_a_warning_through_the_standard_library_is_json_with_its_fields():
    ran = python(
        "import logging; from reconciler.logs import configure_logs; configure_logs('info'); "
        "logging.warning('cannot refresh', extra={'source': 'a file'})"
    )
    line = json.loads(ran.stderr)
    assert (line["event"], line["level"], line["source"]) == ("cannot refresh", "warning", "a file")
