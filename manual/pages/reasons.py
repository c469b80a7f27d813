from collections.abc import Iterator

from manual.markdown import section
from manual.source import constants, described, details
from reconciler.controllers.placeholders import notices
from reconciler.model import wait_reasons


def blocks() -> Iterator[str]:
    yield "# Reasons"
    yield "## Why a pod waits"
    yield details(wait_reasons)
    for name, reason in sorted(constants(wait_reasons), key=lambda pair: pair[1]):
        yield section(3, reason, described(wait_reasons, name))
    yield "## A gang's events"
    yield details(notices)
